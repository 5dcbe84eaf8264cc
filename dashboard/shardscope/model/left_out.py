"""Which weights the names and patterns of `ignore=` leave in 16 bits."""

from collections.abc import Iterable, Iterator, Sequence

from shardscope.core.errors import ShardscopeError
from shardscope.core.numbers import listed
from shardscope.model.quantization.names import Matcher, Test, spellings
from shardscope.model.weights import Model, Weight

MAX_PATTERNS = 100

# Routers are never quantized, but quantizers' recipes name them, and people bring those lists.
_ROUTERS = ("gate", "router", "shared_expert_gate")


def parse_patterns(ignore: str | Iterable[str]) -> list[str]:
    """Split the entries at spaces, and at commas outside a regular expression."""
    entries = list(ignore) if isinstance(ignore, Iterable) and not isinstance(ignore, str) else [ignore]
    if not all(isinstance(entry, str) for entry in entries):
        raise ShardscopeError("ignore must list names or patterns of weights, such as ['mlp.down_proj'].")
    words = (word for entry in entries for word in entry.split())
    pieces = (piece for word in words for piece in ([word] if word.startswith("re:") else word.split(",")))
    patterns = list(dict.fromkeys(filter(None, pieces)))
    if len(patterns) > MAX_PATTERNS:
        raise ShardscopeError(
            f"ignore takes at most {MAX_PATTERNS} entries. Use patterns, such as '*.o_proj'."
        )
    return patterns


def left_out(model: Model, patterns: Sequence[str]) -> dict[str, list[int]]:
    """Return the layers in which each weight is named, by the weight's name.

    The engines give one format to all that they fuse, so naming `q_proj` or one expert names the whole.
    """
    names = {
        (weight.fused_module, layer): _names(model, weight, layer)
        for weight in model.weights
        for layer in weight.layers or (0,)
    }
    known = {name for own in names.values() for name in own}
    matcher, matched = Matcher("`ignore`"), set()
    for pattern in patterns:
        test = _test(pattern, matcher)
        found = set(filter(test, known))
        if not (found or any(map(test, _routers(model)))):
            raise _no_match(model, pattern)
        matched |= found
    layers = {
        weight.name: [n for n in weight.layers or (0,) if matched.intersection(names[weight.fused_module, n])]
        for weight in model.weights
    }
    return {name: own for name, own in layers.items() if own}


def _names(model: Model, weight: Weight, layer: int) -> list[str]:
    fused = [other.name for other in model.weights if other.fused_module == weight.fused_module]
    modules = (module.format(layer) for module in (*weight.modules, weight.fused_module))
    return [*fused, *(name for module in modules for name in spellings(module))]


def _routers(model: Model) -> Iterator[str]:
    for weight in model.weights:
        for layer in weight.layers if weight.experts else ():
            block = weight.fused_module.format(layer).rpartition(".")[0]
            yield from (name for router in _ROUTERS for name in spellings(f"{block}.{router}"))


def _test(pattern: str, matcher: Matcher) -> Test:
    if pattern.startswith("re:"):
        return matcher.patterns([pattern.removeprefix("re:")])
    if set(pattern) & set("*?["):
        return matcher.glob([pattern, f"*.{pattern}"])
    return matcher.segments([pattern.removesuffix(".weight")])


def _no_match(model: Model, pattern: str) -> ShardscopeError:
    import difflib

    names = [weight.name for weight in model.weights if weight.modules]
    endings = [module.rpartition(".")[2] for weight in model.weights for module in weight.modules]
    close = difflib.get_close_matches(pattern[:200].removeprefix("re:"), {*names, *endings}, n=1)
    hint = f" Did you mean {close[0]}?" if close else ""
    return ShardscopeError(
        f"ignore: {pattern[:80]!r} matches no weight of {model.name}.{hint} Its weights are {listed(names)}."
    )
