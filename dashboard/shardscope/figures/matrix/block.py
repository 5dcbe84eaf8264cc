"""The block level: two neighbouring blocks' values, the edges through them, and the scale that each side gets."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from shardscope.core.findings import Status
from shardscope.core.numbers import listed
from shardscope.figures.matrix.axes import draw_ticks, tick_room
from shardscope.figures.matrix.heading import draw_heading, figure
from shardscope.figures.matrix.heat import Heat, draw_key
from shardscope.figures.matrix.lanes import gpus
from shardscope.figures.matrix.pieces import span_of, whole
from shardscope.figures.matrix.slices import about_scales
from shardscope.figures.place import Cell
from shardscope.figures.scene import Area, Axes, Image, Pen, Scene, Tip
from shardscope.figures.sight import Sight
from shardscope.sharding.geometry import Split
from shardscope.sharding.scales import cut_of, scale_source


class Stretch(NamedTuple):
    """A stretch is a part of a lane, from `start` to `stop` along the two blocks."""

    start: int
    stop: int
    fill: str
    lines: tuple[str, ...]
    role: str
    ink: str | None = None


def draw_block(scene: Scene, area: Area, sight: Sight, heat: Heat | None) -> None:
    blocks, by_rows = _Blocks(scene, sight, heat), sight.along_rows
    rows, columns = sight.pair
    lanes = blocks.lanes()
    top = draw_heading(scene, area, blocks.headline(), blocks.detail())
    if by_rows:
        body = area._replace(top=top + 32).inset(left=tick_room(rows.stop), bottom=40)
        plot, *places = body.columns([2.6, *(0.55 if title == "Held by" else 1 for title in lanes)], gap=8)
    else:
        body = area._replace(top=top + 16).inset(left=92, bottom=22)
        plot = body.inset(bottom=24 + min(54, body.height / 8) * len(lanes))
        places = body._replace(top=plot.bottom + 24).rows([1] * len(lanes), gap=6) if lanes else []
    scene.axes = axes = Axes(
        plot, Area(columns.start, rows.start, columns.stop, rows.stop), ("column", "row")
    )
    _draw_values(scene, axes, sight, heat)
    for (title, stretches), place in zip(lanes.items(), places, strict=True):
        if by_rows:
            scene.write(
                place.centre[0], place.top - 12, title, room=place.width + 6, bold=True, align="center"
            )
        else:
            scene.write(area.left, place.centre[1], title, room=88, bold=True)
        for stretch in stretches:
            part = blocks.span, stretch.start, stretch.stop, by_rows
            _draw_stretch(scene, place.section(*part).inset(1, 1, 1, 1), stretch)
            if stretch.role == "wrong scale":
                scene.frame(plot.section(*part), Pen(stretch.fill, 1.5))
    for at in blocks.grid[1:-1]:
        _draw_across(scene, axes, at, by_rows, Pen(scene.colours.ink, dashed=True))
    for at in blocks.edges:
        _draw_across(scene, axes, at, by_rows, Pen(scene.colours.ink, 4))
    if heat:
        draw_key(scene, area._replace(top=area.bottom - 18), heat)


def _draw_values(scene: Scene, axes: Axes, sight: Sight, heat: Heat | None) -> None:
    (rows, columns), (part, row, column), plot = sight.pair, sight.cell, axes.area
    scene.box(plot, scene.colours.neutral, role="values")
    if heat:
        scene.images.append(Image(plot, heat.crop(part, whole(rows), whole(columns))))
    grid = (rows.start, rows.stop, columns.start, columns.stop, *(sight.block or ()))
    scene.tips.append(Tip(plot, sight.weight.parts[part].name, "Click for this value.", grid, part))
    for of_rows, shown in ((True, rows), (False, columns)):
        draw_ticks(scene, plot, shown, max(1, 2 ** (len(shown).bit_length() - 4)), of_rows=of_rows)
    scene.frame(plot, Pen(scene.colours.muted))
    if not sight.along_rows and sight.block and sight.block[0] == 1:
        # Every row has scales of its own, and the lanes are about this one.
        scene.frame(axes.over(Area(columns.start, row, columns.stop, row + 1)), Pen(scene.colours.accent))
    cell = axes.over(Area(column, row, column + 1, row + 1))
    grown = max(0, 4 - cell.height / 2)
    scene.frame(cell.inset(-grown, -grown, -grown, -grown), Pen(scene.colours.accent, 2))


def _draw_across(scene: Scene, axes: Axes, at: int, by_rows: bool, pen: Pen) -> None:
    left, top, right, bottom = axes.area
    if by_rows:
        scene.line(left, axes.y(at), right + 6, axes.y(at), pen)
    else:
        scene.line(axes.x(at), top - 6, axes.x(at), bottom, pen)


def _draw_stretch(scene: Scene, area: Area, stretch: Stretch) -> None:
    area = area._replace(right=max(area.left, area.right), bottom=max(area.top, area.bottom))
    scene.box(area, stretch.fill, role=stretch.role)
    lines = stretch.lines[: int(area.height // 15)]
    for index, line in enumerate(lines):
        y = area.centre[1] + 15 * (index - (len(lines) - 1) / 2)
        scene.write(
            area.centre[0], y, [line], room=area.width - 2, colour=stretch.ink, bold=not index, align="center"
        )
    scene.tips.append(Tip(area, stretch.lines[0], "\n".join(stretch.lines[1:])))


class _Blocks:
    """This holds what is known of the two blocks, along the axis on which they lie."""

    def __init__(self, scene: Scene, sight: Sight, heat: Heat | None) -> None:
        self.scene, self.sight, self.tile = scene, sight, heat.tile if heat else None
        along, split = int(not sight.along_rows), sight.placed.split
        self.noun, self.span = ("row", "column")[along], sight.pair[along]
        self.side = (sight.block or (0, 0))[along]
        self.side *= self.side > 1
        self.unit = "group" if sight.block and sight.block[0] == 1 else "block"
        self.grid = self._multiples(self.side)
        sliced = split and split.axis == f"{self.noun}s"
        self.edges = self._multiples(cut_of(split, sight.cell.part).step)[1:-1] if split and sliced else []
        self.naive = sight.naive if sliced else None
        self.cuts = [at for at in self.edges if self.naive and at % self.side]

    def _multiples(self, step: int) -> list[int]:
        """Return the span's ends, with the multiples of `step` between them."""
        start, stop = self.span.start, self.span.stop
        return [start, *(range(start - start % step + step, stop, step) if step else ()), stop]

    def _cell(self, position: int) -> Cell:
        return self.sight.cell._replace(**{self.noun: position})

    def _scale(self, position: int) -> float | None:
        _, row, column = self._cell(position)
        return float(self.tile.scales[self.tile.index(row, column)]) if self.tile else None

    def _scale_words(self, position: int) -> tuple[str, ...]:
        name, scale = self.sight.scale_name(self._cell(position)), self._scale(position)
        return (name,) if scale is None else (name, figure(scale))

    def _block_words(self, position: int) -> tuple[str, ...]:
        name = [f"{self.unit} {position // self.side}"] if self.side else []
        scale = self._scale_words(position)
        return (*name, *scale) if self.sight.along_rows else (*name, " = ".join(scale))

    def _given(self, split: Split) -> Iterator[tuple[int, int, int]]:
        """Yield each stretch that lies in one block and one GPU's own block, and where its scale comes from."""
        part, previous = self.sight.cell.part, None
        starts = []
        for at in self.span:
            source = scale_source(split, part, at)
            if (key := (source, at // self.side, at // cut_of(split, part).step)) != previous:
                starts.append(at)
                previous = key
        for start, stop in pairwise([*starts, self.span.stop]):
            yield start, stop, scale_source(split, part, start)

    def _wrong(self) -> list[tuple[int, int, int]]:
        given = self._given(self.naive) if self.naive else ()
        return [each for each in given if each[2] // self.side != each[0] // self.side]

    def _given_lane(self, split: Split) -> list[Stretch]:
        colours, lane = self.scene.colours, []
        for start, stop, source in self._given(split):
            name, *value = self._scale_words(source)
            if source // self.side == start // self.side:
                fill = colours.wash(colours.status[Status.ALIGNED], 0.16)
                lane.append(Stretch(start, stop, fill, (f"✓ {name}", *value), "right scale"))
                continue
            used, own = self._scale(source), self._scale(start)
            factor = [f"weights × {figure(used / own)}"] if used is not None and own else []
            lines = (f"✕ {name}", *factor, f"{self.unit} {source // self.side}'s, not its own")
            lane.append(
                Stretch(start, stop, colours.status[Status.REFUSED], lines, "wrong scale", colours.surface)
            )
        return lane

    def lanes(self) -> dict[str, list[Stretch]]:
        colours, split, lanes = self.scene.colours, self.sight.placed.split, {}
        if self.sight.block:
            lanes["Stored with"] = [
                Stretch(start, stop, colours.neutral, self._block_words(start), "block")
                for start, stop in pairwise(self.grid)
            ]
        if split:
            lanes["Held by"] = []
            for start, stop in pairwise([self.span.start, *self.edges, self.span.stop]):
                ranks = self._holders(split, start)
                lanes["Held by"].append(
                    Stretch(start, stop, colours.tint(ranks[0]), (gpus(ranks),), "holder")
                )
        if self.naive:
            lanes["Split naively"] = self._given_lane(self.naive)
            if split and split.refined:
                lanes["Refined"] = self._given_lane(split)
        return lanes

    def _holders(self, split: Split, position: int) -> range:
        cell = self._cell(position)
        first = self.sight.rank_of(split, cell)
        return range(first, first + (cut_of(split, cell.part).copies if split.axis else split.tp_size))

    def headline(self) -> str:
        sight, split = self.sight, self.sight.placed.split
        position = sight.cell.row if sight.along_rows else sight.cell.column
        if (wrong := self._wrong()) and split:
            start, stop, source = next((each for each in wrong if each[0] <= position < each[1]), wrong[0])
            where = span_of(self.noun, start, stop)
            who = gpus(self._holders(split, start))
            return f"Split naively, {who} would give {where} the scale of {self.unit} {source // self.side}"
        if self.cuts:
            return f"{self.unit.capitalize()} {self.cuts[0] // self.side} is cut at {self.noun} {listed(self.cuts)}"
        noun, number = (self.unit, position // self.side) if self.side else (self.noun, position)
        what = f"{noun.capitalize()} {number}"
        if split is None:
            return f"{what} is on no GPU, since no split exists"
        if self.side and any(
            at % self.side and at // self.side == position // self.side for at in self.edges
        ):
            return f"{what} lies on more than one GPU, and each gets its scale"
        with_scale = ", with its scale" if sight.block else ""
        return f"{what} lies whole on {gpus(self._holders(split, position))}{with_scale}"

    def detail(self) -> str:
        sight, name = self.sight, self.sight.weight.name
        if len(sight.weight.parts) > 1:
            name += f" ({sight.weight.parts[sight.cell.part].name})"
        if not self._wrong():
            return f"{name}, rows down and columns across. {about_scales(sight.weight.format)}"
        cut = (
            f"An edge between GPUs cuts {self.unit} {self.cuts[0] // self.side} of {name}. "
            if self.cuts
            else ""
        )
        return (
            f"{cut}A GPU counts its {self.unit}s from its own first {self.noun}, so after a cut they are out of step "
            "with the stored ones. An engine has to refuse this, or mend it."
        )
