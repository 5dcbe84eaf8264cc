"""What is in sight at a Place of a plan, and where each step of zoom or of the arrow keys leads from there."""

from dataclasses import dataclass, replace
from functools import cached_property

from shardscope.core.errors import ShardscopeError
from shardscope.core.formats import Block
from shardscope.core.numbers import ceil_div, listed
from shardscope.engines.placement import Placement
from shardscope.figures.matrix.explanation import drawn_finding
from shardscope.figures.matrix.slices import cuts_count, stored_block
from shardscope.figures.place import Cell, Place, View, Zoom
from shardscope.model.weights import Parallel, Weight
from shardscope.planning.plan import Plan
from shardscope.sharding.geometry import Split
from shardscope.sharding.scales import cut_of, scale_source

MAGNIFICATION = 4
MOST_BLOCKS_ACROSS = 64
MOST_VALUES = 2**24
"""Values are coloured only where no more than this many are in view."""
PATCH = 16
"""The block level shows this many rows or columns along an axis that has no blocks."""
_ARROWS = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}


def chosen_weight(plan: Plan, weight: str | None) -> Placement | None:
    """Return the weight that is named, or else the one that the verdict is about."""
    if weight and weight not in plan.weights:
        raise ShardscopeError(f"{plan.model.name} has no weight {weight!r}. It has {listed(plan.weights)}.")
    weight = weight or (plan.findings[0].weight if plan.findings and not plan.start_finding else None)
    placed = plan.weights[weight] if weight else plan.worst_weight
    if weight or placed is None or placed.findings or placed.weight.parallel is Parallel.ROW:
        return placed
    # Groups run along rows, so slicing between rows says nothing about them. The down projection's columns do.
    format = placed.weight.format
    return (format.block == (1, format.group) and plan.partner(placed.weight.name)) or placed


def sight_of(plan: Plan, weight: str | None, place: Place) -> "Sight | None":
    """Return None for a model of which no weight can be drawn."""
    placed = chosen_weight(plan, weight)
    return Sight(plan, placed, place) if placed else None


