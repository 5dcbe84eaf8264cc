"""SGLang's kernel tables and shape rules for routed experts."""

from functools import partial
from math import gcd

from shardscope.engines import kernels
from shardscope.engines import rules as common
from shardscope.engines.architectures import Quirk
from shardscope.engines.backends import AUTO
from shardscope.engines.capabilities import BLACKWELL, MODELLED_SMS, SM80, SM89, SM90, SM100, SM120, WITH_FP8
from shardscope.engines.kernel_table import Kernel, KernelTable, select_kernel
from shardscope.engines.kernels import GATED, Clause, described, pad_experts, stored_by, unless
from shardscope.engines.layer_state import Experts, LayerState
from shardscope.engines.releases import sglang
from shardscope.engines.sglang import rules
from shardscope.engines.sglang.linear import reads_method


def select_expert_kernel(experts: Experts) -> None:
    if count := experts.up.weight.experts:
        experts.up.check(rules.UNEVEN_EXPERTS, count, experts.ep_size, unit="experts")
    if experts.launch.backends.moe == "flashinfer_cutlass" and experts.format.method not in ("", "modelopt"):
        experts.report(rules.FORMAT_NOT_ON_FLASHINFER)
    elif reads_method(experts.up):
        select_kernel(experts, TABLES, _choose)


def _choose(experts: Experts, table: KernelTable) -> Kernel | None:
    """A forced runner that has no row is one that we do not model with this format."""
    layout, backends, label = experts.launch.layout, experts.launch.backends, experts.format.label
    kernel = table.first(experts, backends.moe)
    if kernel is None:
        experts.report(common.UNMODELLED, what=f"SGLang's {backends.moe} runner for {label}")
        return None
    if kernel.name == "flashinfer_cutlass":
        experts.up.check(rules.MIXED_EP_ON_FLASHINFER, layout.ep, layout.tp)
    if backends.a2a != AUTO and (backends.a2a != "deepep" or kernel.name not in ("deep_gemm", "humming")):
        what = f"{backends.a2a} dispatch to {kernels.KERNEL_NAMES[kernel.name]} experts in {label}"
        experts.report(common.UNMODELLED, what=what)
    return kernel


@described("needs K a multiple of 128 for FP8 dispatch")
def _check_humming_dispatch(experts: Experts) -> bool:
    backends = experts.launch.backends
    if backends.a2a == "deepep" and backends.dispatch_dtype in (AUTO, "fp8"):
        for layer, sublayer in zip(experts.layers, ("w13", "w2"), strict=True):
            layer.check(rules.HUMMING_FP8_DISPATCH, layer.k, 128, axis="columns", sublayer=sublayer)
    elif backends.a2a == "deepep" and backends.dispatch_dtype != "bf16":
        experts.up.report(rules.HUMMING_DISPATCH_DTYPE, dtype=backends.dispatch_dtype)
    return experts.up.refused or experts.down.refused


@described("needs whole blocks")
def _check_blocks(experts: Experts) -> bool:
    config = experts.launch.model.documents["config.json"]
    checked_early = experts.format.method == "fp8" and "moe_intermediate_size" in (
        config.get("text_config") or config
    )
    if checked_early and not rules.REFINED_BLOCKS.holds_in(experts.release):
        ranks, width = experts.tp_size, experts.width
        experts.up.check(rules.EARLY_BLOCK_CHECK, width, experts.block[0], total=width * ranks, ranks=ranks)
    return kernels.check_expert_blocks(experts)


def _refine(experts: Experts, columns: int = 0) -> bool:
    (block_n, block_k), width = experts.block, experts.width
    if (
        experts.format.method != "fp8"
        or not rules.REFINED_BLOCKS.holds_in(experts.release)
        or not (width % block_n or width % block_k)
        or any(size % side for size in (width * experts.tp_size, experts.hidden) for side in experts.block)
        or gcd(block_k, width) < kernels.SMALLEST_GROUP
    ):
        return _check_blocks(experts)
    if not columns or width % block_k == 0:
        columns = gcd(block_k, width)
    experts.up.refine(rules.REFINED_BLOCKS, (gcd(block_n, width), block_k), width, block_n)
    experts.down.refine(rules.REFINED_BLOCKS, (block_n, columns), width, block_k)
    return False


def _refuse_mxfp8(experts: Experts) -> bool:
    if experts.launch.gpu.sm not in SM100:
        kernels.check_expert_blocks(experts)
    return experts.report(rules.MXFP8_EXPERTS)


@described(
    "pads the width to 128 for `modelopt` without a gate, and else needs 128 rows of gate and up together"
)
def _pad_nvfp4_for_flashinfer(experts: Experts) -> None:
    if experts.format.method != "modelopt":
        experts.up.check(rules.UNPADDED_NVFP4, experts.width, 64 if experts.gated else 128)
    elif experts.gated:
        forced = experts.launch.backends.moe != AUTO
        experts.check_width(rules.GATED_NVFP4_FORCED if forced else rules.GATED_NVFP4, 64)
    elif experts.width % 128:
        experts.pad(rules.NVFP4_PADDING, 128)
        kernels.keep_scales_twice(experts.up)


