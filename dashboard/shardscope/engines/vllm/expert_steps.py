"""What vLLM checks, refines and pads in routed experts. The tables in `experts` say for which kernel."""

from math import gcd, lcm

from shardscope.engines import kernels
from shardscope.engines.architectures import Quirk
from shardscope.engines.backends import AUTO
from shardscope.engines.kernels import described
from shardscope.engines.layer_state import Experts
from shardscope.engines.vllm import expert_rules as rules
from shardscope.model.fields import Fields, text_fields

_LOW_LATENCY_HIDDEN_SIZES = (2048, 2560, 3072, 4096, 5120, 6144, 7168, 8192)
_NATIVE_FP8_METHODS = ("fp8", "modelopt")


def dispatch(experts: Experts) -> None:
    """All-to-all kernels run only with both EP and DP."""
    layout, backend = experts.launch.layout, experts.launch.backends.a2a
    if layout.ep == 1 or layout.dp == 1 or not backend.startswith(("deepep", "nixl")):
        return
    experts.up.check(rules.UNEVEN_EXPERTS, experts.up.weight.experts, layout.ep, unit="experts")
    if backend in ("deepep_high_throughput", "deepep_v2"):
        experts.pad(rules.DEEPEP_PADDING, hidden=256)
    elif not experts.up.check(rules.DEEPEP_TOO_WIDE, experts.hidden, _LOW_LATENCY_HIDDEN_SIZES[-1]):
        hidden = next(size for size in _LOW_LATENCY_HIDDEN_SIZES if size >= experts.hidden)
        experts.pad(rules.DEEPEP_PADDING, hidden=hidden)


def _misaligned(experts: Experts) -> bool:
    block_n, block_k = experts.block
    cut = experts.width % block_n or (experts.tp_size > 1 and experts.width % block_k)
    return bool(cut) and experts.format.method in _NATIVE_FP8_METHODS


def _may_recut(experts: Experts) -> bool:
    block_n, block_k = experts.block
    return rules.RECUT_ON_BLOCKS.holds_in(experts.release) and experts.tp_size > 1 and block_n == block_k


def _refined_side(experts: Experts) -> int:
    return gcd(*experts.block, experts.width, experts.hidden)


@described("V-F8M-2 can refine the cut blocks, and V-F8M-3 does not take them first")
def refinable(experts: Experts) -> bool:
    return (
        _misaligned(experts)
        and _refined_side(experts) >= kernels.SMALLEST_GROUP
        and rules.REFINED_BLOCKS.holds_in(experts.release)
        and (experts.launch.backends.moe in (AUTO, "triton") or not _may_recut(experts))
    )


@described("repeats the scales onto the largest square blocks that the shards fit")
def refine(experts: Experts) -> None:
    (block_n, block_k), side = experts.block, _refined_side(experts)
    experts.up.refine(rules.REFINED_BLOCKS, (side, side), experts.width, block_n)
    experts.down.refine(rules.REFINED_BLOCKS, (side, side), experts.width, block_k)
    experts.up.check(rules.REFINED_TAIL, experts.width * experts.tp_size, block_n)


@described("needs whole blocks, unless V-F8M-3 or V-ONLINE pads to them")
def keep_blocks_whole(experts: Experts) -> bool:
    side = experts.block[0]
    if experts.format.method == "online":
        experts.pad(rules.AT_LOAD_PADDING, side, side)
    elif not (_misaligned(experts) and _may_recut(experts) and experts.launch.backends.moe != AUTO):
        return kernels.check_expert_blocks(experts)
    elif experts.width * experts.tp_size % side or experts.hidden % side:
        return experts.report(rules.CANNOT_RECUT, experts.width, side)
    else:
        experts.recut(rules.RECUT_ON_BLOCKS, side)
    return False


@described("keeps one exponent for each row of a block, four to an integer")
def pack_exponents(experts: Experts) -> None:
    experts.up.scale_store = experts.down.scale_store = (4 * 128, 4)


@described("pads the width to 64")
def pad_for_marlin(experts: Experts) -> None:
    experts.pad(rules.MARLIN_EXPERT_PADDING, lcm(64, experts.format.group))


@described("pads the width to 64, which fails without a gate")
def pad_8_bits_for_marlin(experts: Experts) -> None:
    multiple, width = lcm(64, experts.format.group), experts.down.k
    if not experts.gated:
        count, hidden = len(experts.up.split.shard(0).experts), experts.hidden
        words = {"experts": count, "hidden": hidden, "values": count * width * hidden}
        experts.up.check(rules.MARLIN_ONE_PART, width, multiple, **words)
    if not experts.up.refused:
        pad_for_marlin(experts)
        kernels.CHECK_EXPERT_TILES(experts)


def check_mxfp8_groups(experts: Experts) -> bool:
    if experts.format.method == "online":
        experts.pad(rules.AT_LOAD_PADDING, 32, 32)
        return False
    return experts.down.check(rules.MXFP8_EXPERTS_CUT, experts.width, 32)


@described("pads the width to 64, or to 128 if the hidden size is no multiple of that")
def pad_nvfp4_for_marlin(experts: Experts) -> None:
    if not experts.up.check(rules.MARLIN_NVFP4_HIDDEN, experts.hidden, 64, axis="columns"):
        experts.pad(rules.MARLIN_NVFP4_PADDING, 128 if experts.hidden % 128 else 64)
        kernels.CHECK_EXPERT_TILES(experts)


@described("pads the width to 128, but with a gate needs a multiple of 64")
def pad_nvfp4_for_cutlass(experts: Experts) -> None:
    if experts.gated:
        experts.check_width(rules.GATED_NVFP4, 64)
    else:
        experts.pad(rules.NVFP4_PADDING, 128)


@described("pads the hidden size to 256, and the width to 64, or to 128 without a gate")
def pad_nvfp4_for_trtllm(experts: Experts) -> None:
    experts.pad(rules.TRTLLM_PADDING, 64 if experts.gated else 128, 256)
    if not experts.gated:
        experts.up.report(rules.TRTLLM_WITHOUT_GATE)


@described("no quirk OWN_ROUTING, and routing weights that sum to one")
def trtllm_routes(experts: Experts) -> bool:
    fields = text_fields(Fields(experts.launch.model.documents["config.json"]))
    return Quirk.OWN_ROUTING not in experts.launch.quirks and fields.values.get("norm_topk_prob") is not False


def check_w4a8(experts: Experts) -> bool:
    if experts.up.check(rules.W4A8_HIDDEN, experts.hidden, 256, axis="columns"):
        return True
    experts.check_width(rules.W4A8_WIDTH, 256)
    return experts.down.refused


@described("a hidden size that is a multiple of 128, whole groups, and whole tiles of 64 where it cannot pad")
def marlin_fits(experts: Experts) -> bool:
    unpadded = experts.format.act_order or experts.format.method == "auto-round"
    pads = rules.MARLIN_EXPERT_PADDING.holds_in(experts.release) and not unpadded
    return kernels.marlin_fits_experts(experts, pads=pads)


def check_int_groups(experts: Experts) -> bool:
    if experts.format.method == "compressed-tensors":
        if experts.down.check(rules.EXPERT_GROUPS_CUT, experts.width, experts.format.group):
            return True
        kernels.check_expert_straddling(experts)
        return False
    if marlin_fits(experts):
        return False
    kernels.halve_groups(experts)
    return experts.down.refused
