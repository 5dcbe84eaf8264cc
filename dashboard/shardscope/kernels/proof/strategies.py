"""The ways to lay one layer over the ranks, as geometry. The Plan's own is used wherever it has one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from shardscope.core.errors import ShardscopeError
from shardscope.core.findings import Status
from shardscope.core.numbers import listed, round_up
from shardscope.engines.placement import Placement
from shardscope.kernels.live.shard_job import KERNEL_TILE, runnable, stand_in_note
from shardscope.model.weights import Parallel
from shardscope.planning.plan import Plan
from shardscope.sharding.geometry import Cut, Split, split_evenly

SplitLayer = tuple[Split, ...]
"""A layer is one linear weight, or an MLP's first projection and its down projection."""


@dataclass(frozen=True, slots=True)
class Strategy:
    name: str
    title: str
    description: str
    layer: SplitLayer
    planned: bool = False


@dataclass(frozen=True, slots=True)
class LayerStrategies:
    strategies: tuple[Strategy, ...]
    selected: int
    """This split of the layer is the weight that was asked for."""
    notes: tuple[str, ...]
    warning: str


def compare(plan: Plan, name: str | None) -> LayerStrategies:
    """List the strategies for the layer of the weight `name`, and mark the one that the plan's engine uses."""
    chosen = _chosen(plan, name)
    placed = with_partner(plan, chosen)
    strategies = strategies_for(placed, credited=gets_to_run(plan))
    notes = [
        stand_in_note(one.weight) if one.weight.format.quantized else f"{one.weight.name} is run in 16 bits."
        for one in placed
        if one.weight.format != runnable(one.weight.format)
    ]
    if any(one.weight.format.zero_points for one in placed):
        notes.append("The checkpoint's zero points are left out: they are cut exactly as its scales are.")
    if chosen.split and (ways := strategies[0].layer[0].tp_size) != chosen.split.tp_size:
        notes.append(
            f"The plan slices no expert; for comparison, the other strategies slice them {ways} ways."
        )
    if not any(strategy.name == "recut" for strategy in strategies):
        notes.append("Heads must stay whole, so this weight cannot be cut anew.")
    return LayerStrategies(strategies, placed.index(chosen), tuple(notes), _warning(plan, strategies))


def strategies_for(placed: Sequence[Placement], *, credited: bool) -> tuple[Strategy, ...]:
    """List the strategies. With `credited`, mark the engine's own, if it loads the layer rightly.

    Where it does not, its mistake need not be the naive one: it may drop scales, or fail in a kernel.
    """
    planned = tuple(runnable_split(one.split) for one in placed if one.split)
    tp_size, ep_size = planned[0].tp_size, planned[0].ep_size
    ranks = tp_size * ep_size
    # Under pure EP nothing is sliced; what EP avoids is seen by slicing over the same ranks.
    even = _even(planned, *((ranks, 1) if tp_size == 1 else (tp_size, ep_size))) or planned
    strategies = _slicing_strategies(even, planned)
    if planned[0].weight.experts and (dealt := _even(planned, 1, ranks)):
        description = f"Whole experts are dealt out to the {ranks} ranks, so nothing is sliced."
        strategies.append(Strategy("ep", "Expert parallel", description, planned if tp_size == 1 else dealt))
    if credited and all(one.status.loads for one in placed) and not any(map(misread, planned)):
        match = next((one for one in strategies if one.layer == planned), None)
        strategies = [replace(one, planned=one is match) for one in strategies]
    return tuple(strategies)


def gets_to_run(plan: Plan) -> bool:
    """Tell whether the engine is known to get as far as running its shards, rightly or not."""
    return bool(plan.starts or (plan.status is Status.UNSAFE and plan.fits))


def _warning(plan: Plan, strategies: Sequence[Strategy]) -> str:
    if plan.starts:
        return ""
    if any(one.planned for one in strategies):
        return plan.verdict
    return f"{plan.verdict} No strategy below is credited to {plan.release.label}: they show what a loader could do."


def sliced_cut(split: Split) -> Cut:
    return split.columns if split.weight.parallel is Parallel.ROW else split.rows[0]


def _chosen(plan: Plan, name: str | None) -> Placement:
    if not isinstance(plan, Plan):
        raise ShardscopeError(f"plan must come from shardscope.plan, not be a {type(plan).__name__}.")
    if name is not None and not (isinstance(name, str) and name in plan.weights):
        raise ShardscopeError(f"The plan has no weight {name!r}. It has {listed(plan.weights)}.")
    chosen = plan.worst_weight if name is None else plan.weights[name]
    if chosen is None:
        raise ShardscopeError("The plan has no weights to run.")
    if chosen.split is None:
        raise ShardscopeError(
            f"{chosen.weight.name} cannot be split at {plan.layout.label}: no shards exist to run."
        )
    return chosen


