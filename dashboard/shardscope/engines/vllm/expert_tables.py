"""vLLM's kernel tables for routed experts."""

from functools import partial

from shardscope.core.numbers import round_up
from shardscope.engines import kernels
from shardscope.engines.architectures import Quirk
from shardscope.engines.backends import AUTO
from shardscope.engines.capabilities import (
    BLACKWELL,
    MODELLED_SMS,
    NOT_SM90,
    SM80,
    SM89,
    SM90,
    SM100,
    SM120,
    WITH_FP8,
)
from shardscope.engines.kernel_table import Kernel, KernelTable
from shardscope.engines.kernels import GATED, QUANTIZED_INPUT, Clause, on_both, pad_experts, stored_by, unless
from shardscope.engines.releases import vllm
from shardscope.engines.variables import switched
from shardscope.engines.vllm import expert_rules as rules
from shardscope.engines.vllm import expert_steps as steps
from shardscope.engines.vllm.linear_tables import (
    HUMMING_FIRST,
    HUMMING_UNMODELLED,
    STATIC_TENSOR,
    humming_row,
    weight_only_kernels,
)

_TRITON_LIMITED = vllm("0.35")
_FEW_EXPERTS = Clause(
    f"at most 992 experts ({_TRITON_LIMITED[0]})",
    lambda experts: (
        round_up(experts.up.weight.experts, 32) < 1024 or not experts.release.within(_TRITON_LIMITED)
    ),
)
_DP = Clause("DP", lambda experts: experts.launch.layout.dp > 1)
_NO_EP = Clause("no EP", lambda experts: experts.ep_size == 1)
_NO_BIAS = Clause("no bias", lambda experts: not experts.up.weight.has_bias)
_HIDDEN_OF_8 = Clause("a hidden size that is a multiple of 8", lambda experts: experts.hidden % 8 == 0)
_COMPRESSED = stored_by("compressed-tensors")
_STATIC = (QUANTIZED_INPUT, STATIC_TENSOR)
_USUAL_BLOCKS = (QUANTIZED_INPUT, Clause("blocks of 128×128", lambda experts: experts.block == (128, 128)))
_SUITS_DEEP_GEMM = Clause(
    f"from 0.33, no quirk {Quirk.NO_DEEP_GEMM_ON_BLACKWELL.name}, or a forced back end",
    lambda experts: (
        Quirk.NO_DEEP_GEMM_ON_BLACKWELL not in experts.launch.quirks
        or not experts.release.since("0.33")
        or experts.launch.backends.moe != AUTO
        or switched(experts.launch, "VLLM_USE_DEEP_GEMM")
    ),
)
_DEEP_GEMM_ON_BLACKWELL = (*_USUAL_BLOCKS, GATED, _SUITS_DEEP_GEMM)

_HUMMING = (kernels.PAD_EXPERTS_FOR_HUMMING,)
_EIGHT_BIT_WEIGHT_ONLY = weight_only_kernels(marlin=(steps.pad_8_bits_for_marlin,), humming=_HUMMING)
_SPREAD_SCALES = on_both(kernels.spread_scales)
_FLASHINFER_16, _FLASHINFER_128 = ((pad_experts(rules.FLASHINFER_PADDING, width=by),) for by in (16, 128))
TRTLLM = "flashinfer_trtllm"
_TRITON_INT = Clause(
    "what Marlin does not, or anything stored by `compressed-tensors`",
    lambda experts: _COMPRESSED(experts) or not steps.marlin_fits(experts),
)
_MXFP4_64 = pad_experts(rules.MXFP4_PADDING, width=64)
_MXFP4_128 = (pad_experts(rules.MXFP4_PADDING, width=128, hidden=128),)
_MXFP4_WEIGHT_ONLY = weight_only_kernels(
    marlin=(pad_experts(rules.MXFP4_PADDING, width=128, hidden=256),), humming=(_MXFP4_64, *_HUMMING)
)
_MXFP4_UNMODELLED = ("b12x", "deep_gemm", "emulation", "flashinfer_cutlass", "triton", "triton_unfused")
_NVFP4_CUTLASS = (steps.pad_nvfp4_for_cutlass,)
_MXFP4_TRTLLM = tuple(
    Kernel(
        TRTLLM,
        SM100,
        releases=releases,
        prepares=(pad_experts(rules.MXFP4_PADDING, width=by, hidden=256),),
    )
    for releases, by in ((vllm("0.27"), 128), (vllm(end="0.27"), 256))
)
_table = partial(KernelTable, unmodelled_in=HUMMING_UNMODELLED)