@described("cuts the width anew at multiples of 128, or of 64 for gated NVFP4")
def _widen_for_trtllm(experts: Experts) -> None:
    multiple = 64 if experts.gated and experts.format.kind == "nvfp4" else 128
    if experts.width % multiple:
        experts.recut(rules.TRTLLM_PADDING, multiple)


def _chooses_trtllm(quirk: Quirk) -> Clause:
    return Clause(
        f"the quirk {quirk.name} and no all-to-all back end, or a forced back end",
        lambda experts: (
            (quirk in experts.launch.quirks and _NO_DISPATCH(experts)) or experts.launch.backends.moe != AUTO
        ),
    )


@described("also keeps the scales as they were loaded, in float32")
def _keep_float32_scales(layer: LayerState) -> None:
    layer.extra_bytes += 4 * layer.format.scale_bytes(*layer.even.shape)


@described("keeps two 32-bit indices for each column")
def _keep_column_orders(layer: LayerState) -> None:
    layer.extra_bytes += 8 * layer.k


def _check_int_groups(experts: Experts) -> bool:
    checked = experts.format.method == "compressed-tensors"
    return checked and experts.down.check(rules.EXPERT_GROUPS_CUT, experts.width, experts.format.group)


@described("slices the scales unchecked")
def _slice_int_scales(experts: Experts) -> None:
    if not experts.format.act_order:
        kernels.check_straddling(experts.down)


_NO_DISPATCH = Clause("no all-to-all back end", lambda experts: experts.launch.backends.a2a == AUTO)
_NOT_SENT_TO_MARLIN = Clause(
    f"quantized activations, or no quirk {Quirk.MARLIN_WEIGHT_ONLY_EXPERTS.name}",
    lambda experts: (
        not (experts.format.weight_only and Quirk.MARLIN_WEIGHT_ONLY_EXPERTS in experts.launch.quirks)
    ),
)
_FORCED = Clause("a forced back end", lambda experts: experts.launch.backends.moe != AUTO)
_TRTLLM_OR_AUTOMATIC = Clause(
    "the back end is automatic or `flashinfer_trtllm`",
    lambda experts: experts.launch.backends.moe in (AUTO, "flashinfer_trtllm"),
)
_PLAIN_INT4 = Clause(
    "symmetric INT4 in groups of 32 or 128, with no activation ordering",
    lambda experts: (
        experts.format.bits == 4
        and experts.format.group in (32, 128)
        and not (experts.format.zero_points or experts.format.act_order)
    ),
)
_MARLIN_FITS = Clause(
    "a hidden size that is a multiple of 128, and a width of whole groups and tiles of 64",
    kernels.marlin_fits_experts,
)
_REFINE = Clause("refines the sliced axis of cut blocks (S-F8M-3), or else needs whole ones", _refine)
_REFINE_TO_32 = Clause(f"{_REFINE.text}; K always to 32", partial(_refine, columns=32))
_HUMMING = (_check_humming_dispatch, kernels.PAD_EXPERTS_FOR_HUMMING)
_PAD_FP8 = (pad_experts(rules.MODELOPT_FP8_PADDING, width=16),)
_PAD_MXFP4 = (pad_experts(rules.MXFP4_PADDING, width=128, hidden=256),)
_TRTLLM = partial(Kernel, "flashinfer_trtllm", sms=SM100, prepares=(_widen_for_trtllm,))
_RUNNERS = "layers/moe/utils.py, arg_groups/overrides.py"

