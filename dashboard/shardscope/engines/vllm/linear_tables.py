"""vLLM's kernel tables for every weight but the routed experts."""

from functools import partial

from shardscope.engines import kernels
from shardscope.engines import rules as common
from shardscope.engines.architectures import Quirk
from shardscope.engines.backends import AUTO
from shardscope.engines.capabilities import (
    BLACKWELL,
    MODELLED_SMS,
    NOT_SM90,
    SM89,
    SM90,
    SM100,
    SM120,
    WITH_FP8,
)
from shardscope.engines.kernel_table import Kernel, KernelTable
from shardscope.engines.kernels import QUANTIZED_INPUT, Clause, multiples, pad, stored_by, unless
from shardscope.engines.releases import vllm
from shardscope.engines.vllm import linear_rules as rules
from shardscope.engines.vllm import linear_steps as steps

DEEP_GEMM_ON_SM120 = "0.24"
HUMMING_UNMODELLED = {"humming": vllm(end="0.32")}
_ORDER = "kernels/linear/__init__.py"

humming_row = partial(Kernel, "humming", releases=vllm("0.32"), prepares=(kernels.PAD_FOR_HUMMING,))
HUMMING_FIRST = "humming/priority.py:prioritize_humming"


def weight_only_kernels(*, marlin: tuple[Clause, ...], humming: tuple[Clause, ...]) -> tuple[Kernel, ...]:
    """Return Marlin and Humming, which end most tables, given the steps of each."""
    return (
        humming_row(SM90, prepares=humming, source=HUMMING_FIRST),
        Kernel("marlin", MODELLED_SMS, prepares=marlin),
        humming_row(NOT_SM90, prepares=humming),
    )


STATIC_TENSOR = Clause(
    "static scales per tensor",
    lambda layer: layer.format.kind == "fp8_tensor" and layer.format.static_activations,
)
_FLOAT16 = Clause("a float16 model", lambda layer: layer.launch.model.float16)
_IN_ORDER = Clause("no activation ordering", lambda layer: not layer.format.act_order)
_NO_SPLIT_ORDER = Clause(
    "no activation ordering of a split K", lambda layer: not (layer.format.act_order and layer.splits_k)
)
_SYMMETRIC = Clause("no zero points", lambda layer: not layer.format.zero_points)
_FOUR_BITS = Clause("4 bits", lambda layer: layer.format.bits == 4)
_MACHETE_GROUPS = Clause("groups of 64 or 128, or channels", lambda layer: layer.format.group in (1, 64, 128))
_AT_LEAST_128 = Clause("N and K at least 128", lambda layer: min(layer.n, layer.k) >= 128)
_DEEP_GEMM = (kernels.GROUPS_OF_128, multiples(n=64, k=128), unless(_FLOAT16))
_FORCED = Clause("a forced back end", lambda layer: layer.launch.backends.linear != AUTO)
_SUITS_DEEP_GEMM = Clause(
    f"no quirk {Quirk.NO_DEEP_GEMM_ON_BLACKWELL.name}, or a forced back end",
    lambda layer: Quirk.NO_DEEP_GEMM_ON_BLACKWELL not in layer.launch.quirks or _FORCED(layer),
)
_WEIGHT_ONLY = weight_only_kernels(marlin=(kernels.pad_for_marlin,), humming=(kernels.PAD_FOR_HUMMING,))
_PAD_BLOCKS = (steps.pad_modelopt_blocks,)
_PAD_NVFP4 = (pad(common.NVFP4_CUTLASS_PADDING, n=32, k=32),)
_SPREAD = {
    "marlin": (kernels.pad_for_marlin, kernels.spread_scales),
    "humming": (kernels.PAD_FOR_HUMMING, kernels.spread_scales),
}
_CUTLASS_FP8 = (pad(rules.CUTLASS_PADDING, n=16, k=16),)
_FP8_IN_16_BITS = (
    stored_by("compressed-tensors"),
    Clause(
        "16-bit activations, or a GPU without FP8",
        lambda layer: layer.format.weight_only or layer.launch.gpu.sm not in WITH_FP8,
    ),
)
_table = partial(KernelTable, source=_ORDER, unmodelled_in=HUMMING_UNMODELLED)

