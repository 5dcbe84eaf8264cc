"""What a source of verdicts hands the planner. The rules are one source, and an installed engine is the other."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from shardscope.core.findings import Finding, Status
from shardscope.engines.launch import Launch
from shardscope.model.weights import Model, Role, Unsplit, Weight
from shardscope.sharding.geometry import Shard, Split


@dataclass(frozen=True, slots=True)
class Footprint:
    """A Footprint counts bytes on one rank. Padding is what it costs over an even split, wherever the zeros sit."""

    values: int = 0
    scales: int = 0
    padding: int = 0
    copies: int = 0
    """Another rank, or the same one in another form, holds these too."""

    @property
    def total(self) -> int:
        return self.values + self.scales + self.padding + self.copies

    def plus(self, other: "Footprint", times: int = 1) -> "Footprint":
        return Footprint(
            self.values + other.values * times,
            self.scales + other.scales * times,
            self.padding + other.padding * times,
            self.copies + other.copies * times,
        )


@dataclass(frozen=True, slots=True, repr=False)
class Placement:
    """A Placement is what the engine does with one weight, and what one rank then holds of it."""

    weight: Weight
    split: Split | None
    """There is no split where heads or rows do not divide."""
    kernel: str | None
    findings: tuple[Finding, ...]
    """The worst finding comes first."""
    status: Status
    footprint: Footprint | None = None
    """The footprint is that of one layer, on the rank with the most experts."""

    def __repr__(self) -> str:
        kernel = f", on {self.kernel}" if self.kernel else ""
        return f"<Placement {self.weight.name}, {self.weight.format.label}: {self.status.value}{kernel}>"

    @property
    def shards(self) -> tuple[Shard, ...]:
        return self.split.shards if self.split else ()

    def copies_in(self, launch: Launch, stage: int, layers: range) -> int:
        """Return how many times a rank of the pipeline stage with these layers holds the weight."""
        weight = self.weight
        if weight.role is Role.VISION:
            return 0 if launch.cache.language_model_only else weight.count
        if weight.role is not Role.VOCAB:
            return bisect_left(weight.layers, layers.stop) - bisect_left(weight.layers, layers.start)
        first, last = stage == 0, stage == launch.layout.pp - 1
        return int(first or (last and launch.model.tied) if weight.is_embedding else last)


@dataclass(frozen=True, slots=True)
class Placements:
    weights: Mapping[str, Placement]
    """A source may know weights that the model does not list."""
    findings: tuple[Finding, ...]
    """The findings concern the launch and every weight, in the order that the engine meets them."""
    unsplit: tuple[Unsplit, ...] | None
    """A rank holds these tensors besides. If they are not known, no bytes are given."""
    model: Model | None = None
    """An installed engine gives a model in place of the launch's, whose weights may be a guess."""

    @property
    def by_engine(self) -> bool:
        return self.model is not None


@dataclass(frozen=True, slots=True)
class DryRun:
    """A DryRun tells what an engine's own start took of rank 0, through torch. A figure not reached is 0."""

    stage: str
    """`stage` is where the run stopped, or 'done'."""
    report: str
    """These sentences tell how far the run got and what it chose."""
    refusal: Finding | None
    length: int = 0
    sequences: int = 0
    fraction: float = 0
    draft_bytes: int = 0
    attention: tuple[str, ...] = ()
    block_tokens: int = 0
    request_bytes: int = 0
    """A request of `length` tokens takes this much of the cache."""
    kept_bytes: int = 0
    workspace_bytes: int = 0
    peak_bytes: int = 0

    def to_dict(self) -> dict[str, Any]:
        names = ("stage", "block_tokens", "request_bytes", "workspace_bytes", "peak_bytes", "draft_bytes")
        return {"attention": list(self.attention), **{name: getattr(self, name) for name in names}}


class Source(Protocol):
    def place(self, launch: Launch) -> Placements: ...

    def dry_run(self, launch: Launch, limits: Mapping[str, Any]) -> DryRun | None:
        """Start the launch without a GPU, with the options that its command adds, if the source can."""

    def evidence(self, launch: Launch, status: Status, run: DryRun | None) -> str:
        """Tell how far to trust the verdict, in a sentence."""
