"""A weight as the checkpoint stores it, in its true rows and columns, under the edges between its GPUs."""

from math import ceil

from shardscope.core.findings import Need
from shardscope.figures.matrix.axes import ROW_LABEL, draw_ticks, spread, tick_room
from shardscope.figures.matrix.explanation import drawn_finding
from shardscope.figures.matrix.lanes import gpus
from shardscope.figures.matrix.pieces import Painter, whole
from shardscope.figures.place import Cell
from shardscope.figures.scene import Area, Axes, Pen, Scene, Tip, text_width
from shardscope.figures.sight import Sight
from shardscope.model.weights import Parallel
from shardscope.sharding.geometry import Split
from shardscope.sharding.scales import cut_of

MOST_SLICES = 128
MOST_UNITS = 256
KEY = 7
"""This is the thickness of the bar that carries a GPU's tint beside its name."""


def draw_stored(painter: Painter, area: Area, margin: float = 0) -> None:
    """Columns that are sliced begin `margin` in, so that they lie under the same columns of the ruler."""
    scene, sight = painter.scene, painter.sight
    weight, split, (rows, columns) = sight.weight, sight.placed.split, sight.window
    parts, uneven = sight.rows_in_view(), _uneven(sight)
    if uneven and sight.magnify == 1 and not painter.heat:
        if not sight.all_parts:
            # Only the first part at fault is drawn, so that its heads are large.
            first = uneven[0][0]
            parts, rows = {first: parts[first]}, range(sight.offset(first), sight.offset(first + 1))
    else:
        uneven = None
    by_rows = weight.parallel is Parallel.COLUMN and bool(uneven or (split and split.axis))
    names = max(text_width(weight.parts[index].name, 12, True) for index in parts) if weight.parts[1:] else 0
    ranks = split.tp_size * split.ep_size if split else sight.plan.layout.tp
    copied = bool(split and any(cut.copies > 1 for cut in split.rows))
    after = KEY + 10 + text_width(f"GPUs {ranks} and {ranks}" if copied else f"GPU {ranks}", 11, True)
    plot = area.inset(
        names + 6 * bool(names) + tick_room(weight.rows), 6 if by_rows else 28, after * by_rows, 20
    )
    if weight.parallel is Parallel.ROW:
        plot = plot._replace(left=max(plot.left, area.left + margin))
    data = Area(columns.start, rows.start, columns.stop, rows.stop)
    scene.axes = axes = Axes(plot, data, ("column", "row"))

    strips = {
        index: axes.over(
            data._replace(top=sight.offset(index) + own.start, bottom=sight.offset(index) + own.stop)
        )
        for index, own in parts.items()
    }
    for index, strip in strips.items():
        step = sight.patch[0]
        if uneven:
            step = (
                _draw_uneven(painter, strip, index, uneven, labelled=index == min(parts) or by_rows) or step
            )
        elif split and split.axis and split.tp_size <= MOST_SLICES:
            _draw_slices(painter, strip, split, index, parts[index], labelled=index == min(parts) or by_rows)
            step = split.rows[index].step if by_rows and sight.magnify == 1 else step
        else:
            _draw_whole(painter, strip, index, parts[index], labelled=index == min(parts))
        draw_ticks(scene, strip, parts[index], step, of_rows=True, last=index == max(parts))
        scene.frame(strip, Pen(scene.colours.ink if len(parts) > 1 else scene.colours.muted))
    if names:
        for index, y in zip(parts, spread([s.centre[1] for s in strips.values()], plot.bottom), strict=True):
            scene.write(area.left, y, weight.parts[index].name, bold=True)
    sliced = split and split.axis == "columns" and sight.magnify == 1
    draw_ticks(
        scene, plot, columns, split.columns.step if split and sliced else sight.patch[1], of_rows=False
    )
    if sight.place.at and sight.cell.part in parts:
        _mark_cell(scene, sight, axes)


def _draw_whole(painter: Painter, strip: Area, part: int, rows: range, *, labelled: bool) -> None:
    scene, sight, split = painter.scene, painter.sight, painter.sight.placed.split
    columns = whole(sight.window[1])
    if split is None or split.axis:
        painter.piece(strip, part, whole(rows), columns, sight.block, scene.colours.neutral, "")
        words = "" if split else "No split exists, so no GPU holds any of it"
    else:
        first = sight.rank_of(split, sight.cell)
        ranks = range(first, first + split.tp_size)
        painter.held(strip, split, part, ranks, whole(rows), columns, loaded=False)
        words = (
            f"{f'Expert {sight.expert} lies' if sight.weight.experts else 'It lies'} whole on {gpus(ranks)}"
        )
    if labelled:
        scene.write(
            strip.centre[0], strip.top - 14, [words], room=strip.width, size=11, bold=True, align="center"
        )