TABLES = (
    _table(
        "16 bits",
        kinds=("16bit",),
        source="fused_moe/oracle/unquantized.py",
        family="unquantized",
        kernels=(
            Kernel(
                "flashinfer_cutedsl",
                SM90,
                releases=vllm("0.35"),
                accepts=(_HIDDEN_OF_8, _NO_BIAS),
                prepares=(pad_experts(rules.UNQUANTIZED_PADDING, width=32),),
            ),
            Kernel("triton", SM80 + SM89 + SM90, accepts=(_FEW_EXPERTS,)),
            Kernel("triton", BLACKWELL, releases=vllm(end="0.22")),
            Kernel(
                TRTLLM,
                SM100,
                accepts=(steps.trtllm_routes,),
                prepares=(pad_experts(rules.UNQUANTIZED_PADDING, width=128),),
            ),
            Kernel("triton", BLACKWELL, accepts=(_DP, _FEW_EXPERTS)),
            Kernel("triton", BLACKWELL, accepts=(unless(_NO_BIAS), _FEW_EXPERTS)),
            Kernel("flashinfer_cutlass", SM90 + BLACKWELL),
            Kernel("triton", BLACKWELL, accepts=(_FEW_EXPERTS,)),
        ),
        ignored=("marlin", "humming"),
        unmodelled_in={},
        gaps={SM100: vllm("0.20", "0.24")},
    ),
    _table(
        "FP8 per tensor or channel",
        kinds=("fp8_tensor", "fp8_channel"),
        source="fused_moe/oracle/fp8.py:_get_priority_backends",
        family="FP8",
        kernels=(
            Kernel(TRTLLM, SM100, accepts=(*_STATIC, GATED, steps.trtllm_routes), prepares=_FLASHINFER_16),
            Kernel(TRTLLM, SM100, accepts=(*_STATIC, steps.trtllm_routes), prepares=_FLASHINFER_128),
            Kernel(
                "flashinfer_cutlass", SM90 + BLACKWELL, accepts=(*_STATIC, GATED), prepares=_FLASHINFER_16
            ),
            Kernel(
                "flashinfer_cutlass",
                SM90 + BLACKWELL,
                releases=vllm(end="0.17"),
                accepts=_STATIC,
                prepares=_FLASHINFER_16,
            ),
            Kernel("flashinfer_cutlass", SM90 + BLACKWELL, accepts=_STATIC, prepares=_FLASHINFER_128),
            Kernel("cutlass", SM90 + SM100, accepts=(QUANTIZED_INPUT, _COMPRESSED, GATED)),
            Kernel("triton", WITH_FP8, accepts=(QUANTIZED_INPUT, _FEW_EXPERTS)),
            *_EIGHT_BIT_WEIGHT_ONLY,
        ),
        unfit=("deep_gemm",),
        gaps={SM100: vllm(end="0.20")},
    ),
    _table(
        "block FP8, refined",
        kinds=("fp8_block",),
        when=(steps.refinable,),
        source="fused_moe/oracle/fp8.py:refine_fp8_moe_block_shape",
        family="FP8",
        kernels=(
            Kernel(
                "triton",
                MODELLED_SMS,
                accepts=(kernels.on_gpus(WITH_FP8), _FEW_EXPERTS),
                prepares=(steps.refine,),
            ),
        ),
        unfit=("cutlass", "deep_gemm", "flashinfer_cutlass", TRTLLM, "humming", "marlin"),
    ),
    _table(
        "block FP8",
        kinds=("fp8_block",),
        source="fused_moe/oracle/fp8.py:_get_priority_backends",
        family="FP8",
        prepares=(steps.keep_blocks_whole,),
        kernels=(
            Kernel("triton", SM90, releases=vllm("0.22"), accepts=(*_USUAL_BLOCKS, _NO_EP, _FEW_EXPERTS)),
            Kernel("flashinfer_cutlass", SM90, accepts=_USUAL_BLOCKS),
            Kernel(TRTLLM, SM100, accepts=_USUAL_BLOCKS),
            Kernel("deep_gemm", SM90, accepts=(*_USUAL_BLOCKS, GATED)),
            Kernel("deep_gemm", SM100, accepts=_DEEP_GEMM_ON_BLACKWELL, prepares=(steps.pack_exponents,)),
            Kernel(
                "deep_gemm",
                SM120,
                releases=vllm("0.24"),
                accepts=_DEEP_GEMM_ON_BLACKWELL,
                prepares=(steps.pack_exponents,),
            ),
            Kernel("triton", WITH_FP8, accepts=(QUANTIZED_INPUT, _FEW_EXPERTS)),
            *weight_only_kernels(
                marlin=(steps.pad_8_bits_for_marlin, _SPREAD_SCALES), humming=(*_HUMMING, _SPREAD_SCALES)
            ),
        ),
        unfit=("cutlass",),
    ),
    _table(
        "MXFP8",
        kinds=("mxfp8",),
        source="fused_moe/oracle/mxfp8.py",
        family="MXFP8",
        checks=(steps.check_mxfp8_groups,),
        kernels=(
            Kernel(TRTLLM, SM100, prepares=(pad_experts(rules.TRTLLM_PADDING, width=128, hidden=256),)),
            *_EIGHT_BIT_WEIGHT_ONLY,
        ),
        gaps={SM100: vllm(end="0.33")},
        unfit=("triton",),
        unmodelled=("deep_gemm", "flashinfer_cutedsl"),
    ),
    _table(
        "INT8 W8A8",
        kinds=("w8a8_channel",),
        when=(Clause("dynamic activation scales", lambda experts: not experts.format.static_activations),),
        source="fused_moe/oracle/int8.py",
        family="Int8",
        kernels=(
            Kernel("triton", MODELLED_SMS, accepts=(_FEW_EXPERTS,)),
            humming_row(MODELLED_SMS, prepares=_HUMMING),
        ),
    ),
    _table(
        "MXFP4, as gpt-oss has it",
        kinds=("mxfp4",),
        when=(kernels.has(Quirk.OWN_MXFP4_KERNELS),),
        source="fused_moe/oracle/mxfp4.py:select_mxfp4_moe_backend",
        family="MXFP4",
        checks=(kernels.load_mxfp4_groups,),
        kernels=(
            *_MXFP4_TRTLLM,
            Kernel(
                "triton",
                SM90,
                releases=vllm(end="0.25"),
                prepares=(_MXFP4_64, on_both(kernels.keep_scales_twice)),
            ),
            Kernel("triton", SM90, prepares=(_MXFP4_64,)),
            Kernel("flashinfer_cutlass", SM90, prepares=_MXFP4_128),
            *_MXFP4_WEIGHT_ONLY,
            Kernel(
                "triton",
                BLACKWELL,
                releases=vllm("0.35"),
                prepares=(_MXFP4_64, on_both(kernels.pad(rules.MXFP4_PADDING, n=256, k=128))),
            ),
        ),
        unmodelled=("b12x", "deep_gemm", "emulation", "triton_unfused"),
        unmodelled_in={
            **HUMMING_UNMODELLED,
            **dict.fromkeys(("flashinfer_cutlass", "triton"), vllm(end="0.35")),
        },
        gaps={SM100: vllm(end="0.19")},
    ),
    _table(
        "MXFP4",
        kinds=("mxfp4",),
        source="fused_moe/oracle/mxfp4.py:select_deepseek_v4_mxfp4_moe_backend",
        family="MXFP4",
        checks=(kernels.load_mxfp4_groups,),
        kernels=(
            Kernel("cutlass", SM100, accepts=(_COMPRESSED,), prepares=_MXFP4_128),
            *_MXFP4_TRTLLM,
            Kernel(
                "deep_gemm",
                BLACKWELL,
                releases=vllm("0.24"),
                accepts=(unless(_COMPRESSED),),
                prepares=_MXFP4_128,
            ),
            *_MXFP4_WEIGHT_ONLY,
        ),
        unmodelled=_MXFP4_UNMODELLED,
        gaps={SM100: vllm(end="0.24")},
    ),
    _table(
        "NVFP4",
        kinds=("nvfp4",),
        source="fused_moe/oracle/nvfp4.py:select_nvfp4_moe_backend",
        family="NvFP4",
        checks=(kernels.check_expert_straddling,),
        kernels=(
            Kernel(TRTLLM, SM100, accepts=(QUANTIZED_INPUT,), prepares=(steps.pad_nvfp4_for_trtllm,)),
            Kernel("flashinfer_cutlass", BLACKWELL, accepts=(QUANTIZED_INPUT,), prepares=_NVFP4_CUTLASS),
            Kernel("cutlass", BLACKWELL, accepts=(QUANTIZED_INPUT,), prepares=_NVFP4_CUTLASS),
            *weight_only_kernels(marlin=(steps.pad_nvfp4_for_marlin,), humming=_HUMMING),
            Kernel(
                "flashinfer_b12x",
                SM120,
                releases=vllm("0.35"),
                accepts=(QUANTIZED_INPUT, _NO_EP),
                prepares=_NVFP4_CUTLASS,
            ),
        ),
        unmodelled=("b12x", "emulation", "flashinfer_b12x", "flashinfer_cutedsl"),
        gaps={SM100: vllm(end="0.26")},
    ),
    _table(
        "INT4 and INT8",
        kinds=kernels.INT_KINDS,
        source="fused_moe/oracle/int_wna16.py:_get_priority_backends",
        family="WNA16",
        checks=(steps.check_int_groups,),
        kernels=(
            humming_row(SM90, prepares=_HUMMING, source=HUMMING_FIRST),
            Kernel("marlin", MODELLED_SMS, accepts=(steps.marlin_fits,), prepares=(steps.pad_for_marlin,)),
            Kernel("triton", MODELLED_SMS, accepts=(_TRITON_INT,)),
            humming_row(NOT_SM90, prepares=_HUMMING),
        ),
        unmodelled=("emulation", TRTLLM),
    ),
    _table(
        "W4A8 with FP8 activations",
        kinds=("w4a8_fp8",),
        source="fused_moe/oracle/w4a8.py",
        family="W4A8",
        checks=(steps.check_w4a8,),
        kernels=(
            Kernel("cutlass", SM90, accepts=(GATED,)),
            humming_row(SM90, prepares=_HUMMING),
        ),
    ),
    _table(
        "W4A8 with INT8 activations",
        kinds=("w4a8_int8",),
        source="fused_moe/oracle/w4a8_int8.py",
        checks=(lambda experts: experts.report(rules.W4A8_INT8_EXPERTS),),
        kernels=(),
    ),
)
