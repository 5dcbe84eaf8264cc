"""Everything that decides what an engine does."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from shardscope.core.gpu import Gpu
from shardscope.engines.architectures import Architecture, Quirk
from shardscope.engines.backends import AUTO, Backends
from shardscope.engines.releases import Release
from shardscope.model.weights import Model
from shardscope.sharding.layout import Layout


@dataclass(frozen=True, slots=True)
class CacheOptions:
    """These options decide the room for the KV cache, and its use. None leaves one to the engine."""

    memory_fraction: float | None = None
    max_model_len: int | None = None
    kv_cache_dtype: str = AUTO
    dcp: int = 1
    requests: int = 1
    max_num_seqs: int | None = None
    max_num_batched_tokens: int | None = None
    enforce_eager: bool = False
    language_model_only: bool = False
    speculative: dict[str, Any] | None = field(default=None, hash=False)

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


@dataclass(frozen=True, slots=True)
class Passed:
    """Passed is what a user's own launch holds besides its options. An installed engine is asked with all of it."""

    arguments: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict, hash=False)
    as_written: bool = False
    """The launch gets none of the limits that our own commands add in order to fit."""
    fits_length: bool = False
    """The launch tells the engine to fit the context to the cache, as `--max-model-len auto` does."""
    copies_vision: bool = False
    """The launch asks for a copy of the vision tower on each rank, as `--mm-encoder-tp-mode data` does."""


@dataclass(frozen=True, slots=True)
class Launch:
    model: Model
    gpu: Gpu
    layout: Layout
    release: Release
    backends: Backends
    cache: CacheOptions
    architecture: Architecture | None
    quirks: frozenset[Quirk]
    passed: Passed = Passed()

    @property
    def options(self) -> dict[str, Any]:
        return {**self.layout.to_dict(), **self.backends.to_dict(), **self.cache.to_dict()}

    @property
    def has_fp8_cache(self) -> bool:
        """Tell whether the launch asks for an FP8 cache, or the checkpoint declares one."""
        return self.cache.kv_cache_dtype == "fp8" or self.model.cache_value_bytes == 1
