"""What the kernel tables of both engines are made of: conditions on a layer, and steps that prepare it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import lcm
from typing import Any

from shardscope.core.numbers import ceil_div, listed, round_up
from shardscope.engines import rules
from shardscope.engines.architectures import Quirk
from shardscope.engines.layer_state import Experts, LayerState
from shardscope.engines.rule import Rule

KERNEL_NAMES = {
    "awq": "AWQ",
    "cutlass": "CUTLASS",
    "deep_gemm": "DeepGEMM",
    "exllama": "Exllama",
    "flashinfer_b12x": "FlashInfer b12x",
    "flashinfer_cutedsl": "FlashInfer CuTe-DSL",
    "flashinfer_cutlass": "FlashInfer CUTLASS",
    "flashinfer_mxfp4": "FlashInfer MXFP4",
    "flashinfer_trtllm": "FlashInfer TRT-LLM",
    "humming": "Humming",
    "machete": "Machete",
    "marlin": "Marlin",
    "torch": "torch",
    "triton": "Triton",
}
INT_KINDS = ("int4_group", "int8_group")
MARLIN_GROUPS = (1, 32, 64, 128)
SMALLEST_GROUP = 32


@dataclass(frozen=True, slots=True)
class Clause:
    """A clause is a condition on a layer, or a step that prepares it. `text` is its cell in docs/reference.md."""

    text: str
    function: Callable[[Any], object]

    def __call__(self, layer: LayerState | Experts) -> bool:
        return bool(self.function(layer))


def described(text: str) -> Callable[[Callable[[Any], object]], Clause]:
    """Return a decorator that makes a clause of a function."""
    return partial(Clause, text)


def multiples(*, n: int = 1, k: int = 1) -> Clause:
    text = " and ".join(f"{axis} a multiple of {by}" for axis, by in (("N", n), ("K", k)) if by > 1)
    return Clause(text, lambda layer: layer.n % n == 0 and layer.k % k == 0)


def stored_by(*methods: str) -> Clause:
    names = listed((f"`{method}`" for method in methods), "or")
    return Clause(f"stored by {names}", lambda layer: layer.format.method in methods)


def has(quirk: Quirk) -> Clause:
    return Clause(f"the quirk {quirk.name}", lambda layer: quirk in layer.launch.quirks)


def on_gpus(sms: tuple[int, ...]) -> Clause:
    names = listed((f"{sm / 10:.1f}" for sm in sms), "or")
    return Clause(f"compute capability {names}", lambda layer: layer.launch.gpu.sm in sms)


def fails(rule: Rule, text: str) -> Clause:
    """Return a step that reports `rule` wherever that holds, whatever the shape."""
    return Clause(text, lambda layer: layer.report(rule))


def unless(condition: Clause) -> Clause:
    return Clause(f"not ({condition.text})", lambda layer: not condition(layer))


def pad(rule: Rule, *, n: int = 1, k: int = 1) -> Clause:
    text = " and ".join(f"{axis} to {by}" for axis, by in (("N", n), ("K", k)) if by > 1)
    return Clause(f"pads {text}", lambda layer: layer.pad(rule, rows=n, columns=k))


def pad_experts(rule: Rule, *, width: int, hidden: int = 1) -> Clause:
    text = f"pads the width to {width}" + (f" and the hidden size to {hidden}" if hidden > 1 else "")
    return Clause(text, lambda experts: experts.pad(rule, width, hidden))


def on_both(step: Clause) -> Clause:
    """Apply a linear layer's step to the experts' up and down weights."""

    def both(experts: Experts) -> None:
        for layer in experts.layers:
            step(layer)

    return Clause(step.text, both)


QUANTIZED_INPUT = Clause("quantized activations", lambda layer: not layer.format.weight_only)
GROUPS_OF_128 = Clause("blocks 128 wide", lambda layer: layer.format.group == 128)
WHOLE_GROUPS = Clause("whole groups", lambda layer: layer.k % layer.format.group == 0)
GATED = Clause("gated experts", lambda experts: experts.gated)
PAD_FOR_HUMMING = pad(rules.HUMMING_PADDING, n=256, k=128)
PAD_EXPERTS_FOR_HUMMING = on_both(PAD_FOR_HUMMING)


def check_straddling(layer: LayerState) -> None:
    """Report groups that a rank's edge cuts. Scales are sliced like the values, with their count floored."""
    group, cut = layer.format.group, layer.even.columns
    rule = rules.STRADDLED_INT_GROUPS if layer.format.kind in INT_KINDS else rules.STRADDLED_FLOAT_GROUPS
    if layer.splits_k:
        read = cut.step // group * layer.split.tp_size
        layer.check(rule, cut.step, group, read=read, stored=ceil_div(cut.total, group))


