"""One axis of a real weight as a strip: what each rank holds, with the blocks, the faults and the padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from shardscope.core.findings import Status
from shardscope.core.html import Html
from shardscope.figures.matrix.lanes import amount
from shardscope.figures.teaching.shapes import HATCH, box, line, svg, text
from shardscope.figures.theme import Palette, palette
from shardscope.model.weights import Parallel
from shardscope.sharding.geometry import Span, Split

_WIDTH, _BAR, _HEIGHT, _GAP = 680, 18, 36, 5


@dataclass(frozen=True, slots=True)
class Strip:
    pieces: tuple[tuple[Span, str], ...]
    """Each span comes with the words under it."""
    block: int
    """The grid's lines lie this far apart. With 0, there is no grid."""
    faulty: tuple[int, ...] = ()
    """These are indices of blocks."""

    @property
    def length(self) -> int:
        return sum(span.allocated for span, _ in self.pieces)


def strip_of(split: Split, group: int | None = None) -> Strip:
    """Return the axis that TP would slice. A `group` gives it the activations' grid, or with 0 no grid."""
    by_columns = split.weight.parallel is Parallel.ROW
    unit = "columns" if by_columns else "rows"
    spans = [shard.columns if by_columns else shard.rows[0] for shard in split.shards[: split.tp_size]]
    if split.axis is None:
        held = f"every GPU: {len(split.shard(0).experts)} whole experts of {amount(spans[0])} {unit}"
        pieces: tuple[tuple[Span, str], ...] = ((spans[0], held),)
    else:
        pieces = tuple((span, f"GPU {rank}: {amount(span)}") for rank, span in enumerate(spans))
    if group is not None:
        end = spans[-1].stop
        return Strip(pieces, group, (end // group,) if group and end % group else ())
    return Strip(pieces, split.block[by_columns] if split.block else 0, split.cut_blocks(loaded=True))


def strips_svg(strips: Sequence[Strip], *, dark: bool) -> list[Html]:
    """Draw one picture for each strip, all at the same scale."""
    unit = min(((_WIDTH - 2 - _GAP * (len(one.pieces) - 1)) / one.length for one in strips), default=1)
    return [_draw(strip, unit, palette(dark)) for strip in strips]


def _draw(strip: Strip, unit: float, colours: Palette) -> Html:
    shapes, left = [], 1.0
    for rank, (span, label) in enumerate(strip.pieces):
        lines = range(span.start + -span.start % strip.block, span.stop, strip.block) if strip.block else ()
        for start, stop in pairwise(sorted({span.start, *lines, span.stop})):
            x, width = left + (start - span.start) * unit, (stop - start) * unit
            faulty = strip.block and start // strip.block in strip.faulty
            shapes.append(
                box(x, 1, width, _BAR, colours.status[Status.REFUSED] if faulty else colours.tint(rank))
            )
            shapes.append(line(x, 1, 0, _BAR, colours.muted, stroke_width=0.7))
            if faulty:
                shapes.append(text(x + width / 2, 1 + _BAR / 2, "✕", fill=colours.surface, font_size=10))
        if span.padding:
            shapes.append(box(left + span.size * unit, 1, span.padding * unit, _BAR, HATCH))
        width = span.allocated * unit
        shapes.append(box(left, 1, width, _BAR, stroke=colours.muted))
        alone = len(strip.pieces) == 1
        x, anchor = (left, "start") if alone else (left + width / 2, "middle")
        shapes.append(text(x, _BAR + 11, label, fill=colours.muted, font_size=10, text_anchor=anchor))
        left += width + _GAP
    return svg(_WIDTH, _HEIGHT, "; ".join(label for _, label in strip.pieces), shapes, colours)