def with_partner(plan: Plan, chosen: Placement) -> list[Placement]:
    partner = plan.partner(chosen.weight.name)
    if partner is None or partner.split is None:
        return [chosen]
    first, down = (partner, chosen) if chosen.weight.parallel is Parallel.ROW else (chosen, partner)
    assert first.split is not None
    assert down.split is not None
    width = down.split.columns
    fed = all((cut.total, cut.step) == (width.total, width.step) for cut in first.split.rows)
    return [first, down] if fed and len(first.split.rows) <= 2 else [chosen]


def runnable_split(split: Split) -> Split:
    """Swap in a format that we have a kernel for. The blocks stay as they are, and so does a lack of them."""
    format = split.weight.format
    return (
        replace(split, weight=replace(split.weight, format=runnable(format))) if format.quantized else split
    )


def _even(layer: SplitLayer, tp_size: int, ep_size: int) -> SplitLayer | None:
    splits = [split_evenly(split.weight, tp_size, ep_size) for split in layer]
    return tuple(split for split in splits if split) if all(splits) else None


def _slicing_strategies(even: SplitLayer, planned: SplitLayer) -> list[Strategy]:
    step = sliced_cut(even[0]).step
    unit = "columns" if even[0].weight.parallel is Parallel.ROW else "rows"
    is_cut = any(split.stays_cut for split in even)
    same_ranks = planned[0].tp_size == even[0].tp_size
    plan_recuts = same_ranks and sliced_cut(planned[0]).step != step
    plan_appends = same_ranks and not plan_recuts and any(split.padded for split in planned)

    plan_refines = same_ranks and any(split.refined for split in planned)
    refined = tuple(
        _refined(one.refined_to(other.block) if plan_refines and other.block else one)
        for one, other in zip(even, planned, strict=True)
    )
    padded = tuple(map(_refined, planned)) if plan_appends else tuple(map(_appended, refined))
    grids = listed(
        dict.fromkeys(f"{one.block[0]}×{one.block[1]}" for one in refined if one.refined and one.block)
    )
    copied = (
        f"Scales are copied onto {grids} blocks, which no edge cuts."
        if grids
        else "There is nothing to refine."
    )
    zeros = max(cut.allocated - cut.step for split in padded for cut in (*split.rows, split.columns))
    after = " after refining; zeros alone mend no cut" if is_cut else ""
    appended = f"Each rank appends {zeros} zeros{after}." if zeros else "There is nothing to pad."
    strategies = [
        Strategy("naive", "Split naively", _naive_description(even), even),
        Strategy("refined", "Scales refined", copied, refined),
        Strategy("padded", "Padded on each rank", appended, padded),
    ]
    if not any(split.weight.column_heads or any(part.heads for part in split.weight.parts) for split in even):
        wider = round_up(step, math.lcm(*(split.block_side for split in even)) if is_cut else KERNEL_TILE)
        recut = planned if plan_recuts else tuple(one.recut(wider) if one.axis else one for one in even)
        anew = sliced_cut(recut[0]).step
        description = f"Cut anew at {anew} {unit} a rank; the last ranks are filled up with zeros."
        description = description if anew != step else "The cuts stay as they are."
        strategies.append(Strategy("recut", "Cut anew and padded", description, recut))
    if not any(split.block for split in even):
        return strategies
    again = "Each rank decodes its shard and quantizes it again, which rounds twice."
    return [*strategies, Strategy("requantized", "Requantized per shard", again, even)]


def _naive_description(even: SplitLayer) -> str:
    cut = [split for split in even if split.stays_cut]
    if not any(split.block for split in even):
        return "There are no scales to cut, so the plain split is right."
    if not cut:
        return "No block is cut, so the plain split is right."
    if all(split.block_side % sliced_cut(split).step == 0 for split in cut):
        return "Each shard lies inside one block, so a loader that looks up that scale is right."
    return "Each rank takes scales from the block in which its shard starts."


def misread(split: Split) -> list[range]:
    """List the rows or columns that meet another block's scale when each rank starts its grid at its own edge."""
    side, wrong = split.block_side, []
    for cut in split.rows if split.axis == "rows" else (split.columns,):
        for start in range(0, cut.total, cut.step):
            stop, offset = min(start + cut.step, cut.total), start % side
            edges = range(start + side - offset, stop, side) if offset else ()
            wrong += [range(edge, min(edge + offset, stop)) for edge in edges]
    return wrong


def _refined(split: Split) -> Split:
    if split.block is None or not split.stays_cut:
        return split
    if split.axis == "columns":
        return split.refined_to((split.block[0], math.gcd(split.block[1], split.columns.step)))
    return split.refined_to((math.gcd(split.block[0], *(cut.step for cut in split.rows)), split.block[1]))


def _appended(split: Split) -> Split:
    if split.axis == "columns":
        return split.padded_to(columns=round_up(split.columns.step, KERNEL_TILE))
    if split.axis is None:
        return split
    return replace(
        split, rows=tuple(replace(cut, allocated=round_up(cut.step, KERNEL_TILE)) for cut in split.rows)
    )