def _draw_slices(
    painter: Painter, strip: Area, split: Split, part: int, rows: range, *, labelled: bool
) -> None:
    scene, sight, by_rows = painter.scene, painter.sight, split.axis == "rows"
    cut, columns = cut_of(split, part), sight.window[1]
    shown, group = rows if by_rows else columns, sight.rank_of(split, Cell(part, 0, 0))
    labels = []
    for piece in range(shown.start // cut.step, (shown.stop - 1) // cut.step + 1):
        span = range(max(shown.start, piece * cut.step), min(shown.stop, (piece + 1) * cut.step))
        area = strip.section(shown, span.start, span.stop, by_rows)
        ranks = range(group + piece * cut.copies, group + (piece + 1) * cut.copies)
        spans = (span, columns) if by_rows else (rows, span)
        painter.held(area, split, part, ranks, whole(spans[0]), whole(spans[1]), loaded=False)
        labels.append((area, ranks))
        if span.start > shown.start:
            _draw_edge(
                scene, area, by_rows, (strip.height if by_rows else strip.width) * cut.step / len(shown)
            )
    if labelled:
        _name_gpus(scene, labels, by_rows)


def _draw_edge(scene: Scene, area: Area, by_rows: bool, apart: float) -> None:
    if apart >= 5:
        ends = area._replace(bottom=area.top) if by_rows else area._replace(right=area.left)
        scene.line(*ends, Pen(scene.colours.ink, 2 if apart > 12 else 1))


def _name_gpus(scene: Scene, shares: list[tuple[Area, range]], by_rows: bool) -> None:
    """Where shares are thin, only every few get a name."""
    thickness = max(area.height if by_rows else area.width for area, _ in shares)
    every = ceil((ROW_LABEL - 3 if by_rows else 24) / thickness)
    for index, (area, ranks) in enumerate(shares):
        if by_rows:
            key = Area(area.right + 3, area.top + 1, area.right + 3 + KEY, max(area.top + 1, area.bottom))
        else:
            key = Area(area.left + 1, area.top - 3 - KEY, max(area.left + 1, area.right), area.top - 3)
        scene.box(key, scene.colours.tint(ranks[0]), role="key")
        if index % every != every // 2:
            continue
        if by_rows and shares[0][0].top + 6 <= key.centre[1] <= shares[-1][0].bottom - 6:
            scene.write(key.right + 5, key.centre[1], gpus(ranks), size=11, bold=True)
        elif not by_rows:
            wordings, room = [gpus(ranks), str(ranks[0])], area.width * every - 2
            scene.write(key.centre[0], key.top - 9, wordings, room=room, size=11, bold=True, align="center")


def _uneven(sight: Sight) -> tuple[list[int], int, str, int] | None:
    """Return the parts that do not divide, their number of units, the unit, and the number of GPUs."""
    finding, weight = drawn_finding(sight.placed), sight.weight
    if sight.placed.split or not (finding and finding.needs is Need.EQUAL_SHARES and finding.multiple):
        return None
    stated = finding.size, finding.unit
    if weight.parallel is Parallel.ROW:
        parts = [0] * (stated in ((weight.column_heads, "heads"), (weight.columns, "columns")))
    else:
        parts = [
            n
            for n, part in enumerate(weight.parts)
            if stated in ((part.heads, part.unit), (part.rows, "rows"))
        ]
    if not (parts and finding.size) or finding.multiple > MOST_SLICES:
        return None
    return parts, finding.size, finding.unit, finding.multiple


def _draw_uneven(
    painter: Painter, strip: Area, part: int, uneven: tuple[list[int], int, str, int], *, labelled: bool
) -> int:
    """Draw the heads under the edges that equal shares would have, and return the rows of a head."""
    scene, weight, colours = painter.scene, painter.sight.weight, painter.scene.colours
    (guilty, units, unit, ranks), by_rows = uneven, weight.parallel is not Parallel.ROW
    rows = weight.parts[part].rows
    painter.piece(strip, part, whole(range(rows)), whole(range(weight.columns)), None, colours.neutral, "")
    if part not in guilty:
        return 0
    shares = [
        (strip.band(rank / ranks, (rank + 1) / ranks, by_rows), range(rank, rank + 1))
        for rank in range(ranks)
    ]
    for area, rank in shares:
        scene.box(area, colours.tint(rank[0]))
        if rank[0]:
            _draw_edge(scene, area, by_rows, area.height if by_rows else area.width)
    cut = {units * rank // ranks for rank in range(ranks) if units * rank % ranks}
    noun = unit.removesuffix("s")
    for index in range(units) if units <= MOST_UNITS else sorted(cut):
        area = strip.band(index / units, (index + 1) / units, by_rows)
        scene.frame(area, Pen(colours.surface, alpha=0.8))
        if index in cut:
            scene.box(area, painter.alarm, role="cut head")
            scene.tips.append(Tip(area, f"{noun} {index}", "An equal split would run through it."))
        # An edge runs through a cut head, so its name stands in the larger piece.
        free = max((_overlap(area, share) for share, _ in shares), key=lambda each: each.width * each.height)
        if free.height >= ROW_LABEL - 3:
            wordings = [f"{noun} {index}{' would be cut' * (index in cut)}", str(index)]
            ink = colours.surface if index in cut else colours.ink
            scene.write(*free.centre, wordings, room=free.width - 3, size=11, colour=ink, align="center")
    if labelled:
        _name_gpus(scene, shares, by_rows)
    return rows // units if by_rows else 0


def _overlap(one: Area, other: Area) -> Area:
    left, top = max(one.left, other.left), max(one.top, other.top)
    return Area(left, top, max(left, min(one.right, other.right)), max(top, min(one.bottom, other.bottom)))


def _mark_cell(scene: Scene, sight: Sight, axes: Axes) -> None:
    (part, row, column), (tall, wide) = sight.cell, sight.patch
    top, left = sight.offset(part) + row // tall * tall, column // wide * wide
    area = _overlap(axes.over(Area(left, top, left + wide, top + tall)), axes.area)
    scene.frame(area.inset(-2, -2, -2, -2), Pen(scene.colours.accent, 3))
