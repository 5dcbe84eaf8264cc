"""What the matrix view says about a weight: its worst finding, or with none its split, as a ruler."""

import re
from dataclasses import replace

from shardscope.core.findings import Finding, Need
from shardscope.core.numbers import listed, round_up
from shardscope.engines.placement import Placement
from shardscope.figures.matrix.lanes import Share, Shares, SplitExplanation, Units, number
from shardscope.figures.matrix.slices import PADDING, about_scales, cuts_count, explain_slices, sliced_part
from shardscope.model.weights import Parallel, Weight
from shardscope.sharding.geometry import Split


def drawn_finding(placed: Placement) -> Finding | None:
    """Return the weight's worst finding, if its numbers are the weight's."""
    return placed.findings[0] if placed.findings and placed.findings[0].needs else None


def explain_split(placed: Placement) -> SplitExplanation:
    finding, split = drawn_finding(placed), placed.split
    if finding and finding.size and finding.multiple:
        size, multiple = finding.size, finding.multiple
        if finding.needs is Need.EQUAL_SHARES:
            return _unequal_shares(size, finding.unit, multiple)
        if finding.needs is Need.GATE:
            return _missing_gate(size, finding.unit, multiple)
        if split and (part := sliced_part(split, finding)) is not None:
            return explain_slices(split, finding.unit, part, cuts=cuts_count(placed))
        return _one_shard(placed, size, finding.unit, multiple)
    if split is None:
        return _no_split(placed.weight)
    if split.axis is None and split.ep_size > 1 and not (split.padded or split.refined):
        return _whole_experts(split)
    explanation = explain_slices(split, cuts=cuts_count(placed))
    if placed.findings and placed.status.loads:
        return replace(explanation, detail=f"{_message_of(placed.findings[0])} {explanation.detail}")
    return explanation


def _message_of(finding: Finding) -> str:
    return re.sub(r"^the ", "The ", finding.message) + "."


def _no_split(weight: Weight) -> SplitExplanation:
    by_columns = weight.parallel is Parallel.ROW
    measure, total = ("columns", weight.columns) if by_columns else ("rows", weight.rows)
    whole = Units("Checkpoint", f"{total} {measure}", "matrix", total, total)
    headline = "This layout gives no way to split the matrix"
    return SplitExplanation(headline, about_scales(weight.format), measure, (whole,))


def _unequal_shares(total: int, things: str, ranks: int) -> SplitExplanation:
    edges = tuple(total * rank / ranks for rank in range(1, ranks))
    cut = tuple(sorted({int(edge) for edge in edges if edge % 1}))
    noun = things.partition(" of ")[0].removesuffix("s")
    shares = tuple(Share(total * r / ranks, total / ranks, 0, range(r, r + 1)) for r in range(ranks))
    why = (
        "Expert parallelism (EP) deals whole experts out, and here every GPU must get as many as the next."
        if things == "experts"
        else "Tensor parallelism gives every GPU an equal slice of each matrix, and here no equal slices exist."
    )
    return SplitExplanation(
        f"{total} {things} ÷ {ranks} GPUs = {number(total / ranks)} each, but {noun}s cannot be cut",
        why,
        things,
        (
            Units("Checkpoint", f"{total} {things}", noun, total, 1, cut),
            Shares("Equal shares", f"{number(total / ranks)} each", shares),
        ),
        edges,
    )


def _missing_gate(size: int, measure: str, multiple: int) -> SplitExplanation:
    labels = (f"gate: {size} {measure} that are not there", f"up: {size} {measure}")
    return SplitExplanation(
        f"Padding {size} {measure} to {round_up(size, multiple)} crashes: it expects two parts and finds one",
        f"Most experts have a gate and an up part, and each is padded to a multiple of {multiple}. "
        "These have only the up part.",
        measure,
        (
            Units("Padding expects", f"2 × {size} {measure}", "part", 2 * size, size, (0,), labels),
            Shares("A GPU has", f"{size} {measure}", (Share(size, size, 0, range(1)),)),
        ),
    )


def _one_shard(placed: Placement, size: int, measure: str, multiple: int) -> SplitExplanation:
    """Set what one GPU has, against the kernel's tiles."""
    whole, rest = divmod(size, multiple)
    parts = placed.split.rows if placed.split and measure == "rows" else ()
    together = len(parts) > 1 and size == sum(cut.step for cut in parts)
    names = f" of {listed(part.name for part in placed.weight.parts)}" if together else ""
    has, note = f"A GPU's {size} {measure}{names}", f"multiples of {multiple}"
    if placed.findings[0].status.loads:
        zeros = -size % multiple
        headline = f"{has} are padded with {zeros} zeros to {size + zeros}, a multiple of {multiple}"
        detail = PADDING
        needed = Units("Needed", note, "step", size + zeros, multiple)
    else:
        zeros, headline = 0, f"{has} are not a multiple of {multiple}"
        headline += f": {whole} × {multiple} leaves {rest} over" if whole else ""
        detail = _message_of(placed.findings[0])
        needed = Units("Needed", note, "step", size, multiple, (whole,))
    held = Shares("A GPU has", f"{size} {measure}", (Share(0, size, zeros, range(1)),))
    return SplitExplanation(headline, detail, measure, (needed, held))


def _whole_experts(split: Split) -> SplitExplanation:
    experts = split.weight.experts
    shares = tuple(Share(s.experts.start, len(s.experts), 0, range(s.rank, s.rank + 1)) for s in split.shards)
    each = listed(sorted({share.size for share in shares}), "or")
    return SplitExplanation(
        f"{experts} experts ÷ {split.ep_size} GPUs = {each} whole experts each: no matrix is cut",
        "Expert parallelism (EP) deals whole experts out to the GPUs instead of slicing every one.",
        "experts",
        (
            Units("Checkpoint", f"{experts} experts", "expert", experts, 1),
            Shares(f"Dealt to {split.ep_size} GPUs", f"{each} each", shares),
        ),
        tuple(share.start for share in shares[1:]),
    )
