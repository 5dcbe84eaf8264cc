"""A model as the engines see it: fused weights, each standing for all the layers that share its shape."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, TypedDict

from shardscope.core.files import digest_of
from shardscope.core.formats import SIXTEEN_BIT, Block, Format
from shardscope.model.caches import Cache
from shardscope.model.context import Context


class Role(StrEnum):
    """A role decides which group of ranks shares out a weight. Weights are listed in this order."""

    ATTENTION = "attention"
    MAMBA = "mamba"
    DELTANET = "deltanet"
    MLP = "mlp"
    EXPERTS = "experts"
    SHARED = "shared"
    VISION = "vision"
    VOCAB = "vocab"


class Parallel(StrEnum):
    """Column-parallel layers split N, row-parallel layers split K."""

    COLUMN = "column"
    ROW = "row"
    REPLICATED = "replicated"


@dataclass(frozen=True, slots=True)
class Part:
    """A Part is one of the projections stacked along N, such as gate or up. Each is split on its own."""

    name: str
    rows: int
    heads: int = 0
    """`heads` counts the units that a split must keep whole; 0 if any row will do."""
    unit: str = "heads"
    copied: bool = False
    """With fewer heads than ranks, ranks hold copies of one head."""


@dataclass(frozen=True, slots=True)
class Weight:
    """A Weight is one fused matrix [N, K], or a stack of `experts` of them."""

    name: str
    role: Role
    parallel: Parallel
    parts: tuple[Part, ...]
    columns: int
    layers: tuple[int, ...] = ()
    """`layers` lists the layers that hold one each; empty for a weight that exists once."""
    modules: tuple[str, ...] = ()
    """`modules` lists the checkpoint's names for the parts, with {} for the layer. Empty if it is never quantized."""
    format: Format = SIXTEEN_BIT
    experts: int = 0
    column_heads: int = 0
    """For a row-parallel weight, these are the heads that its columns come from."""
    has_bias: bool = False
    """`has_bias` is stated only for experts, where it rules kernels out."""
    holds_latents: bool = False
    """The weight's parts are MLA's query and KV latents."""
    absorbed: bool = False
    """MLA folds the weight into the queries and the output instead of running it as a layer."""
    convolved_rows: int = 0
    """`convolved_rows` counts the rows that go through DeltaNet's convolution: Q, K and V."""

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    @property
    def count(self) -> int:
        return len(self.layers) or 1

    @property
    def values(self) -> int:
        return self.rows * self.columns * self.count * (self.experts or 1)

    @property
    def is_embedding(self) -> bool:
        return self.name == "embed_tokens"

    @property
    def has_heads(self) -> bool:
        return bool(self.column_heads or self.parts[0].heads)

    @property
    def section(self) -> str:
        return self.name.partition(".")[0]

    @property
    def projection(self) -> str:
        """Return 'down_proj' for 'experts.down_proj[INT8 1×128]'."""
        return self.name.partition("[")[0].rpartition(".")[2]

    @property
    def fused_module(self) -> str:
        """Return the engine's name for the layer that holds all the parts, with {} for the layer."""
        if self.experts:
            return self.modules[0].rpartition(".0.")[0]
        if len(self.modules) > 1:
            return f"{self.modules[0].rpartition('.')[0]}.{self.projection}"
        return self.modules[0] if self.modules else self.name


@dataclass(frozen=True, slots=True)
class Unsplit:
    """An Unsplit gives the size of small tensors that are never quantized or split, such as routers."""

    layers: tuple[int, ...]
    size_bytes: int
    router_values: int = 0
    """An engine may keep a router's values in another precision."""


class WhatIfKeywords(TypedDict, total=False):
    """These keywords of `load_model` change a model."""

    like: str
    quantize: str
    block: Block
    at_load: bool
    edit: dict[str, int]
    ignore: list[str]


@dataclass(frozen=True, eq=False)
class Model:
    """A Model holds a checkpoint's shapes and formats. Build one with `load_model`."""

    name: str
    architecture: str
    layer_count: int
    weights: tuple[Weight, ...] = field(repr=False)
    documents: Mapping[str, Any] = field(repr=False)
    """`documents` holds its config files by name, from which `model_from_documents` rebuilds it."""
    origin: str = "own"
    """`origin` is 'preset' or 'hub' if `name` alone finds it again; otherwise 'own'."""
    stated_architecture: str = field(default="", repr=False)
    """The config's own architecture differs from `architecture` if the model is read `like` another."""
    source: str = field(default="", repr=False)
    top_k: int = field(default=0, repr=False)
    caches: tuple[Cache, ...] = field(default=(), repr=False)
    unsplit: tuple[Unsplit, ...] = field(default=(), repr=False)
    described: bool = field(default=False, repr=False)
    """A family describes the architecture. Otherwise the weights are a guess from the usual fields."""
    unmodelled: tuple[str, ...] = field(default=(), repr=False)
    """`unmodelled` is what keeps us from a verdict, in words."""
    half_listed: tuple[str, ...] = field(default=(), repr=False)
    """`half_listed` lists weights whose parts the quantization config gives different formats."""
    loosely_listed: tuple[str, ...] = field(default=(), repr=False)
    """`loosely_listed` lists weights that the config leaves unquantized only by naming a parent or a suffix."""
    undeclared: bool = field(default=False, repr=False)
    """The quantization config does not name its method."""
    float16: bool = field(default=False, repr=False)
    tied: bool = field(default=False, repr=False)
    """The LM head is the embedding matrix."""
    cache_value_bytes: int = field(default=2, repr=False)
    context: Context = field(default=Context(), repr=False)
    remote_code: bool = field(default=False, repr=False)
    """The engines need --trust-remote-code to read the config."""
    base: "Model | None" = field(default=None, repr=False)
    what_if: WhatIfKeywords = field(default_factory=WhatIfKeywords, repr=False)

    @property
    def unchanged(self) -> "Model":
        return self.base or self

    @cached_property
    def digest(self) -> str:
        """It follows from the name and the config files, and goes with the model to another process."""
        return digest_of([self.name, dict(self.documents)])

    @property
    def experts(self) -> int:
        return max((weight.experts for weight in self.weights), default=0)

    @property
    def main_format(self) -> Format:
        """Return the quantized format that holds the most values, if there is one."""
        values: dict[Format, int] = {}
        for weight in self.weights:
            if weight.format != SIXTEEN_BIT:
                values[weight.format] = values.get(weight.format, 0) + weight.values
        return max(values, key=values.__getitem__, default=SIXTEEN_BIT)
