"""The bytes that one GPU moves in a layer: the weights that it reads, and what it exchanges with the others."""

from collections import Counter
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from shardscope.core.errors import ShardscopeError
from shardscope.core.numbers import ceil_div
from shardscope.engines.collectives import Collective, Layer, collectives
from shardscope.model.weights import Model, Parallel, Role, Weight
from shardscope.planning.plan import Plan

DEFAULT_TOKENS = 2048
"""A busy server's step has this many: one for each request that is decoding, and a chunk of prompts."""
TOKEN_CHOICES = (1, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384)
MAX_TOKENS = 2**20

_Kinds = Counter[tuple[str, ...]]
_KINDS: WeakKeyDictionary[Model, _Kinds] = WeakKeyDictionary()


@dataclass(frozen=True, slots=True)
class Traffic:
    """One GPU moves this in one layer."""

    layers: int
    """This many of the model's layers are like this one."""
    tokens: int
    """This many go through the GPU's attention."""
    expert_tokens: int
    """This many enter its expert layer, where DP ranks may pool theirs. It is 0 in a layer without experts."""
    collectives: tuple[Collective, ...]
    read_bytes: float
    """This is expected, if each token picks its experts at random."""
    padding_bytes: float
    """This much of `read_bytes` is padding."""


def checked_tokens(tokens: object) -> int:
    if type(tokens) is not int or not 1 <= tokens <= MAX_TOKENS:
        raise ShardscopeError(f"tokens must be a whole number from 1 to {MAX_TOKENS:,}, not {tokens!r}.")
    return tokens


def traffic(plan: Plan, tokens: int) -> list[Traffic]:
    """Return that of each kind of layer, the usual one first, or nothing if the plan's sizes are not known.

    `tokens` are in flight over all GPUs. Replicas, DP ranks and pipeline stages each take an even share.
    """
    if plan.memory is None:
        return []
    layout = plan.layout
    share = ceil_div(tokens, plan.memory.caches * layout.pp)
    pooled = share * layout.attention_dp * (layout.dp if plan.engine.dp_shares_experts else 1)
    top_k = max(plan.model.top_k, 1)  # Where the config does not say, a token still reads one expert.
    found = []
    for names, count in _kinds(plan.model).items():
        placed = [plan.weights[name] for name in names if name in plan.weights]
        layer = _layer([each.weight for each in placed])
        read = padding = 0.0
        for each in placed:
            experts = each.weight.experts
            chosen = 1 - (1 - min(1, top_k / experts)) ** pooled if experts else 1
            if each.footprint:
                read += each.footprint.total * chosen
                padding += each.footprint.padding * chosen
        exchanged = collectives(plan.launch, layer, share)
        found.append(Traffic(count, share, pooled * (Role.EXPERTS in layer.roles), exchanged, read, padding))
    return sorted(found, key=lambda kind: (not kind.expert_tokens, -kind.layers))


def _kinds(model: Model) -> _Kinds:
    """Count how many layers hold each set of weights."""
    if model not in _KINDS:
        names: dict[int, list[str]] = {}
        for weight in model.weights:
            for layer in weight.layers if weight.role is not Role.VISION else ():
                names.setdefault(layer, []).append(weight.name)
        _KINDS[model] = Counter(map(tuple, names.values()))
    return _KINDS[model]


def _layer(weights: list[Weight]) -> Layer:
    outputs = [weight for weight in weights if weight.parallel is Parallel.ROW]
    hidden = max((weight.rows for weight in outputs), default=0)
    latent = next((weight.rows for weight in outputs if weight.experts), hidden)
    return Layer({weight.role for weight in weights}, hidden, latent)
