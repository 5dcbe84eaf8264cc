"""What a ruler is made of, and how its GPUs and amounts are written."""

from dataclasses import dataclass
from typing import NamedTuple

from shardscope.core.numbers import listed
from shardscope.sharding.geometry import Cut, Span, Split


@dataclass(frozen=True)
class Units:
    """This lane shows `total` rows or columns in units of `side` that should stay whole. Those in `cut` do not."""

    title: str
    note: str
    noun: str
    total: int
    side: int
    cut: tuple[int, ...] = ()
    labels: tuple[str, ...] = ()
    """Each unit gets one, in place of its size."""


class Share(NamedTuple):
    start: float
    size: float
    padding: int
    ranks: range


@dataclass(frozen=True)
class Shares:
    """This lane shows what each GPU gets."""

    title: str
    note: str
    shares: tuple[Share, ...]


@dataclass(frozen=True)
class SplitExplanation:
    headline: str
    detail: str
    measure: str
    """The ruler counts these, such as 'rows'."""
    lanes: tuple[Units | Shares, ...]
    edges: tuple[float, ...] = ()
    """Here one GPU's share ends and the next begins."""


def holders(split: Split, cut: Cut, piece: int) -> range:
    """Return the ranks that hold this piece of the axis: neighbours with copies, or one in each group of experts."""
    if split.ep_size > 1:
        return range(piece, split.tp_size * split.ep_size, split.tp_size // cut.copies)
    return range(piece * cut.copies, (piece + 1) * cut.copies)


def gpus(ranks: range) -> str:
    """Write 'GPU 3', 'GPUs 6 and 7', 'GPUs 0–3' or 'GPUs 0, 2 … 14'."""
    if len(ranks) > 2 and ranks.step == 1:
        return f"GPUs {ranks[0]}–{ranks[-1]}"
    if len(ranks) > 4:
        return f"GPUs {ranks[0]}, {ranks[1]} … {ranks[-1]}"
    return f"{'GPUs' if len(ranks) > 1 else 'GPU'} {listed(ranks)}"


def number(value: float) -> str:
    return f"{value:.2f}".rstrip("0").rstrip(".")


def amount(span: Span) -> str:
    """Write what a GPU holds of one axis, as in '464 + 48'."""
    if not span.size:
        return "zeros"
    return f"{span.size} + {span.padding}" if span.padding else str(span.size)