def check_expert_straddling(experts: Experts) -> None:
    check_straddling(experts.down)


def check_nvfp4_groups(layer: LayerState) -> bool:
    """Refuse cut groups as ModelOpt's method does. The other methods let them straddle ranks."""
    is_checked = layer.format.method == "modelopt"
    if is_checked and layer.check(rules.NVFP4_CUT_ALONG_K, layer.k, 16, axis="columns"):
        return True
    check_straddling(layer)
    return False


@described("needs whole groups, and N a multiple of 8")
def check_awq(layer: LayerState) -> None:
    if not layer.check(rules.AWQ_CUT_ALONG_K, layer.k, layer.format.group, axis="columns"):
        layer.check(rules.AWQ_PACKING, layer.n, 8, axis="rows")


def check_expert_blocks(experts: Experts) -> bool:
    block_n, block_k = experts.block
    cut_n = experts.up.check(rules.EXPERT_BLOCK_CUT_ALONG_N, experts.width, block_n)
    cut_k = experts.tp_size > 1 and experts.down.check(rules.EXPERT_BLOCK_CUT_ALONG_K, experts.width, block_k)
    return cut_n or cut_k


@described("pads to whichever tile wastes less, 64×128 or 128×64")
def pad_for_marlin(layer: LayerState) -> None:
    group = layer.format.group

    def cost(tile: tuple[int, int]) -> tuple[int, int]:
        n, k = round_up(layer.n, tile[0]), round_up(layer.k, tile[1])
        return n * k, n + k

    rows, columns = min((64, lcm(128, group)), (128, lcm(64, group)), key=cost)
    layer.pad(rules.MARLIN_PADDING, rows=rows, columns=columns)
    check_marlin_tiles(layer)


@described("keeps a 16-bit scale for each row of a block")
def spread_scales(layer: LayerState) -> None:
    layer.scale_store = (layer.format.group, 2)


@described("keeps the scales twice, as stored and swizzled")
def keep_scales_twice(layer: LayerState) -> None:
    layer.extra_bytes += layer.format.scale_bytes(*layer.even.shape)


@described("needs whole tiles, 64×128 or 128×64")
def check_marlin_tiles(layer: LayerState) -> None:
    if not layer.check(rules.MARLIN_REPACK, layer.n, 64, axis="rows"):
        layer.check(rules.MARLIN_NO_TILE, layer.k, 128 if layer.n % 128 else 64, axis="columns")


CHECK_EXPERT_TILES = on_both(check_marlin_tiles)


@described("needs N a multiple of 64, and K of 128")
def check_marlin_threads(layer: LayerState) -> bool:
    return layer.check(rules.MARLIN_THREAD_N, layer.n, 64, axis="rows") or layer.check(
        rules.MARLIN_THREAD_K, layer.k, 128, axis="columns"
    )


def marlin_fits_experts(experts: Experts, *, pads: bool = False) -> bool:
    group = experts.format.group
    multiple = group if pads else max(64, group)
    return experts.hidden % 128 == 0 and experts.width % multiple == 0 and group in MARLIN_GROUPS


@described("repeats scales onto halved groups until they divide both sizes")
def halve_groups(experts: Experts) -> None:
    stored = group = experts.format.group
    while experts.width % group or experts.hidden % group:
        group //= 2
        if group < SMALLEST_GROUP:
            experts.down.report(rules.GROUPS_TOO_SMALL, experts.width, stored)
            return
    if group != stored:
        size = experts.width if experts.width % stored else experts.hidden
        experts.down.refine(rules.HALVED_GROUPS, (1, group), size, stored)
        experts.up.split = experts.up.split.refined_to((1, group))
        experts.up.report(rules.HALVED_WITH_DOWN, size, stored, grid=f"1×{group}")


def load_mxfp4_groups(experts: Experts) -> None:
    if Quirk.WHOLE_GROUP_LOADER not in experts.launch.quirks:
        check_straddling(experts.down)
    elif experts.width % experts.format.group:
        experts.recut(rules.WHOLE_GROUPS, experts.format.group)
