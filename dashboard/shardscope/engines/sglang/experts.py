"""SGLang's runner choice and shape rules for routed experts."""

from math import gcd

from shardscope.engines import kernels
from shardscope.engines import rules as common
from shardscope.engines.backends import AUTO
from shardscope.engines.sglang import rules
from shardscope.engines.site import Experts
from shardscope.model.weights import Trait


def place_experts(experts: Experts) -> None:
    launch, weight = experts.launch, experts.up.weight
    if weight.experts:
        experts.up.check(rules.UNEVEN_EXPERTS, weight.experts, experts.ep_size, unit="experts")
    if launch.backends.moe == "flashinfer_cutlass" and experts.format.method not in ("", "modelopt"):
        experts.report(rules.FORMAT_NOT_ON_FLASHINFER)
        return
    _BY_FORMAT[experts.format.kind](experts)


def _runner(experts: Experts, default: str, *others: str) -> str | None:
    """The runner that was forced or else `default`; None for one that we do not model with this format."""
    launch = experts.launch
    name = default if launch.backends.moe == AUTO else launch.backends.moe
    if name != default and name not in others:
        experts.report(common.UNMODELLED, what=f"SGLang's {name} runner for {experts.format.label}")
        return None
    experts.use(kernels.KERNEL_NAMES[name])
    if name == "flashinfer_cutlass":
        experts.up.check(rules.MIXED_EP_ON_FLASHINFER, launch.layout.ep, launch.layout.tp)
    if launch.backends.a2a != AUTO and (
        launch.backends.a2a != "deepep" or name not in ("deep_gemm", "humming")
    ):
        what = f"{launch.backends.a2a} dispatch to {kernels.KERNEL_NAMES[name]} experts in {experts.format.label}"
        experts.report(common.UNMODELLED, what=what)
    return name


def _humming(experts: Experts) -> None:
    backends = experts.launch.backends
    if backends.a2a == "deepep" and backends.dispatch_dtype in (AUTO, "fp8"):
        for site, sublayer in zip(experts.sites, ("w13", "w2"), strict=True):
            site.check(rules.HUMMING_FP8_DISPATCH, site.k, 128, axis="columns", sublayer=sublayer)
    elif backends.a2a == "deepep" and backends.dispatch_dtype != "bf16":
        experts.up.report(rules.HUMMING_DISPATCH_DTYPE, dtype=backends.dispatch_dtype)
    if not (experts.up.refused or experts.down.refused):
        for site in experts.sites:
            kernels.humming(site)


def _marlin(experts: Experts) -> None:
    for site in experts.sites:
        kernels.check_marlin_tiles(site)


def _sixteen_bit(experts: Experts) -> None:
    _runner(experts, "triton", "flashinfer_cutlass", "deep_gemm")


def _fp8_unblocked(experts: Experts) -> None:
    if experts.format.method != "modelopt":
        _runner(experts, "triton")
        return
    default = "flashinfer_cutlass" if Trait.FLASHINFER_EXPERTS in experts.launch.model.traits else "triton"
    if _runner(experts, default, "triton", "flashinfer_cutlass"):
        experts.pad(rules.MODELOPT_FP8_PADDING, 16)


def _fp8_block(experts: Experts) -> None:
    launch = experts.launch
    name = _runner(
        experts, "triton" if launch.backends.a2a == AUTO else "deep_gemm", "triton", "deep_gemm", "humming"
    )
    if name is None or _refines(experts, name):
        return
    block_n = (experts.format.block or (1, 1))[0]
    text = launch.model.documents["config.json"]
    checked_early = experts.format.method == "fp8" and "moe_intermediate_size" in (
        text.get("text_config") or text
    )
    if checked_early and not rules.REFINED_BLOCKS.holds_in(launch.release):
        total = experts.width * experts.tp_size
        experts.up.check(rules.EARLY_BLOCK_CHECK, experts.width, block_n, total=total, ranks=experts.tp_size)
    if not kernels.check_expert_blocks(experts) and name == "humming":
        _humming(experts)


def _refines(experts: Experts, runner: str) -> bool:
    """Only the sliced axis of each weight is refined."""
    block_n, block_k = experts.format.block or (1, 1)
    width, sizes = experts.width, (experts.width * experts.tp_size, experts.hidden)
    columns = gcd(block_k, width)
    if (
        experts.format.method != "fp8"
        or not rules.REFINED_BLOCKS.holds_in(experts.release)
        or not (width % block_n or width % block_k)
        or any(size % side for size in sizes for side in (block_n, block_k))
        or columns < kernels.SMALLEST_GROUP
        or not (runner == "triton" or (runner == "deep_gemm" and not experts.launch.hopper))
    ):
        return False
    if runner == "deep_gemm" and columns != block_k:
        columns = kernels.SMALLEST_GROUP
    experts.up.refine(rules.REFINED_BLOCKS, (gcd(block_n, width), block_k), width, block_n)
    experts.down.refine(rules.REFINED_BLOCKS, (block_n, columns), width, block_k)
    return True


def _mxfp8(experts: Experts) -> None:
    kernels.check_expert_blocks(experts)
    experts.report(rules.MXFP8_EXPERTS)


def _nvfp4(experts: Experts) -> None:
    launch = experts.launch
    weight_only = launch.hopper or (
        experts.format.weight_only and Trait.FLASHINFER_EXPERTS in launch.model.traits
    )
    name = _runner(experts, "marlin" if weight_only else "flashinfer_cutlass", "marlin", "humming")
    kernels.check_straddling(experts.down)
    if name == "humming":
        _humming(experts)
    elif name == "flashinfer_cutlass" and experts.format.method != "modelopt":
        experts.up.check(rules.UNPADDED_NVFP4, experts.width, 128 // experts.parts)
    elif name and not experts.gated:
        experts.pad(rules.NVFP4_PADDING, 128)
        if name == "flashinfer_cutlass" and experts.width % 128:
            experts.up.keep_scales_twice()
    elif name == "marlin":
        _marlin(experts)
    elif name:
        experts.check_width(
            rules.GATED_NVFP4 if launch.backends.moe == AUTO else rules.GATED_NVFP4_FORCED, 64
        )


def _mxfp4(experts: Experts) -> None:
    launch = experts.launch
    name = _runner(
        experts, "marlin" if launch.hopper else "flashinfer_mxfp4", "marlin", "flashinfer_mxfp4", "humming"
    )
    kernels.deal_mxfp4_groups(experts)
    if name == "humming":
        _humming(experts)
    elif name:
        experts.pad(rules.MXFP4_PADDING, 128, 256)


def _int(experts: Experts) -> None:
    method = experts.format.method
    if method == "awq" and not kernels.marlin_fits_experts(experts, pads=False):
        experts.use("Triton")
        kernels.halve_groups(experts)
        return
    if method == "compressed-tensors" and experts.down.check(
        rules.EXPERT_GROUPS_CUT, experts.width, experts.format.group
    ):
        return
    if _runner(experts, "marlin"):
        if not experts.format.act_order:
            kernels.check_straddling(experts.down)
        _marlin(experts)


_BY_FORMAT = {
    "16bit": _sixteen_bit,
    "fp8_tensor": _fp8_unblocked,
    "fp8_channel": _fp8_unblocked,
    "fp8_block": _fp8_block,
    "mxfp8": _mxfp8,
    "mxfp4": _mxfp4,
    "nvfp4": _nvfp4,
    "int4_group": _int,
    "int8_group": _int,
}
