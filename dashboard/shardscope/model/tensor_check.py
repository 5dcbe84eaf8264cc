"""Comparing what a config describes with the tensors that are really stored."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import NamedTuple

from shardscope.checkpoints.hub import parse_hub_id
from shardscope.checkpoints.matrices import Matrix, group_tensors, plain_name
from shardscope.checkpoints.stores import HubStore
from shardscope.checkpoints.survey import Survey, and_more, survey
from shardscope.core.errors import ShardscopeError
from shardscope.core.formats import WHOLE, Format, scale_grid
from shardscope.model.building import model_from_documents
from shardscope.model.fields import Fields, text_fields
from shardscope.model.likeness import read_like
from shardscope.model.tensors import TENSORS, Tensors
from shardscope.model.weights import Model, Parallel, Role, Weight

MAX_SENTENCES = 3
"""No more faults of one kind are shown, since one wrong field makes many tensors wrong."""

_BY_HEADERS = ("awq", "gptq")


class Expected(NamedTuple):
    """A module should hold all or part of a weight. `rows` is 0 if the parts do not say how many it has."""

    module: str
    rows: int


def with_hub_tensors(model: Model, like: str | None = None) -> Model:
    """Read a Hub model's tensors. Any other model has had its tensors read, or has none."""
    if TENSORS in model.documents:
        return model
    hub = parse_hub_id(model.name) if model.origin != "own" else None
    found = hub and survey(HubStore(hub, use_token=True))
    if not found:
        raise ShardscopeError(
            f"{model.name} has no safetensors files to read. Give a folder or a Hub id that has."
        )
    return with_tensors(model, found, like)


def with_tensors(model: Model, found: Survey | None, like: str | None = None) -> Model:
    """Return the model as its tensors settle it, comparing them with the architecture `like` if given."""
    if found is None:
        return model
    checked = _Check(read_like(model, like) if like else model, found).outcome()
    outcome = {key: value for key, value in asdict(checked).items() if value != ()}
    return model_from_documents({**model.documents, TENSORS: outcome}, model.name, model.origin, model.source)


def int_bits(format: Format) -> int:
    return format.bits if format.encoding == "int" else 4


def ways_to_store(weight: Weight) -> list[list[Expected]]:
    """List how a checkpoint may store the weight: by part or fused, and experts singly or in stacks."""
    modules = weight.modules
    if weight.experts and len(modules) > 1:
        modules = modules[-1:] if weight.parallel is Parallel.ROW else modules[:-1]
    if len(modules) < 2:
        ways = [[Expected(module, weight.rows) for module in modules or (weight.name,)]]
    else:
        known = weight.role is not Role.DELTANET and len(modules) <= len(weight.parts)
        apart = [Expected(module, weight.parts[n].rows if known else 0) for n, module in enumerate(modules)]
        ways = [apart, [Expected(f"{modules[0].rpartition('.')[0]}.{weight.projection}", weight.rows)]]
    if weight.experts:
        ways += [[Expected(module.replace(".0.", "."), rows) for module, rows in way] for way in ways]
    return ways


