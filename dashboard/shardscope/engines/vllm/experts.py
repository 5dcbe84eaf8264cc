"""vLLM's back-end choice and shape rules for routed experts."""

from math import gcd, lcm
from typing import Any

from shardscope.core.numbers import round_up
from shardscope.engines import kernels
from shardscope.engines import rules as common
from shardscope.engines.backends import AUTO
from shardscope.engines.site import Experts
from shardscope.engines.vllm import rules
from shardscope.engines.vllm.linear import Candidates, with_humming_first
from shardscope.model.weights import Trait

_LOW_LATENCY_HIDDEN_SIZES = (2048, 2560, 3072, 4096, 5120, 6144, 7168, 8192)
_MXFP4_MULTIPLES = {
    "marlin": (128, 256),
    "flashinfer_cutlass": (128, 128),
    "cutlass": (128, 128),
    "deep_gemm": (128, 128),
}


def place_experts(experts: Experts) -> None:
    _dispatch(experts)
    _BY_FORMAT[experts.format.kind](experts)


def _dispatch(experts: Experts) -> None:
    """All-to-all kernels run only with both EP and DP."""
    layout, backend = experts.launch.layout, experts.launch.backends.a2a
    if layout.ep == 1 or layout.dp == 1 or not backend.startswith(("deepep", "nixl")):
        return
    experts.up.check(rules.UNEVEN_EXPERTS, experts.up.weight.experts, layout.ep)
    if backend in ("deepep_high_throughput", "deepep_v2"):
        experts.pad(rules.DEEPEP_PADDING, hidden=256)
    elif not experts.up.check(rules.DEEPEP_TOO_WIDE, experts.hidden, _LOW_LATENCY_HIDDEN_SIZES[-1]):
        experts.pad(
            rules.DEEPEP_PADDING, hidden=next(s for s in _LOW_LATENCY_HIDDEN_SIZES if s >= experts.hidden)
        )


def _choose(
    experts: Experts, family: str, candidates: Candidates, unmodelled: str = "", ignored: str = ""
) -> str | None:
    """A forced back end that does not fit is a refusal, never a fallback."""
    forced = experts.launch.backends.moe
    forced = AUTO if forced in ignored.split() else forced
    usable = with_humming_first(experts.up, candidates)
    words: dict[str, Any] = {"backend": forced, "family": family, "format": experts.format.label}
    name = next((name for name, fits in usable.items() if fits and forced in (AUTO, name)), None)
    if name:
        experts.use(kernels.KERNEL_NAMES[name])
    elif forced == AUTO:
        experts.report(rules.NO_MOE_KERNEL, **words)
    elif forced in unmodelled.split() or (forced in candidates and forced not in usable):
        experts.report(
            common.UNMODELLED, what=f"the {forced} back end for {experts.format.label} on this release"
        )
    else:
        known = forced in candidates or forced == "flashinfer_trtllm"
        experts.report(rules.FORCED_MOE_UNFIT if known else rules.FORCED_MOE_UNKNOWN, **words)
    return name


def _first(candidates: Candidates, name: str) -> Candidates:
    return {name: candidates[name], **candidates}


def _triton_fits(experts: Experts) -> bool:
    return round_up(experts.up.weight.experts, 32) < 1024 or not experts.release.since("0.35")


def _humming(experts: Experts) -> None:
    for site in experts.sites:
        kernels.humming(site)


def _sixteen_bit(experts: Experts) -> None:
    launch = experts.launch
    biased = Trait.WHOLE_GROUP_EXPERTS in launch.model.traits
    cute = launch.hopper and launch.release.since("0.35") and experts.hidden % 8 == 0 and not biased
    candidates = {"flashinfer_cutedsl": cute, "flashinfer_cutlass": True, "triton": _triton_fits(experts)}
    if launch.hopper or launch.layout.dp > 1 or not launch.release.since("0.22"):
        candidates = _first(_first(candidates, "triton"), "flashinfer_cutedsl")
    if _choose(experts, "unquantized", candidates, ignored="marlin humming") == "flashinfer_cutedsl":
        experts.pad(rules.UNQUANTIZED_PADDING, 32)


