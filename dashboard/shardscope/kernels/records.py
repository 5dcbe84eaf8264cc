"""What runs report. Imports no torch, so that the page and the figures can name these types."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

Progress = Callable[[float, str], None]
"""A Progress is told the share done and the next step, and cancels the run by raising."""

ROUNDING = 1e-5
"""Float32 sums taken in another order can explain this relative error."""


def unwatched(share: float, step: str) -> None:
    """Report the progress to nobody."""


def stage(progress: Progress, start: float, stop: float) -> Progress:
    return lambda share, step: progress(start + share * (stop - start), step)


@dataclass(frozen=True, slots=True, kw_only=True)
class Timing:
    """The fields are those of the timings schema."""

    op: str
    implementation: str
    format: str = ""
    label: str = ""
    experts: int | None = None
    m: int | None = None
    n: int | None
    k: int | None
    padded_n: int | None = None
    padded_k: int | None = None
    device: str
    versions: str
    median_us: float
    spread_us: float
    repeats: int
    bytes: int | None = None
    gb_s: float | None = None
    tflops: float | None = None
    notes: str = ""

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value not in (None, "")}


@dataclass(frozen=True, eq=False)
class HeatMap:
    """A map has one number for each `cell` of a matrix of `shape`, or NaN where there is nothing to say."""

    values: np.ndarray = field(repr=False)
    cell: tuple[int, int]
    shape: tuple[int, int]

    def __post_init__(self) -> None:
        self.values.setflags(write=False)


@dataclass(frozen=True, slots=True)
class Outcome:
    """An outcome holds the layer under one strategy against the same checkpoint unsharded."""

    strategy: str
    title: str
    description: str
    planned: bool
    """The plan's engine uses this strategy."""
    error: float
    rank_bytes: int
    """The bytes are of one such layer, with all of its experts, on the fullest rank."""
    prepare_ms: float
    run_ms: float
    error_map: HeatMap = field(repr=False)
    shard_edges: tuple[int, ...] = field(repr=False)
    rounding: float = field(default=ROUNDING, repr=False)

    @property
    def matches(self) -> bool:
        return self.error <= self.rounding


@dataclass(frozen=True, slots=True, repr=False)
class Proof:
    weight: str
    format: str
    axis: str
    ranks: int
    processes: int
    tokens: int
    experts: int
    """`experts` counts those that were run, and is 0 for a dense layer."""
    device: str
    quantization_error: float
    """This error is the unsharded checkpoint's, against the 16-bit weights."""
    outcomes: tuple[Outcome, ...]
    notes: tuple[str, ...]
    warning: str = ""
    """A launch that fails has its verdict here, or strategies that match would suggest that it works."""

    def __getitem__(self, strategy: str) -> Outcome:
        return {outcome.strategy: outcome for outcome in self.outcomes}[strategy]

    def to_dict(self) -> dict[str, Any]:
        """Return plain JSON values, without the maps."""
        facts = {name: getattr(self, name) for name in self.__dataclass_fields__}
        kept = [name for name, each in Outcome.__dataclass_fields__.items() if each.repr]
        outcomes = [{name: getattr(one, name) for name in (*kept, "matches")} for one in self.outcomes]
        return facts | {"outcomes": outcomes, "notes": list(self.notes)}

    def __repr__(self) -> str:
        lines = [
            *filter(None, [self.warning]),
            f"{self.weight} ({self.format}) on {self.ranks} ranks; measured here, on {self.device}",
            f"{'':24}{'output error':>13}{'MiB a rank':>12}{'prepare ms':>12}{'run ms':>9}",
        ]
        for one in self.outcomes:
            remark = ("matches" if one.matches else "differs") + ("; as planned" if one.planned else "")
            numbers = (
                f"{one.error:13.1e}{one.rank_bytes / 2**20:12.1f}{one.prepare_ms:12.1f}{one.run_ms:9.1f}"
            )
            lines.append(f"{one.title:24}{numbers}  {remark}")
        return "\n".join([*lines, *self.notes])
