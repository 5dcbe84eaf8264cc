"""The Plan: the one value that pictures, tables, JSON and kernels all read."""

from collections.abc import Mapping
from dataclasses import dataclass

from shardscope.core.findings import Finding, Status
from shardscope.core.gpu import Gpu
from shardscope.model.weights import Model, Weight
from shardscope.sharding.geometry import Shard, Split
from shardscope.sharding.layout import Layout


@dataclass(frozen=True)
class WeightPlan:
    """What the engine does with one weight."""

    weight: Weight
    split: Split | None
    """None where heads or rows do not divide, so that no split exists."""
    kernel: str | None
    findings: tuple[Finding, ...]
    status: Status

    @property
    def shards(self) -> tuple[Shard, ...]:
        return self.split.shards if self.split else ()


@dataclass(frozen=True)
class Plan:
    model: Model
    gpu: Gpu
    layout: Layout
    weights: Mapping[str, WeightPlan]
    findings: tuple[Finding, ...]
    status: Status

    @property
    def worst_weight(self) -> WeightPlan | None:
        return max(self.weights.values(), key=lambda placed: placed.status.severity, default=None)