TABLES = (
    KernelTable(
        "16 bits",
        kinds=("16bit",),
        source=_RUNNERS,
        kernels=(
            _TRTLLM(accepts=(_chooses_trtllm(Quirk.TRTLLM_16_BIT_EXPERTS),)),
            Kernel("triton", MODELLED_SMS),
            Kernel("flashinfer_cutlass", SM90 + BLACKWELL),
            Kernel("deep_gemm", SM90 + BLACKWELL),
        ),
    ),
    KernelTable(
        "ModelOpt's FP8 per tensor or channel",
        kinds=("fp8_tensor", "fp8_channel"),
        when=(stored_by("modelopt"),),
        source="modelopt_quant.py, arg_groups/model_overrides",
        kernels=(
            _TRTLLM(accepts=(_chooses_trtllm(Quirk.TRTLLM_FP8_EXPERTS),)),
            Kernel(
                "flashinfer_cutlass",
                SM90 + SM120,
                accepts=(kernels.has(Quirk.FLASHINFER_FP8_EXPERTS),),
                prepares=_PAD_FP8,
            ),
            Kernel("triton", SM90 + BLACKWELL, prepares=_PAD_FP8),
            Kernel("flashinfer_cutlass", SM90 + BLACKWELL, prepares=_PAD_FP8),
        ),
    ),
    KernelTable(
        "other FP8 per tensor or channel",
        kinds=("fp8_tensor", "fp8_channel"),
        source=_RUNNERS,
        kernels=(Kernel("triton", WITH_FP8),),
    ),
    KernelTable(
        "block FP8",
        kinds=("fp8_block",),
        source="fp8.py:Fp8MoEMethod",
        kernels=(
            _TRTLLM(accepts=(stored_by("fp8"), _chooses_trtllm(Quirk.TRTLLM_FP8_EXPERTS))),
            Kernel("triton", WITH_FP8, accepts=(_NO_DISPATCH,), prepares=(_REFINE,)),
            Kernel("deep_gemm", SM90 + SM100, prepares=(_check_blocks,)),
            Kernel("deep_gemm", SM120, prepares=(_REFINE_TO_32,)),
            Kernel("triton", WITH_FP8, prepares=(_REFINE,)),
            Kernel("humming", SM90 + SM120, prepares=(_check_blocks, *_HUMMING)),
        ),
    ),
    KernelTable(
        "MXFP8",
        kinds=("mxfp8",),
        source="fp8.py:Fp8MoEMethod",
        checks=(_refuse_mxfp8,),
        kernels=(_TRTLLM(accepts=(_NO_DISPATCH,)),),
    ),
    KernelTable(
        "MXFP4",
        kinds=("mxfp4",),
        source="mxfp4.py:Mxfp4MoEMethod",
        checks=(kernels.load_mxfp4_groups,),
        kernels=(
            Kernel("flashinfer_mxfp4", SM100, accepts=(stored_by("mxfp4"),), prepares=_PAD_MXFP4),
            Kernel("flashinfer_mxfp4", SM120, prepares=_PAD_MXFP4),
            Kernel(
                "marlin",
                SM90 + SM120,
                releases=sglang(end="0.5.16"),
                accepts=(stored_by("fp8"),),
                prepares=(*_PAD_MXFP4, kernels.on_both(_keep_float32_scales)),
                source="mxfp4_marlin_moe.py",
            ),
            Kernel("marlin", SM90 + SM120, prepares=_PAD_MXFP4),
            Kernel("flashinfer_mxfp4", SM90, prepares=_PAD_MXFP4),
            Kernel("humming", SM90 + SM120, prepares=_HUMMING),
        ),
    ),
    KernelTable(
        "ModelOpt's NVFP4 on TRT-LLM",
        kinds=("nvfp4",),
        when=(kernels.on_gpus(SM100), stored_by("modelopt"), _NOT_SENT_TO_MARLIN, _TRTLLM_OR_AUTOMATIC),
        source="modelopt_quant.py:_resolve_moe_runner_backend",
        kernels=(
            _TRTLLM(prepares=(_widen_for_trtllm, pad_experts(rules.NVFP4_PADDING, width=1, hidden=256))),
        ),
    ),
    KernelTable(
        "NVFP4",
        kinds=("nvfp4",),
        source="modelopt_quant.py:_resolve_moe_runner_backend",
        checks=(kernels.check_expert_straddling,),
        kernels=(
            Kernel(
                "flashinfer_cutlass",
                SM120,
                accepts=(_NOT_SENT_TO_MARLIN,),
                prepares=(_pad_nvfp4_for_flashinfer,),
            ),
            Kernel("flashinfer_cutlass", SM100, accepts=(_FORCED,), prepares=(_pad_nvfp4_for_flashinfer,)),
            Kernel(
                "marlin", SM80 + SM89 + SM90 + SM120, accepts=(GATED,), prepares=(kernels.CHECK_EXPERT_TILES,)
            ),
            Kernel(
                "marlin",
                SM80 + SM89 + SM90 + SM120,
                prepares=(pad_experts(rules.NVFP4_PADDING, width=128),),
            ),
            Kernel("humming", SM90 + SM120, prepares=_HUMMING),
        ),
    ),
    KernelTable(
        "AWQ that Marlin does not take",
        kinds=kernels.INT_KINDS,
        when=(stored_by("awq"), unless(_MARLIN_FITS)),
        source="marlin_utils.py:check_moe_marlin_supports_layer",
        forcible=False,
        kernels=(Kernel("triton", MODELLED_SMS, prepares=(kernels.halve_groups,), source="moe_wna16.py"),),
    ),
    KernelTable(
        "INT4 and INT8",
        kinds=kernels.INT_KINDS,
        source="gptq_moe.py, compressed_tensors_wNa16_moe.py",
        checks=(_check_int_groups,),
        kernels=(
            Kernel(
                "triton",
                SM100,
                accepts=(stored_by("compressed-tensors"), _PLAIN_INT4),
                prepares=(kernels.on_both(_keep_column_orders),),
                source="compressed_tensors.py:_get_moe_scheme_from_dict",
            ),
            Kernel("marlin", MODELLED_SMS, prepares=(_slice_int_scales, kernels.CHECK_EXPERT_TILES)),
        ),
    ),
)