def _fp8(experts: Experts) -> None:
    launch, format = experts.launch, experts.format
    blocked, native = format.kind == "fp8_block", not format.weight_only
    usual_blocks = native and format.block == (128, 128)
    static = native and format.kind == "fp8_tensor" and format.static_activations
    candidates = {
        "flashinfer_cutlass": static or (usual_blocks and launch.hopper),
        "deep_gemm": usual_blocks and experts.gated and (launch.hopper or launch.release.since("0.24")),
        "cutlass": native
        and not blocked
        and format.method == "compressed-tensors"
        and experts.gated
        and launch.hopper,
        "triton": native and _triton_fits(experts),
        "marlin": True,
        "humming": True,
    }
    if usual_blocks and launch.hopper and experts.ep_size == 1 and launch.release.since("0.22"):
        candidates = _first(candidates, "triton")
    if blocked and _refines(experts):
        return
    name = _choose(experts, "FP8", candidates)
    if name is None or (blocked and not _keeps_blocks_whole(experts)):
        return
    if name == "flashinfer_cutlass" and static:
        experts.pad(
            rules.FLASHINFER_PADDING, 16 if experts.gated or not launch.release.since("0.17") else 128
        )
    elif name == "marlin":
        _marlin_8_bit(experts)
    elif name == "humming":
        _humming(experts)
    if blocked and name in ("marlin", "humming"):
        experts.up.scale_store = experts.down.scale_store = kernels.half_scale_per_row(format.group)
    elif name == "deep_gemm" and not launch.hopper:
        experts.up.scale_store = experts.down.scale_store = kernels.PACKED_EXPONENTS


def _misaligned(experts: Experts) -> bool:
    block_n, block_k = experts.format.block or (1, 1)
    return bool(experts.width % block_n or (experts.tp_size > 1 and experts.width % block_k))


def _refines(experts: Experts) -> bool:
    """Repeat the scales onto a grid that the shards do fit. Only the native method does, and only for Triton."""
    block_n, block_k = experts.format.block or (1, 1)
    side = gcd(block_n, block_k, experts.width, experts.hidden)
    if not (
        _misaligned(experts)
        and side >= kernels.SMALLEST_GROUP
        and experts.format.method in ("fp8", "modelopt")
        and rules.REFINED_BLOCKS.holds_in(experts.release)
    ):
        return False
    if (
        experts.launch.backends.moe not in (AUTO, "triton")
        and rules.RECUT_ON_BLOCKS.holds_in(experts.release)
        and experts.tp_size > 1
        and block_n == block_k
    ):
        return False
    unfit = dict.fromkeys(("flashinfer_cutlass", "deep_gemm", "cutlass", "marlin", "humming"), False)
    if _choose(experts, "FP8", {"triton": _triton_fits(experts), **unfit}):
        experts.up.refine(rules.REFINED_BLOCKS, (side, side), experts.width, block_n)
        experts.down.refine(rules.REFINED_BLOCKS, (side, side), experts.width, block_k)
        experts.up.check(rules.REFINED_TAIL, experts.width * experts.tp_size, block_n)
    return True


def _keeps_blocks_whole(experts: Experts) -> bool:
    block_n, block_k = experts.format.block or (1, 1)
    method = experts.format.method
    if method == "online":
        experts.pad(rules.AT_LOAD_PADDING, block_n, block_n)
        return True
    recuts = (
        method in ("fp8", "modelopt")
        and experts.launch.backends.moe != AUTO
        and rules.RECUT_ON_BLOCKS.holds_in(experts.release)
        and block_n == block_k
        and experts.tp_size > 1
    )
    if not (recuts and _misaligned(experts)):
        return not kernels.check_expert_blocks(experts)
    if experts.width * experts.tp_size % block_n or experts.hidden % block_n:
        return not experts.report(rules.CANNOT_RECUT, experts.width, block_n)
    experts.recut(rules.RECUT_ON_BLOCKS, block_n)
    return True


