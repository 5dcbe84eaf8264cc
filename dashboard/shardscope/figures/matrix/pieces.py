"""Paints one rectangle of a weight: its GPU's tint or its values, its blocks, its cut blocks and its zeros."""

from dataclasses import dataclass

from shardscope.core.formats import WHOLE, Block
from shardscope.core.numbers import round_up
from shardscope.figures.matrix.heat import Heat
from shardscope.figures.matrix.lanes import gpus
from shardscope.figures.matrix.slices import cuts_count
from shardscope.figures.scene import Area, Image, Pen, Scene, Tip
from shardscope.figures.sight import Sight
from shardscope.sharding.geometry import Shard, Span, Split
from shardscope.sharding.scales import cut_of

FINEST_GRID = 3
"""With fewer pixels between grid lines, they would only darken the picture."""


@dataclass(frozen=True)
class Painter:
    """A click on what it paints chooses a cell: the tip's target is the index of the part."""

    scene: Scene
    sight: Sight
    alarm: str
    heat: Heat | None = None

    def piece(
        self, area: Area, part: int, rows: Span, columns: Span, block: Block | None, fill: str, owner: str
    ) -> None:
        scene, name = self.scene, self.sight.weight.parts[part].name
        scene.box(area, fill, role="piece")
        if self.heat:
            scene.images.append(Image(area, self.heat.crop(part, rows, columns)))
        extent = f"{span_of('row', rows.start, rows.stop)}, {span_of('column', columns.start, columns.stop)}"
        scene.tips.append(
            Tip(area, name, f"{owner}: {extent}" if owner else "", _grid(rows, columns, block), part)
        )
        tall, wide = block or (WHOLE, WHOLE)
        # Light lines make tiles of large cells, but wash small ones out.
        large = area.width * wide / columns.size >= 4.5
        pen = (
            Pen(scene.colours.surface, alpha=0.35 if self.heat else 0.7)
            if large
            else Pen(scene.colours.ink, alpha=0.17)
        )
        for y in _grid_lines(rows, tall, area.height):
            scene.line(area.left, area.top + y, area.right, area.top + y, pen)
        for x in _grid_lines(columns, wide, area.width):
            scene.line(area.left + x, area.top, area.left + x, area.bottom, pen)

    def held(
        self, area: Area, split: Split, part: int, ranks: range, rows: Span, columns: Span, *, loaded: bool
    ) -> None:
        """Paint what `ranks` hold of a part: as the checkpoint stores it, or as it is `loaded`."""
        scene, name = self.scene, self.sight.weight.parts[part].name
        block = split.block if loaded else self.sight.block
        owner = f"On {gpus(ranks)}"
        if split.ep_size > 1:
            owner += f", for {experts_of(split.shard(ranks[0]))}"
        if rows.padding or columns.padding:
            scene.padding(area, "padding")
            filled = rows.size / rows.allocated
            if rows.padding:
                scene.hatch(area.band(filled, 1, True))
            if columns.padding:
                scene.hatch(area.band(0, filled, True).band(columns.size / columns.allocated, 1, False))
            sizes = (("rows", rows), ("columns", columns))
            zeros = " and ".join(f"{span.padding} {noun}" for noun, span in sizes if span.padding)
            scene.tips.append(Tip(area, f"{name}: padding", f"{zeros} of zeros\n{owner}"))
        if not (rows.size and columns.size):
            return
        area = area.band(0, rows.size / rows.allocated, True).band(0, columns.size / columns.allocated, False)
        self.piece(area, part, rows, columns, block, scene.colours.tint(ranks[0]), owner)

        by_rows = split.axis == "rows"
        cut, span = cut_of(split, part), rows if by_rows else columns
        side = block[not by_rows] if block and cuts_count(self.sight.placed) else WHOLE
        touched = {span.start // side, (span.stop - 1) // side} if side else set()
        for index in sorted(touched.intersection(split.cut_blocks(part, loaded=loaded))):
            start, stop = max(span.start, index * side), min(span.stop, (index + 1) * side)
            band = area.band((start - span.start) / span.size, (stop - span.start) / span.size, by_rows)
            band = _thickened(band, area)
            scene.box(band, self.alarm, role="cut")
            if self.heat:
                scene.frame(band, Pen(self.alarm, 1.5))
            last = min((index + 1) * side, cut.total) - 1
            first = ranks[0] - ranks[0] % split.tp_size  # The first of the group that has these experts.
            owners = range(
                *(first + at * cut.copies for at in (index * side // cut.step, last // cut.step + 1))
            )
            fragment = Span(start, stop, stop - start)
            grid = _grid(fragment if by_rows else rows, columns if by_rows else fragment, block)
            scene.tips.append(Tip(band, f"{name}: a cut block", f"Shared by {gpus(owners)}", grid, part))


def whole(span: range) -> Span:
    return Span(span.start, span.stop, len(span))


def experts_of(shard: Shard) -> str:
    return span_of("expert", shard.experts.start, shard.experts.stop) if shard.experts else "no experts"


def span_of(noun: str, start: int, stop: int) -> str:
    return f"{noun} {start}" if stop - start == 1 else f"{noun}s {start}–{stop - 1}"


def _thickened(band: Area, within: Area) -> Area:
    """Grow a sliver until it can be seen."""
    wider = max(0, min(FINEST_GRID, within.width / 6) - band.width)
    taller = max(0, min(FINEST_GRID, within.height / 6) - band.height)
    left, top, right, bottom = band.inset(-wider, -taller, -wider, -taller)
    return Area(
        max(left, within.left), max(top, within.top), min(right, within.right), min(bottom, within.bottom)
    )


def _grid_lines(span: Span, side: int, pixels: float) -> list[float]:
    if pixels * side / span.size < FINEST_GRID:
        return []
    return [
        (at - span.start) / span.size * pixels
        for at in range(round_up(span.start + 1, side), span.stop, side)
    ]


def _grid(rows: Span, columns: Span, block: Block | None) -> tuple[int, ...]:
    return rows.start, rows.stop, columns.start, columns.stop, *(block or ())
