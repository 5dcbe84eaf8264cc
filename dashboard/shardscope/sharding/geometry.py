"""Where each rank's piece of a weight comes from, and how much room it is given."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from shardscope.core.formats import Block
from shardscope.model.weights import Parallel, Weight

WeightAxis = Literal["rows", "columns"]


@dataclass(frozen=True, slots=True)
class Span:
    """A Span puts the checkpoint's rows or columns start..stop first in `allocated` slots; the rest are zeros.

    Rows count from the start of their own part.
    """

    start: int
    stop: int
    allocated: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def padding(self) -> int:
        return self.allocated - self.size


@dataclass(frozen=True, slots=True)
class Shard:
    """A Shard is what one rank holds: a span of each part's rows, a span of the columns, and some experts."""

    rank: int
    rows: tuple[Span, ...]
    columns: Span
    experts: range

    @property
    def shape(self) -> tuple[int, int]:
        return sum(span.allocated for span in self.rows), self.columns.allocated


@dataclass(frozen=True, slots=True)
class Cut:
    """A Cut is an axis of `total` cut into pieces of `step`, each held by `copies` neighbouring ranks."""

    total: int
    step: int
    allocated: int
    copies: int = 1

    @classmethod
    def whole(cls, total: int, ranks: int = 1) -> "Cut":
        return cls(total, total, total, ranks)

    def span(self, rank: int) -> Span:
        start = min(rank // self.copies * self.step, self.total)
        return Span(start, min(start + self.step, self.total), self.allocated)


@dataclass(frozen=True)
class Split:
    """A Split is one weight over `tp_size` × `ep_size` ranks: sliced `tp_size` ways, experts dealt `ep_size` ways."""

    weight: Weight
    tp_size: int
    ep_size: int
    rows: tuple[Cut, ...]
    columns: Cut
    block: Block | None
    """`block` is the scale grid after loading: the checkpoint's, unless it was refined."""

    @property
    def axis(self) -> WeightAxis | None:
        """Return the axis that is sliced, or None if every rank holds whole matrices."""
        if self.tp_size == 1 or self.weight.parallel is Parallel.REPLICATED:
            return None
        return "rows" if self.weight.parallel is Parallel.COLUMN else "columns"

    @property
    def shape(self) -> tuple[int, int]:
        """Return [N, K] as allocated on every rank."""
        return sum(cut.allocated for cut in self.rows), self.columns.allocated

    @property
    def refined(self) -> bool:
        return self.block != self.weight.format.block

    @property
    def padded(self) -> bool:
        """Tell whether some rank holds zeros."""
        return any(cut.span(self.tp_size - 1).padding for cut in (*self.rows, self.columns))

    @property
    def block_side(self) -> int:
        """Return the loaded block's side along the sliced axis, or 1 where nothing can be cut."""
        return (self.block[self.axis == "columns"] or 1) if self.block and self.axis else 1

    @property
    def stays_cut(self) -> bool:
        """Tell whether a shard's edge runs through a block even after refinement."""
        return any(self.cut_blocks(part, loaded=True) for part in range(len(self.rows)))

    def shard(self, rank: int) -> Shard:
        ep_rank, tp_rank = divmod(rank, self.tp_size)
        share, extra = divmod(self.weight.experts, self.ep_size)
        first = ep_rank * share + min(ep_rank, extra)
        experts = range(first, first + share + (ep_rank < extra))
        return Shard(rank, tuple(cut.span(tp_rank) for cut in self.rows), self.columns.span(tp_rank), experts)

    @cached_property
    def shards(self) -> tuple[Shard, ...]:
        return tuple(self.shard(rank) for rank in range(self.tp_size * self.ep_size))

    def cut_blocks(self, part: int = 0, *, loaded: bool = False) -> tuple[int, ...]:
        """Return indices, along the sliced axis, of the blocks that a shard edge runs through.

        The grid is the checkpoint's, or with `loaded` the one after refinement.
        """
        block = self.block if loaded else self.weight.format.block
        if block is None or self.axis is None:
            return ()
        cut, side = (self.rows[part], block[0]) if self.axis == "rows" else (self.columns, block[1])
        edges = range(cut.step, cut.total, cut.step)
        return tuple(sorted({edge // side for edge in edges if edge % side})) if side else ()

    def refined_to(self, block: Block) -> "Split":
        return replace(self, block=block)

    def padded_to(self, *, part_rows: int = 0, rows: int = 0, columns: int = 0) -> "Split":
        """Append zeros on every rank: to each part (`part_rows`), after the last part (`rows`), or on K."""
        cuts = [replace(cut, allocated=part_rows) if part_rows > cut.allocated else cut for cut in self.rows]
        missing = rows - sum(cut.allocated for cut in cuts)
        if missing > 0:
            cuts[-1] = replace(cuts[-1], allocated=cuts[-1].allocated + missing)
        if tuple(cuts) == self.rows and columns <= self.columns.allocated:
            return self
        wide = replace(self.columns, allocated=max(columns, self.columns.allocated))
        return replace(self, rows=tuple(cuts), columns=wide)

    def recut(self, step: int) -> "Split":
        """Cut the sliced axis anew into pieces of `step`; the last ranks get what is left, or nothing."""

        def anew(cut: Cut) -> Cut:
            return Cut(cut.total, step, max(step, cut.allocated))

        if self.weight.parallel is Parallel.ROW:
            return replace(self, columns=anew(self.columns))
        return replace(self, rows=tuple(anew(cut) for cut in self.rows))


def split_evenly(weight: Weight, tp_size: int, ep_size: int = 1) -> Split | None:
    """Return the plain split that every engine starts from, or None if rows, columns or heads do not divide."""
    rows = [Cut.whole(part.rows, tp_size) for part in weight.parts]
    columns = Cut.whole(weight.columns, tp_size)
    if weight.parallel is Parallel.ROW:
        if weight.columns % tp_size or weight.column_heads % tp_size:
            return None
        columns = Cut(weight.columns, weight.columns // tp_size, weight.columns // tp_size)
    elif weight.parallel is Parallel.COLUMN:
        for index, part in enumerate(weight.parts):
            pieces = min(tp_size, part.heads) if part.copied else tp_size
            if part.rows % pieces or part.heads % pieces or tp_size % pieces:
                return None
            rows[index] = Cut(part.rows, part.rows // pieces, part.rows // pieces, tp_size // pieces)
    return Split(weight, tp_size, ep_size, tuple(rows), columns, weight.format.block)
