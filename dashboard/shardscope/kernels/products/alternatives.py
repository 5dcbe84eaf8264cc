"""The shards whose products are timed side by side, and what came of it. Imports no torch."""

from dataclasses import dataclass, replace

from shardscope.core.formats import Block, Format
from shardscope.core.numbers import ceil_div
from shardscope.kernels.live.shard_job import FEW_EXPERTS, ShardJob
from shardscope.kernels.proof.strategies import compare, runnable_split
from shardscope.kernels.records import Timing
from shardscope.planning.plan import Plan
from shardscope.sharding.geometry import Split, split_evenly

TOKENS = {"Decode": 16, "Prefill": 512}
"""Each expert, or a dense layer, gets this many tokens."""
PRODUCT_FORMATS = ("fp8_tensor", "fp8_channel", "fp8_block", "mxfp8", "nvfp4")
MOST_ERROR = 0.01
"""The error is against the decoded product. Rounding the output to bfloat16 accounts for about 0.002."""


@dataclass(frozen=True, slots=True)
class TimedShard:
    """One rank multiplies by `experts` matrices, each of `parts` pieces of `size`, padded to `padded`."""

    title: str
    size: tuple[int, int]
    padded: tuple[int, int]
    parts: int = 1
    experts: int = 1
    refined: Block | None = None
    """The checkpoint's scales are copied onto this finer grid."""
    cut: bool = False
    """The shard's edges run through scale blocks, so that no product of it would be right."""


@dataclass(frozen=True, slots=True)
class Product:
    alternative: TimedShard
    tokens: int
    timing: Timing | None = None
    error: float | None = None
    """There is no error where the decoded operands were timed."""
    refusal: str = ""


def alternatives(plan: Plan, weight: str, format: Format | None = None) -> list[TimedShard]:
    """List the plan's own shard, then each lossless way of sharding that gives another one.

    In a `format` other than the weight's own the shards are quantized anew, so only their shapes tell them apart.
    """
    comparison = compare(plan, weight)
    own = plan.weights[weight].split
    assert own is not None
    splits = [("The plan's shard", runnable_split(own))] + [
        (strategy.title, strategy.layer[comparison.selected])
        for strategy in comparison.strategies
        if strategy.name != "requantized" and not strategy.layer[comparison.selected].stays_cut
    ]
    stored = splits[0][1].weight.format
    own_scales = format is None or (format.kind, format.block) == (stored.kind, stored.block)
    found: dict[TimedShard, str] = {}
    for title, split in splits:
        found.setdefault(_untitled(split, own_scales), title)
    return [replace(one, title=title) for one, title in found.items()]


def _untitled(split: Split, own_scales: bool) -> TimedShard:
    job = ShardJob(split, format=Format.of("fp8_tensor"), whole_tiles=False)
    # After a new cut the last ranks hold the zeros, and wait for the first: an even share is the useful work.
    even = split_evenly(split.weight, split.tp_size, split.ep_size) or split
    spec, (*_, rows, columns) = job.spec, ShardJob(even).shape
    shapes = (rows // spec.parts, columns), (spec.rows, spec.columns)
    plain = TimedShard("", *shapes, spec.parts, len(job.shard.experts) or 1)
    if not own_scales:
        return plain
    refined, stored = split.block, split.weight.format.block
    if refined and stored and split.axis == "rows":
        refined = refined[0], stored[1]  # along K the finer scales are only copies
    return replace(plain, refined=refined if refined != stored else None, cut=split.stays_cut)


def sampled(shards: list[TimedShard]) -> list[TimedShard]:
    """For a CPU, take the same share of each one's experts, as small as leaves every one an expert."""
    held = [one.experts for one in shards]
    every = min(min(held), ceil_div(max(held), FEW_EXPERTS))
    return [replace(one, experts=round(one.experts / every)) for one in shards]
