"""What the ranks of a server exchange in one layer. Read from the source of vLLM 0.35.0 and SGLang 1.0.1."""

from collections.abc import Iterator, Set
from dataclasses import dataclass
from enum import StrEnum

from shardscope.core.gpu import Gpu
from shardscope.core.numbers import ceil_div
from shardscope.engines.backends import AUTO
from shardscope.engines.launch import Launch
from shardscope.engines.nodes import nodes_per_server
from shardscope.model.weights import Role

VALUE_BYTES = 2

_MIXERS = frozenset({Role.ATTENTION, Role.MAMBA, Role.DELTANET})
_GATHERING_BACKENDS = ("allgather_reducescatter", "naive", "pplx")
_UNDEALT_BACKENDS = ("alltoall_batched", "flashinfer_all2allv", "flashinfer_nvlink_two_sided", "moonep")
_ONE_SIDED_SINCE = "0.35"
# With TP, DP and EP together, vLLM deals a DP rank's tokens out over its TP ranks for these architectures.
# From 0.26, the first group also ends its attention with a reduce-scatter.
_SCATTERS = ("Deepseek", "GlmMoeDsa", "Kimi", "Qwen3Next", "Qwen3_5Moe")
_SCATTERS_SINCE = "0.26"
_DEALS = ("GptOss", "GraniteMoe", "Llama4", "MiMoV2", "MiniMaxM3", "NemotronH", "Qwen3Moe", "Qwen3VLMoe")
_SGLANG_SUMS_SINCE = "1.0"
_SGLANG_CUSTOM_ALL_REDUCE_BYTES = 16 * 2**20


class Operation(StrEnum):
    ALL_REDUCE = "all-reduce"
    ALL_GATHER = "all-gather"
    REDUCE_SCATTER = "reduce-scatter"
    ALL_TO_ALL = "all-to-all"


@dataclass(frozen=True, slots=True)
class Collective:
    operation: Operation
    ranks: int
    values: int
    """The values are counted in the whole buffer: after a gather, before a scatter."""
    crosses_nodes: bool

    @property
    def size_bytes(self) -> int:
        return self.values * VALUE_BYTES


@dataclass(frozen=True, slots=True)
class Layer:
    roles: Set[Role]
    hidden: int
    expert_hidden: int
    """A token has this width on its way to the experts: less than `hidden` where they work on a latent."""


_Step = tuple[Operation, int, int, int]
"""A step is an operation, its ranks, its values, and how many neighbouring GPUs those ranks are spread over."""


def collectives(launch: Launch, layer: Layer, tokens: int) -> tuple[Collective, ...]:
    """Return a layer's collectives in order. Each group of ranks with a cache of its own has `tokens` tokens."""
    layout = launch.layout
    on_node = layout.gpus // layout.replicas // nodes_per_server(launch)
    steps = _vllm if launch.release.engine == "vllm" else _sglang
    return tuple(
        Collective(operation, ranks, values, spread > on_node)
        for operation, ranks, values, spread in steps(launch, layer, tokens)
        if ranks > 1
    )


def _vllm(launch: Launch, layer: Layer, tokens: int) -> Iterator[_Step]:
    layout, architecture = launch.layout, launch.model.architecture
    tp, dp, server = layout.tp, layout.dp, layout.gpus // layout.replicas
    own, everyones = tokens * layer.hidden, tokens * dp * layer.expert_hidden
    routed = Role.EXPERTS in layer.roles
    dealt = routed and min(tp, dp, layout.ep) > 1 and architecture.startswith(_SCATTERS + _DEALS)
    dealt = dealt and launch.backends.a2a not in _UNDEALT_BACKENDS
    if layer.roles & _MIXERS:
        scatters = architecture.startswith(_SCATTERS) and launch.release.since(_SCATTERS_SINCE)
        yield Operation.REDUCE_SCATTER if dealt and scatters else Operation.ALL_REDUCE, tp, own, tp
    if _has_dense_mlp(layer):
        yield Operation.ALL_REDUCE, tp, own, tp
    if not routed:
        return
    # Without DP, every rank has every token already: EP sends nothing to the experts, and only sums after them.
    if dp > 1 and layout.ep > 1 and _dispatches(launch):
        yield from _dispatch(launch, layer, ceil_div(tokens, tp) if dealt else tokens, server)
    elif dp > 1:
        ranks = tp * dp if dealt else dp
        yield Operation.ALL_GATHER, ranks, everyones, server
        yield Operation.REDUCE_SCATTER, ranks, everyones, server
    yield Operation.ALL_GATHER if dealt else Operation.ALL_REDUCE, tp, own, tp


def _dispatches(launch: Launch) -> bool:
    """Tell whether vLLM uses an all-to-all. By default it does only for some formats on one B200 or B300 node."""
    if launch.backends.a2a != AUTO:
        return launch.backends.a2a not in _GATHERING_BACKENDS
    return (
        launch.release.since(_ONE_SIDED_SINCE)
        and launch.gpu.sm in (100, 103)
        and nodes_per_server(launch) == 1
        and launch.model.main_format.kind in ("16bit", "nvfp4", "fp8_block")
    )


def _sglang(launch: Launch, layer: Layer, tokens: int) -> Iterator[_Step]:
    tp, groups = launch.layout.tp, launch.layout.attention_dp
    attention, own = tp // groups, tokens * layer.hidden
    everyones, routed = own * groups, Role.EXPERTS in layer.roles
    mlps = routed + _has_dense_mlp(layer)
    dispatches = routed and launch.backends.a2a != AUTO
    if not mlps or (groups == 1 and not dispatches):
        if layer.roles & _MIXERS:
            yield Operation.ALL_REDUCE, attention, own, attention
        yield from [(Operation.ALL_REDUCE, tp, own, tp)] * mlps
    elif not dispatches and _gathers_by_summing(launch, everyones):
        yield Operation.ALL_REDUCE, tp, everyones, tp
        back = Operation.REDUCE_SCATTER if tp == groups == launch.layout.ep else Operation.ALL_REDUCE
        yield back, tp, everyones, tp
    else:
        yield Operation.REDUCE_SCATTER, attention, own, attention
        if dispatches:
            yield from _dispatch(launch, layer, ceil_div(tokens, attention), tp)
        else:
            yield Operation.ALL_GATHER, tp, everyones, tp
            yield Operation.REDUCE_SCATTER, tp, everyones, tp
        yield Operation.ALL_GATHER, attention, own, attention


def _gathers_by_summing(launch: Launch, values: int) -> bool:
    """SGLang prefers its own all-reduce, which needs NVLink for more than two GPUs and has a fixed buffer."""
    linked = launch.layout.tp == 2 or has_nvlink(launch.gpu)
    fits = values * VALUE_BYTES <= _SGLANG_CUSTOM_ALL_REDUCE_BYTES
    return launch.release.since(_SGLANG_SUMS_SINCE) and linked and fits and nodes_per_server(launch) == 1


def has_nvlink(gpu: Gpu) -> bool:
    return "nvlink" in (gpu.interconnect or "").lower()


def _dispatch(launch: Launch, layer: Layer, tokens: int, spread: int) -> list[_Step]:
    """A copy of each of a rank's tokens goes to each expert that it chose, and back."""
    values = tokens * launch.model.top_k * layer.expert_hidden
    return [(Operation.ALL_TO_ALL, launch.layout.ep, values, spread)] * 2


def _has_dense_mlp(layer: Layer) -> bool:
    """A shared expert's output is summed together with the routed experts'."""
    return Role.MLP in layer.roles or (Role.SHARED in layer.roles and Role.EXPERTS not in layer.roles)
