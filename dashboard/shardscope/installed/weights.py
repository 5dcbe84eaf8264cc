"""The engine's matrices as our weights, named as we would name them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from shardscope.core.formats import Format
from shardscope.installed.answers import Answer, BuiltMatrix
from shardscope.installed.formats import format_of
from shardscope.model.caches import Cache
from shardscope.model.quantization.detection import read_scheme
from shardscope.model.quantization.scheme import apply_scheme
from shardscope.model.weights import Model, Parallel, Part, Role, Weight

_TOWER = re.compile(r"vis(ion|ual)|image|audio|projector|merger|tower|resampler|mlp1|adapter")
_ROLES = {
    "shared(?!_transformer)": Role.SHARED,
    "linear_attn": Role.DELTANET,
    r"mamba|mixer\.(in|out)_proj": Role.MAMBA,
    "attn|attention|qkv|o_proj": Role.ATTENTION,
}
_SECTIONS = {Role.ATTENTION: "self_attn", Role.DELTANET: "linear_attn", Role.SHARED: "shared_experts"}
_PARALLEL = {"row": Parallel.ROW, "experts_down": Parallel.ROW, "replicated": Parallel.REPLICATED}


class Built(NamedTuple):
    weight: Weight
    matrix: BuiltMatrix


def built_weights(model: Model, matrices: Iterable[BuiltMatrix], whole: Sequence[BuiltMatrix]) -> list[Built]:
    """Make one weight of all the layers that share a shape and a kernel. `whole` has the matrices on one GPU."""
    merged: dict[object, Built] = {}
    known = _known_formats(model, whole)
    expert_formats: dict[object, Format] = {}
    for matrix in filter(_worth_drawing, matrices):
        weight = _weight(_counterpart(matrix, whole), known)
        if matrix.experts:  # Both projections have one format.
            format = expert_formats.setdefault((matrix.module, matrix.layers), weight.format)
            weight = replace(weight, format=format)
        key = (matrix.module, matrix.kind, matrix.rows, matrix.columns, matrix.kernel, weight.format)
        earlier = merged.get(key, Built(replace(weight, layers=()), matrix))
        layers = tuple(sorted({*earlier.weight.layers, *matrix.layers}))
        merged[key] = Built(replace(earlier.weight, layers=layers), earlier.matrix)
    named: dict[str, Built] = {}
    spoken_for = {(weight.role, weight.projection) for weight, _ in merged.values()}
    for weight, matrix in sorted(merged.values(), key=lambda built: _place_in_list(built.weight)):
        free = [
            other
            for other in model.weights
            if model.described and other.name not in named
            if other.projection == weight.projection or (other.role, other.projection) not in spoken_for
        ]
        twin = _twin(weight, free)
        name = twin.name if twin else _free_name(weight, named)
        named[name] = Built(replace(weight, name=name, role=twin.role if twin else weight.role), matrix)
    return list(named.values())


def as_built(model: Model, whole: Answer) -> Model:
    """Return a model that no family describes with the weights and caches that the engine gave it."""
    weights = tuple(built.weight for built in built_weights(model, whole.matrices, whole.matrices))
    if model.described or not weights or weights == model.weights:
        return model
    layers = (layer for weight in weights if weight.role is not Role.VISION for layer in weight.layers)
    return replace(
        model,
        weights=weights,
        layer_count=max(model.layer_count, 1 + max(layers, default=0)),
        caches=tuple(Cache(**dict(kind)) for kind in whole.caches) or model.caches,
        top_k=max(matrix.top_k for matrix in whole.matrices),
        tied=all(weight.name != "lm_head" for weight in weights),
    )


def _worth_drawing(matrix: BuiltMatrix) -> bool:
    """Routers, convolutions and the like only count as bytes."""
    last = matrix.module.rpartition(".")[2]
    if matrix.kind in ("embedding", "head"):
        return not (matrix.layers or re.search(f"per_layer|pos|{_TOWER.pattern}", matrix.module))
    is_router = matrix.kind == "replicated" and re.search(r"gate$|router|\.wg$", matrix.module)
    return bool(matrix.layers or _TOWER.search(matrix.module)) and not (is_router or "conv" in last)


def _counterpart(matrix: BuiltMatrix, whole: Sequence[BuiltMatrix]) -> BuiltMatrix:
    def kind(each: BuiltMatrix) -> tuple[object, ...]:
        return each.module, each.kind, len(each.rows), each.experts

    first = set(matrix.layers[:1])
    return next(
        (other for other in whole if kind(other) == kind(matrix) and first <= set(other.layers)), matrix
    )


def _known_formats(model: Model, whole: Sequence[BuiltMatrix]) -> list[Format]:
    weights = list(model.weights)
    if not model.described:
        guesses = [_weight(matrix, []) for matrix in whole if matrix.layers]
        weights = apply_scheme(read_scheme(model.documents), guesses)[0]
    return [format for format in dict.fromkeys(weight.format for weight in weights) if format.quantized]


def _weight(matrix: BuiltMatrix, known: list[Format]) -> Weight:
    role, module = _role(matrix), matrix.module
    unwrapped = re.sub(r"(?<!\})\.linear$", "", module)  # Some layers wrap the matrix.
    *_, parent, projection = f".{unwrapped}".split(".")
    if projection.isdigit():
        projection = f"{parent}_{projection}"
    if matrix.experts:
        up = "gate_up_proj" if len(matrix.rows) > 1 else "up_proj"
        projection = up if matrix.kind == "experts_up" else "down_proj"
        module = f"{module.removesuffix('.routed_experts')}.0.{projection}"
    name = f"{_SECTIONS.get(role, role.value)}.{projection}"
    if role is Role.VOCAB:
        name = "lm_head" if matrix.kind == "head" else "embed_tokens"
    shape = _PARALLEL.get(matrix.kind, Parallel.COLUMN), _parts(matrix, projection), matrix.total_columns
    return Weight(name, role, *shape, matrix.layers, (module,), format_of(matrix, known), matrix.experts)


def _role(matrix: BuiltMatrix) -> Role:
    if matrix.kind in ("embedding", "head"):
        return Role.VOCAB
    if matrix.experts:
        return Role.EXPERTS
    stack, _, within = matrix.module.rpartition("{}")
    if _TOWER.search(stack or within):
        return Role.VISION
    return next((role for pattern, role in _ROLES.items() if re.search(pattern, within)), Role.MLP)


def _parts(matrix: BuiltMatrix, projection: str) -> tuple[Part, ...]:
    sizes = matrix.total_rows
    if len(sizes) == 1:
        is_vocabulary = matrix.kind in ("embedding", "head")
        return (Part("tokens" if is_vocabulary else projection.removesuffix("_proj"), sizes[0]),)
    if len(sizes) == 2 and "gate_up" in projection:
        return Part("gate", sizes[0]), Part("up", sizes[1])
    parts = [Part(f"part {number}", size) for number, size in enumerate(sizes, 1)]
    if len(matrix.heads) == 3 and len(sizes) >= 3:
        parts[0] = Part("Q", sizes[0], matrix.heads[0])
        parts[1:3] = (
            Part(name, sizes[n], matrix.heads[1], "KV heads", True) for n, name in enumerate("KV", 1)
        )
    return tuple(parts)


def _place_in_list(weight: Weight) -> tuple[int, bool]:
    return list(Role).index(weight.role), weight.parallel is Parallel.ROW and weight.role is not Role.VISION


def _twin(weight: Weight, described: list[Weight]) -> Weight | None:
    """Return the same weight as its family describes it."""

    def shape(each: Weight) -> tuple[object, ...]:
        return each.rows, each.columns, each.experts, each.role is Role.VISION, each.role is Role.VOCAB

    alike = [
        other
        for other in described
        if shape(other) == shape(weight)
        and (other.parallel is Parallel.ROW) <= (weight.parallel is not Parallel.COLUMN)
        and (not (other.layers and weight.layers) or weight.layers[0] in other.layers)
    ]
    alike.sort(key=lambda other: (other.projection != weight.projection, other.role != weight.role))
    return alike[0] if alike else None


def _free_name(weight: Weight, taken: dict[str, Built]) -> str:
    names = [weight.name]
    if weight.name in taken and weight.format != taken[weight.name].weight.format:
        names.append(f"{weight.name}[{weight.format.label}]")
    names += (f"{weight.name}[{count}]" for count in range(2, len(taken) + 3))
    return next(name for name in names if name not in taken)