class _Check:
    def __init__(self, model: Model, found: Survey) -> None:
        self.model, self.damage, self.tensors = model, found.damage, found.tensors
        grouped = group_tensors(self.tensors.values())
        self.modules = {plain_name(name): matrix for name, matrix in grouped.items() if matrix.is_matrix}
        self._config = model.documents["config.json"]
        self._text = text_fields(Fields(self._config))
        self.unquantized: set[str] = set()
        self.quantized: list[str] = []
        self.unchecked: list[str] = []
        # For each thing that is wrong, the tensors that it is wrong with.
        self.misshapen: dict[str, list[str]] = {}
        self.misread: dict[str, list[str]] = {}

    def outcome(self) -> Tensors:
        tied = None
        # With a file missing, every tensor in it would be reported again.
        if self.model.described and not self.damage:
            tied = self._tied()
            if tied is not None and tied != self.model.tied:
                self.model = model_from_documents({**self.model.documents, TENSORS: {"tied": tied}})
        # A description that is known to be incomplete would blame sound tensors.
        if not (self.model.unmodelled or self.damage):
            for weight in self.model.weights:
                if weight.modules or weight.is_embedding:
                    self._check_weight(weight)
            self._check_layers()
        return Tensors(
            len(self.tensors),
            sum(tensor.nbytes for tensor in self.tensors.values()),
            tied,
            tuple(sorted(self.unquantized)),
            tuple(self.quantized),
            tuple(self.unchecked),
            _first_few([sentence.removesuffix(".") for sentence in self.damage]),
            _first_few([f"{and_more(names)} {wrong}" for wrong, names in self.misshapen.items()]),
            _first_few([f"{and_more(names)} {wrong}" for wrong, names in self.misread.items()]),
        )

    def _stored(self, module: str, layer: int) -> Matrix | None:
        return self.modules.get(plain_name(module.format(layer)))

    def _way(self, weight: Weight, layer: int) -> list[Expected] | None:
        ways = ways_to_store(weight)
        return next((way for way in ways if any(self._stored(module, layer) for module, _ in way)), None)

    def _check_weight(self, weight: Weight) -> None:
        layers = weight.layers or (0,)
        ways = {layer: self._way(weight, layer) for layer in layers}
        usual = next(filter(None, ways.values()), None) or self._way_of_partner(weight)
        if usual is None:
            self.unchecked += [] if weight.name == "lm_head" else [weight.name]
            return
        for layer in layers:
            for module, rows in ways[layer] or usual:
                for name in self._each_expert(weight, module.format(layer)):
                    if matrix := self.modules.get(plain_name(name)):
                        self._compare(weight, layer, module, matrix, rows)
                    elif not self._may_be_absent(weight, name):
                        self._absent(f"{name}.weight")

    def _way_of_partner(self, weight: Weight) -> list[Expected] | None:
        """Half of an MLP under the names that we know means that the other half is absent, not renamed."""
        others = (other for other in self.model.weights if other.section == weight.section)
        paired = weight.role in (Role.MLP, Role.SHARED, Role.EXPERTS) and weight.layers
        if paired and any(self._way(other, weight.layers[0]) for other in others):
            return ways_to_store(weight)[0]
        return None

    def _each_expert(self, weight: Weight, module: str) -> Iterator[str]:
        parent, numbered, projection = module.rpartition(".experts.0.")
        if not numbered:
            yield module
            return
        yield from (f"{parent}.experts.{number}.{projection}" for number in range(weight.experts))
        if extra := self.modules.get(plain_name(f"{parent}.experts.{weight.experts}.{projection}")):
            self._wrong_shape(extra.values.name, f"is beyond the config's {weight.experts} experts")

    def _may_be_absent(self, weight: Weight, module: str) -> bool:
        """Tell whether a layer may lack the module, by using its keys as values or an earlier layer's indexer."""
        keys_as_values = module.endswith("v_proj") and self._text.values.get("attention_k_eq_v") is True
        return keys_as_values or "indexer" in weight.name

    def _compare(self, weight: Weight, layer: int, module: str, matrix: Matrix, rows: int) -> None:
        format, name = weight.format, matrix.values.name
        if format.kind == "unknown":
            return
        same_encoding = matrix.encoding == format.encoding
        if not same_encoding:
            self._other_encoding(weight, layer, module, matrix)
        if not (same_encoding or matrix.encoding == "16bit"):
            return
        shape = matrix.shape(int_bits(format))
        expected = (rows or shape[0], weight.columns)
        if shape != expected or matrix.experts not in (0, weight.experts):
            wanted = _sides(matrix.experts and weight.experts, *expected)
            self._wrong_shape(name, f"is {_sides(matrix.experts, *shape)}, but the config makes it {wanted}")
        elif same_encoding and format.quantized:
            self._compare_scales(format, matrix, shape)

    def _other_encoding(self, weight: Weight, layer: int, module: str, matrix: Matrix) -> None:
        format, plain, method = weight.format, matrix.encoding == "16bit", self.model.main_format.method
        # The first expert speaks for its layer.
        first = self._stored(module, layer)
        if plain and first and first.encoding == "16bit":
            own = [module] if module in weight.modules else weight.modules
            self.unquantized.update(name.format(layer) for name in own)
            if format.method in _BY_HEADERS:
                return
        elif weight.role is Role.VISION and matrix.encoding == "int" and method == "gptq":
            self.quantized.append(module.format(layer))
            return
        stored = matrix.values.dtype if plain else matrix.encoding.upper()
        wrong = f"is stored as {stored}, but the config makes it {format.label}"
        self.misread.setdefault(wrong, []).append(matrix.values.name)

    def _compare_scales(self, format: Format, matrix: Matrix, shape: tuple[int, int]) -> None:
        scales = matrix.scales
        if scales is None:
            self.misread.setdefault("is quantized, but has no scales", []).append(matrix.values.name)
            return
        needed = math.prod(scale_grid(*shape, format.block or (WHOLE, WHOLE)))
        held = math.prod(scales.shape) // (matrix.experts or 1)
        # A fused matrix may keep one scale for each of its parts.
        if held != needed and not (format.block == (WHOLE, WHOLE) and held <= 3):
            self._wrong_shape(scales.name, f"holds {held:,} scales, but {format.label} needs {needed:,}")

    def _check_layers(self) -> None:
        """Draft layers follow the last one, and the config counts them under another name."""
        drafts = any("nextn" in key or "mtp" in key for key in self._text.values)
        start = f"layers.{self.model.layer_count}."
        extra = next((matrix for name, matrix in self.modules.items() if name.startswith(start)), None)
        if extra and not drafts:
            wrong = f"is beyond the config's {self.model.layer_count} layers"
            self.misread.setdefault(wrong, []).append(extra.values.name)

    def _tied(self) -> bool | None:
        if "embed_tokens" not in self.modules:
            return None
        if "lm_head" in self.modules:
            return False
        outermost = [matrix.values.shape for name, matrix in self.modules.items() if "." not in name]
        if outermost.count(self.modules["embed_tokens"].values.shape) > 1:
            return None  # an LM head under another name
        # The outer config decides, since only the outer model has an LM head.
        if self._config.get("tie_word_embeddings", self._text.values.get("tie_word_embeddings")) is False:
            self._wrong_shape("lm_head.weight", "is absent, but the config sets tie_word_embeddings to false")
        return True

    def _absent(self, tensor: str) -> None:
        """vLLM looks for tensors that were never loaded only where nothing is quantized."""
        kind = self.misread if self.model.main_format.quantized else self.misshapen
        kind.setdefault("is absent, but the config needs it", []).append(tensor)

    def _wrong_shape(self, tensor: str, wrong: str) -> None:
        self.misshapen.setdefault(wrong, []).append(tensor)


def _sides(*sides: int) -> str:
    return " × ".join(str(side) for side in sides if side)


def _first_few(sentences: list[str]) -> tuple[str, ...]:
    rest = len(sentences) - MAX_SENTENCES
    shown = ("".join(c if c.isprintable() else "?" for c in text) for text in sentences[:MAX_SENTENCES])
    return (*shown, *([f"there are more faults of this kind ({rest:,})"] if rest > 0 else []))