TABLES = (
    _table(
        "weight-only FP8 per tensor or channel",
        kinds=("fp8_tensor", "fp8_channel"),
        when=_FP8_IN_16_BITS,
        family="ScaledMM",
        kernels=(
            humming_row(MODELLED_SMS, releases=vllm("0.25")),
            Kernel("marlin", MODELLED_SMS, prepares=(kernels.pad_for_marlin,)),
        ),
    ),
    _table(
        "FP8 per tensor or channel",
        kinds=("fp8_tensor", "fp8_channel"),
        family="ScaledMM",
        checks=(steps.check_fp8_gpu,),
        kernels=(
            Kernel("flashinfer_cutlass", BLACKWELL, accepts=(STATIC_TENSOR,)),
            Kernel("cutlass", WITH_FP8, prepares=_CUTLASS_FP8),
            Kernel("torch", WITH_FP8),
            *_WEIGHT_ONLY,
        ),
        unmodelled=("b12x",),
    ),
    _table(
        "weight-only block FP8",
        kinds=("fp8_block",),
        when=_FP8_IN_16_BITS,
        family="ScaledMM",
        checks=(steps.check_blocks,),
        kernels=(
            Kernel("humming", MODELLED_SMS, releases=vllm("0.25"), prepares=_SPREAD["humming"]),
            Kernel("marlin", MODELLED_SMS, prepares=_SPREAD["marlin"]),
        ),
    ),
    _table(
        "block FP8",
        kinds=("fp8_block",),
        family="ScaledMM",
        checks=(steps.check_fp8_gpu, steps.check_blocks),
        kernels=(
            Kernel("deep_gemm", SM90, accepts=_DEEP_GEMM, prepares=_PAD_BLOCKS),
            Kernel("deep_gemm", SM100, accepts=(*_DEEP_GEMM, _SUITS_DEEP_GEMM), prepares=_PAD_BLOCKS),
            Kernel(
                "deep_gemm",
                SM120,
                releases=vllm(DEEP_GEMM_ON_SM120),
                accepts=(*_DEEP_GEMM, _SUITS_DEEP_GEMM),
                prepares=_PAD_BLOCKS,
            ),
            Kernel("flashinfer_cutlass", SM90, accepts=_DEEP_GEMM, prepares=_PAD_BLOCKS),
            Kernel("cutlass", SM90 + BLACKWELL, accepts=(kernels.GROUPS_OF_128,), prepares=_PAD_BLOCKS),
            Kernel("triton", SM89, releases=vllm(end="0.29"), prepares=_PAD_BLOCKS),
            *weight_only_kernels(**_SPREAD),
            Kernel("triton", WITH_FP8, prepares=_PAD_BLOCKS),
        ),
        unmodelled=("b12x", "torch"),
    ),
    _table(
        "MXFP8",
        kinds=("mxfp8",),
        family="MXFP8",
        checks=(lambda layer: layer.check(rules.MXFP8_CUT_ALONG_K, layer.k, 32, axis="columns"),),
        kernels=(
            Kernel("flashinfer_cutedsl", SM100, releases=vllm("0.24"), accepts=(_AT_LEAST_128,)),
            Kernel("flashinfer_cutlass", SM100, accepts=(_AT_LEAST_128,)),
            Kernel("flashinfer_cutlass", SM120, accepts=(_AT_LEAST_128, multiples(n=32))),
            *_WEIGHT_ONLY,
            Kernel("flashinfer_trtllm", SM100, releases=vllm("0.35")),
        ),
        unmodelled=("b12x", "emulation", "torch"),
        unmodelled_in={**HUMMING_UNMODELLED, "flashinfer_trtllm": vllm(end="0.35")},
    ),
    _table(
        "MXFP4",
        kinds=("mxfp4",),
        family="MXFP4",
        checks=(kernels.check_straddling,),
        kernels=(Kernel("flashinfer_cutlass", BLACKWELL, accepts=(QUANTIZED_INPUT,)), *_WEIGHT_ONLY),
        unmodelled=("b12x", "emulation", "torch"),
    ),
    _table(
        "weight-only NVFP4",
        kinds=("nvfp4",),
        when=(unless(QUANTIZED_INPUT),),
        source=f"{_ORDER}:init_nvfp4_linear_kernel",
        family="NVFP4",
        checks=(kernels.check_nvfp4_groups,),
        kernels=(
            Kernel("flashinfer_cutedsl", SM100, releases=vllm("0.30"), accepts=(unless(_FLOAT16),)),
            Kernel("flashinfer_cutedsl", SM120, releases=vllm("0.30"), accepts=(unless(_FLOAT16), _FORCED)),
            *_WEIGHT_ONLY,
        ),
        unmodelled=("b12x",),
    ),
    _table(
        "NVFP4",
        kinds=("nvfp4",),
        source=f"{_ORDER}:init_nvfp4_linear_kernel",
        family="NVFP4",
        checks=(kernels.check_nvfp4_groups,),
        kernels=(
            Kernel("flashinfer_cutedsl", SM100, releases=vllm("0.24"), prepares=_PAD_NVFP4),
            Kernel("flashinfer_cutlass", BLACKWELL, prepares=_PAD_NVFP4),
            Kernel("cutlass", BLACKWELL, prepares=_PAD_NVFP4),
            Kernel("flashinfer_cutedsl", SM120, releases=vllm("0.30"), accepts=(unless(_FLOAT16),)),
            *_WEIGHT_ONLY,
            Kernel("flashinfer_trtllm", SM100, releases=vllm("0.35"), accepts=(multiples(n=128, k=64),)),
        ),
        unmodelled=("b12x", "emulation", "fbgemm", "flashinfer_b12x", "flashinfer_cudnn", "torch"),
        unmodelled_in={**HUMMING_UNMODELLED, "flashinfer_trtllm": vllm(end="0.35")},
    ),
    _table(
        "INT8 W8A8",
        kinds=("w8a8_tensor", "w8a8_channel"),
        family="ScaledMM",
        kernels=(
            Kernel(
                "cutlass",
                MODELLED_SMS,
                prepares=(kernels.fails(rules.INT8_ON_BLACKWELL, "fails on Blackwell"),),
            ),
            Kernel("triton", MODELLED_SMS),
            humming_row(MODELLED_SMS),
        ),
    ),
    _table(
        "W4A8 with FP8 activations",
        kinds=("w4a8_fp8",),
        source=f"{_ORDER}:choose_mp_linear_kernel",
        family="WNA16",
        checks=(steps.check_w4a8,),
        kernels=(
            Kernel("cutlass", SM90, accepts=(multiples(n=128, k=128), unless(_FLOAT16))),
            humming_row(SM90),
        ),
        unfit=("conch", "exllama", "machete", "marlin", "triton"),
    ),
    KernelTable(
        "W4A8 with INT8 activations",
        kinds=("w4a8_int8",),
        source="schemes/compressed_tensors_w4a8_int.py",
        checks=(lambda layer: layer.report(rules.W4A8_UNPACKED),),
        kernels=(),
    ),
    KernelTable(
        "AWQ that Marlin does not take",
        kinds=kernels.INT_KINDS,
        when=(stored_by("awq"), unless(steps.marlin_fits)),
        source="the plain AWQ linear method",
        forcible=False,
        kernels=(Kernel("awq", MODELLED_SMS, prepares=(kernels.check_awq,)),),
    ),
    _table(
        "INT4 and INT8",
        kinds=kernels.INT_KINDS,
        source=f"{_ORDER}:choose_mp_linear_kernel",
        family="WNA16",
        checks=(steps.check_int_groups,),
        prepares=(steps.slice_int_scales,),
        kernels=(
            Kernel(
                "machete",
                SM90,
                accepts=(multiples(n=128, k=64), _MACHETE_GROUPS, _NO_SPLIT_ORDER),
                prepares=(steps.widen_zero_points,),
            ),
            humming_row(SM90, source=HUMMING_FIRST),
            Kernel(
                "marlin",
                MODELLED_SMS,
                accepts=(steps.marlin_fits,),
                prepares=(steps.unpack_awq_rows, kernels.pad_for_marlin),
            ),
            Kernel(
                "exllama",
                MODELLED_SMS,
                releases=vllm(end="0.36"),
                accepts=(_FLOAT16, multiples(n=8), _SYMMETRIC, _NO_SPLIT_ORDER),
            ),
            Kernel(
                "triton",
                MODELLED_SMS,
                releases=vllm("0.20"),
                accepts=(multiples(n=8), kernels.WHOLE_GROUPS, _FOUR_BITS, _IN_ORDER),
            ),
            humming_row(NOT_SM90),
            humming_row(MODELLED_SMS, releases=vllm("0.23", "0.32"), accepts=(_IN_ORDER,)),
        ),
        unmodelled=("conch", "cutlass"),
    ),
)