@dataclass(frozen=True)
class Sight:
    """A place may come from another weight or from a link, so each of its numbers is held within this weight."""

    plan: Plan
    placed: Placement
    place: Place
    all_parts: bool = False
    """Parts that are cut alike are drawn too, and not just the one that holds `cell`."""

    @property
    def weight(self) -> Weight:
        return self.placed.weight

    @property
    def zoom(self) -> Zoom:
        """By default, it is the level that shows the cause."""
        return self.place.zoom or (Zoom.MEMORY if self.plan.memory_is_the_cause else Zoom.MATRIX)

    @property
    def view(self) -> View:
        """By default, it is the shards where they show more: zeros, dealt experts, or a fault that is no cut."""
        split = self.placed.split
        if split is None:
            return View.CHECKPOINT
        misfit = drawn_finding(self.placed) and not (self.placed.status.loads or self.naive)
        return self.place.view or (
            View.SHARDS if split.padded or split.ep_size > 1 or misfit else View.CHECKPOINT
        )

    @property
    def layer(self) -> int:
        wanted = self.place.layer or 0
        return min(self.weight.layers, key=lambda layer: abs(layer - wanted), default=0)

    @property
    def expert(self) -> int:
        return min(self.place.expert, max(0, self.weight.experts - 1))

    @property
    def block(self) -> Block | None:
        return stored_block(self.weight.format)

    @property
    def patch(self) -> Block:
        """These are the rows and columns of one block, as the block level draws it."""
        tall, wide = self.block or (0, 0)
        return tall if tall > 1 else PATCH, wide if wide > 1 else PATCH

    @property
    def naive(self) -> Split | None:
        """This is the split with the checkpoint's own grid, if its edges cut blocks in a way that matters."""
        split = self.placed.split
        if split and cuts_count(self.placed) and any(map(split.cut_blocks, range(len(split.rows)))):
            return replace(split, block=self.block)
        return None

    @property
    def along_rows(self) -> bool:
        """If so, the block level lays its two blocks one under the other."""
        tall, wide = self.block or (0, 0)
        return self.weight.parallel is Parallel.COLUMN and (tall > 1 or wide < 2)

    @cached_property
    def cell(self) -> Cell:
        """By default, it is the first value that a naive split would get wrong, or that a second GPU holds."""
        if at := self.place.at:
            part = min(at.part, len(self.weight.parts) - 1)
            rows = self.weight.parts[part].rows
            return Cell(part, min(at.row, rows - 1), min(at.column, self.weight.columns - 1))
        split = self.naive or self.placed.split
        if not (split and split.axis):
            return Cell(0, 0, 0)
        part = next((part for part in range(len(split.rows)) if split.cut_blocks(part)), 0)
        cut, side = cut_of(split, part), self.patch[split.axis == "columns"]
        position = cut.step % cut.total
        if self.naive:
            firsts = (ceil_div(edge, side) * side for edge in range(cut.step, cut.total, cut.step))
            wrong = (at for at in firsts if at < cut.total and scale_source(split, part, at) < at)
            position = next(wrong, position)
        return Cell(part, position, 0) if split.axis == "rows" else Cell(part, 0, position)

    def scale_name(self, cell: Cell) -> str:
        tall, wide = self.block or (0, 0)
        return f"scale [{tall and cell.row // tall}, {wide and cell.column // wide}]"

    def offset(self, part: int) -> int:
        """Return the row of the whole weight at which a part begins."""
        return sum(each.rows for each in self.weight.parts[:part])

    @property
    def extent(self) -> range:
        """The matrix level shows these of the whole weight's rows before it is magnified."""
        parts, split = self.weight.parts, self.placed.split
        alike = len({part.rows for part in parts}) == 1 and split and len(set(split.rows)) == 1
        if self.all_parts or not alike or self.view is View.SHARDS:
            return range(self.weight.rows)
        return range(self.offset(self.cell.part), self.offset(self.cell.part + 1))

    @property
    def most_magnified(self) -> int:
        (tall, wide), weight, magnify = self.block or (0, 0), self.weight, 1
        rows = len(self.extent)
        blocks = max(0 if tall == 1 and wide else rows / self.patch[0], weight.columns / self.patch[1])
        while blocks / magnify > MOST_BLOCKS_ACROSS or rows * weight.columns / magnify**2 > MOST_VALUES:
            magnify *= MAGNIFICATION
        return magnify

    @property
    def magnify(self) -> int:
        return min(self.place.magnify, self.most_magnified) if self.view is View.CHECKPOINT else 1

    @cached_property
    def window(self) -> tuple[range, range]:
        """These rows and columns of the whole weight are in view. `cell` keeps its place on screen as they narrow."""

        def around(position: int, whole: range, side: int) -> range:
            size = min(len(whole), max(4 * side, len(whole) // self.magnify))
            start = round((position - whole.start) / len(whole) * (len(whole) - size))
            return whole[start : start + size]

        (part, row, column), (tall, wide) = self.cell, self.patch
        rows = around(self.offset(part) + row, self.extent, tall)
        return rows, around(column, range(self.weight.columns), wide)

    def rows_in_view(self) -> dict[int, range]:
        """Return each part that the window shows, with its own rows there."""
        rows, found = self.window[0], {}
        for index, part in enumerate(self.weight.parts):
            offset = self.offset(index)
            if own := range(max(0, rows.start - offset), min(part.rows, rows.stop - offset)):
                found[index] = own
        return found

    @cached_property
    def pair(self) -> tuple[range, range]:
        """The block level shows these rows and columns: the block of `cell`, and the neighbour that it affects."""
        (part, *position), along = self.cell, int(not self.along_rows)
        totals = self.weight.parts[part].rows, self.weight.columns
        starts = [at // side * side for at, side in zip(position, self.patch, strict=True)]
        sizes, first, side = list(self.patch), starts[along], self.patch[along]
        split = self.naive
        if split and first // side in split.cut_blocks(part):
            follows = False
        elif split:
            follows = scale_source(split, part, first) < first
        else:
            split = self.placed.split
            follows = bool(split and split.axis and first % cut_of(split, part).step == 0)
        if first and (follows or first + side >= totals[along]):
            starts[along] -= side
        sizes[along] *= 2
        rows, columns = (
            range(start, min(start + size, total))
            for start, size, total in zip(starts, sizes, totals, strict=True)
        )
        return rows, columns

    def rank_of(self, split: Split, cell: Cell) -> int:
        """Return the first rank that holds this cell of the expert in sight."""
        groups = (split.shard(group * split.tp_size) for group in range(split.ep_size))
        first = next((shard.rank for shard in groups if self.expert in shard.experts), 0)
        if split.axis is None:
            return first
        cut = cut_of(split, cell.part)
        return first + (cell.row if split.axis == "rows" else cell.column) // cut.step * cut.copies

    def zoomed_in(self, at: Cell | None = None, *, gradually: bool = True) -> Place:
        place = replace(self.place, at=at or self.place.at)
        if self.zoom in (Zoom.MODEL, Zoom.MEMORY):
            return replace(place, zoom=Zoom.MATRIX, magnify=1)
        if self.zoom is not Zoom.MATRIX:
            return replace(place, zoom=Zoom.VALUE)
        if gradually and self.view is View.CHECKPOINT and self.magnify < self.most_magnified:
            return replace(place, zoom=Zoom.MATRIX, magnify=self.magnify * MAGNIFICATION)
        return replace(place, zoom=Zoom.BLOCK)

    def zoomed_out(self) -> Place:
        if self.zoom is Zoom.MATRIX and self.magnify > 1:
            return replace(self.place, magnify=max(1, self.magnify // MAGNIFICATION))
        outer = {Zoom.VALUE: Zoom.BLOCK, Zoom.BLOCK: Zoom.MATRIX}
        return replace(self.place, zoom=outer.get(self.zoom, Zoom.MODEL))

    def moved(self, arrow: str) -> tuple[str, Place]:
        """Return the weight and the place that an arrow key leads to."""
        down, across = _ARROWS.get(arrow, (0, 0))
        weight = self.weight
        if self.zoom is Zoom.MODEL:
            names, layers = list(self.plan.weights), weight.layers or (0,)
            name = names[_within(names.index(weight.name) + down, len(names))]
            layer = layers[_within(layers.index(self.layer) + across, len(layers))]
            return name, replace(self.place, layer=layer, at=None)
        if self.zoom is Zoom.MEMORY:
            return weight.name, self.place
        tall, wide = (1, 1) if self.zoom is Zoom.VALUE else self.patch
        if self.zoom is Zoom.MATRIX:
            rows, columns = self.window
            tall, wide = (
                side * max(1, len(span) // side // 16) for side, span in ((tall, rows), (wide, columns))
            )
        row = _within(self.offset(self.cell.part) + self.cell.row + down * tall, weight.rows)
        part = max(index for index in range(len(weight.parts)) if self.offset(index) <= row)
        at = Cell(part, row - self.offset(part), _within(self.cell.column + across * wide, weight.columns))
        return weight.name, replace(self.place, at=at)


def _within(index: int, count: int) -> int:
    return max(0, min(index, count - 1))