def _marlin_8_bit(experts: Experts) -> None:
    multiple, width = lcm(64, experts.format.group), experts.down.k
    values = experts.count * width * experts.hidden
    words = {"experts": experts.count, "hidden": experts.hidden, "values": values}
    if not experts.gated:
        experts.up.check(rules.MARLIN_ONE_PART, width, multiple, **words)
    if not experts.up.refused:
        experts.pad(rules.MARLIN_EXPERT_PADDING, multiple)
        _check_marlin_tiles(experts)


def _check_marlin_tiles(experts: Experts) -> None:
    for site in experts.sites:
        kernels.check_marlin_tiles(site)


def _mxfp8(experts: Experts) -> None:
    if experts.format.method == "online":
        experts.pad(rules.AT_LOAD_PADDING, 32, 32)
    elif experts.down.check(rules.MXFP8_EXPERTS_CUT, experts.width, 32):
        return
    name = _choose(
        experts, "MXFP8", {"marlin": True, "humming": True, "triton": False}, "deep_gemm flashinfer_cutedsl"
    )
    if name:
        (_marlin_8_bit if name == "marlin" else _humming)(experts)


def _nvfp4(experts: Experts) -> None:
    native = not experts.launch.hopper and not experts.format.weight_only
    candidates = {"flashinfer_cutlass": native, "cutlass": native, "marlin": True, "humming": True}
    name = _choose(experts, "NvFP4", candidates, "b12x flashinfer_b12x flashinfer_cutedsl emulation")
    kernels.check_straddling(experts.down)
    if name == "humming":
        _humming(experts)
    elif name == "marlin":
        if not experts.up.check(rules.MARLIN_NVFP4_HIDDEN, experts.hidden, 64):
            experts.pad(rules.MARLIN_NVFP4_PADDING, 128 if experts.hidden % 128 else 64)
            _check_marlin_tiles(experts)
    elif name and experts.gated:
        experts.check_width(rules.GATED_NVFP4, 64)
    elif name:
        experts.pad(rules.NVFP4_PADDING, 128)


def _mxfp4(experts: Experts) -> None:
    launch, hopper = experts.launch, experts.launch.hopper
    candidates = {"marlin": True, "humming": True}
    if Trait.WHOLE_GROUP_EXPERTS in launch.model.traits:
        candidates = {"triton": hopper, "flashinfer_cutlass": hopper, **candidates}
    elif experts.format.method != "compressed-tensors":
        candidates = {"deep_gemm": not hopper and launch.release.since("0.24"), **candidates}
    others = "b12x deep_gemm emulation flashinfer_cutlass triton triton_unfused"
    name = _choose(experts, "MXFP4", candidates, others)
    kernels.deal_mxfp4_groups(experts)
    if name:
        experts.pad(rules.MXFP4_PADDING, *_MXFP4_MULTIPLES.get(name, (64, 1)))
    if name == "triton" and not launch.release.since("0.17"):
        for site in experts.sites:
            site.keep_scales_twice()
    if name == "humming":
        _humming(experts)


def _int(experts: Experts) -> None:
    format, release = experts.format, experts.release
    pads = release.since("0.25") and not format.act_order
    marlin = kernels.marlin_fits_experts(experts, pads=pads)
    if format.method == "compressed-tensors":
        if experts.down.check(rules.EXPERT_GROUPS_CUT, experts.width, format.group):
            return
    elif not marlin:
        kernels.halve_groups(experts)
        if experts.down.refused:
            return
    candidates = {
        "marlin": marlin,
        "triton": not marlin or format.method == "compressed-tensors",
        "humming": True,
    }
    name = _choose(experts, "WNA16", candidates, "emulation")
    if name == "humming":
        _humming(experts)
    elif name == "marlin":
        experts.pad(rules.MARLIN_EXPERT_PADDING, lcm(64, format.group))


_BY_FORMAT = {
    "16bit": _sixteen_bit,
    "fp8_tensor": _fp8,
    "fp8_channel": _fp8,
    "fp8_block": _fp8,
    "mxfp8": _mxfp8,
    "mxfp4": _mxfp4,
    "nvfp4": _nvfp4,
    "int4_group": _int,
    "int8_group": _int,
}
