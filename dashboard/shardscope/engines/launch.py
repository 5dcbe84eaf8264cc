"""Everything that decides what an engine does."""

from dataclasses import dataclass

from shardscope.core.gpu import Gpu
from shardscope.engines.backends import Backends
from shardscope.engines.releases import Release
from shardscope.model.weights import Model
from shardscope.sharding.layout import Layout

HOPPER, BLACKWELL_RTX = 90, 120
MODELLED_SMS = (HOPPER, BLACKWELL_RTX)


@dataclass(frozen=True, slots=True)
class Launch:
    model: Model
    gpu: Gpu
    layout: Layout
    release: Release
    backends: Backends
    memory_fraction: float

    @property
    def hopper(self) -> bool:
        return self.gpu.sm == HOPPER
