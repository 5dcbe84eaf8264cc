"""What we ask an engine, and what it answers. Review files hold both, so every field is checked."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, model_validator

from shardscope.model.fields import MAX_EXPERTS, MAX_LAYERS
from shardscope.sharding.layout import MAX_GPUS

_Size = Annotated[int, Field(ge=1, le=2**32)]
_Count = Annotated[int, Field(ge=0, le=2**60)]
_Ranks = Annotated[int, Field(ge=1, le=MAX_GPUS)]
_Experts = Annotated[int, Field(ge=0, le=MAX_EXPERTS)]
_Parts = Annotated[tuple[_Size, ...], Field(min_length=1, max_length=64)]
_Layers = Annotated[tuple[Annotated[int, Field(ge=0, le=MAX_LAYERS)], ...], Field(max_length=MAX_LAYERS)]
_Text = Annotated[str, Field(max_length=600)]
_Lines = Annotated[tuple[_Text, ...], Field(max_length=20)]
_Words = Annotated[tuple[Annotated[str, Field(max_length=2**16)], ...], Field(max_length=2000)]

DOING = {
    "config": "checking the config",
    "build": "building the model",
    "load": "loading the weights",
    "process": "post-processing the weights",
    "cache": "planning the KV cache",
    "profile": "profiling the largest batch",
    "allocate": "allocating the KV cache",
    "decode": "running a decode step and the warm-up's requests",
}
"""These are the stages that an answer can reach, in words."""


class _Record(BaseModel, frozen=True, extra="forbid", defer_build=True):
    pass


class Question(_Record, frozen=True):
    """A question holds all that an answer depends on, for the first rank of one pipeline stage."""

    config: _Text
    """`config` is a digest of the config files."""
    engine: _Text
    sm: int
    tp: int = 1
    ep: int = 1
    dp: int = 1
    pp: int = 1
    stage: int = 0
    dcp: int = 1
    moe_backend: _Text = "auto"
    linear_backend: _Text = "auto"
    kv_cache_dtype: _Text = "auto"
    arguments: _Words = ()
    """The arguments are the rest of the command, in the engine's own words."""
    variables: _Words = ()
    """Each variable is NAME=value."""
    start: bool = False
    """The question asks for a dry run of the start, and not for the weights."""


class BuiltTensor(_Record, frozen=True):
    shape: Annotated[tuple[_Count, ...], Field(max_length=8)]
    dtype: _Text
    bytes: _Count


class BuiltMatrix(_Record, frozen=True):
    """A BuiltMatrix is one weight as the engine built it on one rank."""

    module: Annotated[_Text, Field(pattern=r"^[^{}]*(\{\}[^{}]*)?$")]
    """`module` is the engine's name for the weight, with {} for the layer."""
    layers: _Layers = ()
    kind: Literal["column", "row", "replicated", "experts_up", "experts_down", "embedding", "head"]
    total_rows: _Parts
    total_columns: _Size
    rows: _Parts
    """Each part is created with this many rows on the rank. Post-processing may pad them further."""
    columns: _Size
    heads: Annotated[tuple[_Size, ...], Field(max_length=3)] = ()
    tp_size: _Ranks = 1
    ep_size: _Ranks = 1
    experts: _Experts = 0
    local_experts: _Experts = 0
    top_k: _Experts = 0
    recut: bool = False
    """Each rank takes as many of the checkpoint's rows as it has room for."""
    kernel: _Text
    block: tuple[_Size, _Size] | None = None
    values: BuiltTensor
    scales: BuiltTensor | None = None
    loaded_values: BuiltTensor | None = None
    loaded_bytes: _Count = 0
    loader_ran: bool = False
    truncated: _Text = ""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.rows) != len(self.total_rows) or self.kind.startswith("experts") != bool(self.experts):
            raise ValueError("its parts or experts do not match its kind")
        return self


class CacheKind(_Record, frozen=True):
    """A CacheKind has the fields of a `Cache`."""

    layers: _Layers
    heads: _Size
    width: _Size
    window: _Count = 0
    value_bytes: _Count = 0
    tokens_per_entry: _Size = 1
    convolved: _Count = 0
    latent: bool = False


class Started(_Record, frozen=True):
    """A figure is 0 if the dry run ended before it."""

    length: _Size
    sequences: _Size
    fraction: Annotated[float, Field(gt=0, le=1)]
    draft_bytes: _Count = 0
    attention: _Lines = ()
    block_tokens: _Count = 0
    request_bytes: _Count = 0
    page_bytes: _Count = 0
    kept_bytes: _Count = 0
    workspace_bytes: _Count = 0
    peak_bytes: _Count = 0


class Answer(_Record, frozen=True):
    outcome: Literal["loads", "refused", "crashed", "inconclusive"]
    stage: Literal["config", "build", "load", "process", "cache", "profile", "allocate", "decode"]
    """`stage` is the last stage that was begun."""
    error: _Text = ""
    raised_in: _Text = ""
    failed_module: _Text = ""
    matrices: Annotated[tuple[BuiltMatrix, ...], Field(max_length=2000)] = ()
    caches: Annotated[tuple[CacheKind, ...], Field(max_length=100)] = ()
    rank_bytes: _Count = 0
    stand_ins: _Lines = ()
    start: Started | None = None

    @model_validator(mode="after")
    def _experts_come_in_pairs(self) -> Self:
        ups, downs = (
            [(matrix.module, matrix.layers, matrix.kernel) for matrix in self.matrices if matrix.kind == kind]
            for kind in ("experts_up", "experts_down")
        )
        if ups != downs:
            raise ValueError("each layer of experts needs an up and a down projection")
        return self


Answers = Mapping[Question, Answer]
