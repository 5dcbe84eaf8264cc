"""What the ranking orders layouts by. It leaves out all that they share, such as the arithmetic."""

from typing import NamedTuple

from shardscope.core.gpu import shipped_gpus
from shardscope.core.numbers import ceil_div
from shardscope.engines.collectives import Collective, Operation
from shardscope.engines.memory import attention_ranks
from shardscope.engines.nodes import gpus_per_node
from shardscope.model.weights import Role
from shardscope.planning.collective_times import estimated_time
from shardscope.planning.plan import Plan
from shardscope.planning.traffic import traffic

CACHED_PER_TOKEN = 256
"""A step's tokens come from requests that stay cached while they answer: this is the length of a short answer."""


class Cost(NamedTuple):
    """A cost holds the estimated microseconds of the average layer, on one GPU."""

    weights: float
    cache: float
    communication: float
    turns: float
    """It is above 1 if the cache is too small to keep a step full, so that the weights are read again."""

    @property
    def total(self) -> float:
        return self.weights + self.cache + self.communication

    @property
    def parts(self) -> str:
        parts = (
            f"{self.weights:,.0f} weights + {self.cache:,.0f} cache + {self.communication:,.0f} communication"
        )
        return parts + (f", in {self.turns:.1f} turns for want of cache" if self.turns >= 1.05 else "")


def cost_of(plan: Plan, tokens: int) -> Cost:
    """Estimate a working plan's cost for a step of `tokens` over all GPUs, and at least one for each request."""
    memory, requests = plan.memory, plan.launch.cache.requests
    assert memory
    tokens = max(tokens, requests)
    held = (memory.cache_tokens or 0) // CACHED_PER_TOKEN if memory.cache_tokens else tokens
    at_once = min(tokens, max(held, requests))
    turns = tokens / at_once
    kinds = traffic(plan, at_once)
    layers = sum(kind.layers for kind in kinds) or 1
    # Bytes a microsecond. A profile that states no bandwidth is ranked as if it had an H100's.
    speed = 1000 * (plan.gpu.bandwidth_gb_s or shipped_gpus()["h100"].bandwidth_gb_s or 1)
    read = sum(kind.layers * kind.read_bytes for kind in kinds)
    exchanged = sum(
        kind.layers * estimated_time(collective, plan.gpu, plan.release.engine)
        for kind in kinds
        for collective in kind.collectives
    )
    exchanged += _dcp_time(plan)
    cached = memory.tightest.request_bytes * requests / memory.caches
    return Cost(turns * read / speed / layers, cached / speed / layers, turns * exchanged / layers, turns)


def _dcp_time(plan: Plan) -> float:
    """In each layer with a cache, DCP ranks gather the queries of the decoding requests and scatter the results."""
    launch, dcp = plan.launch, plan.launch.cache.dcp
    cache = max(
        (each for each in plan.model.caches if not each.window), key=lambda each: each.width, default=None
    )
    if dcp == 1 or cache is None:
        return 0
    heads = max(weight.parts[0].heads for weight in plan.model.weights if weight.role is Role.ATTENTION)
    width = cache.width if cache.latent else cache.width // 2  # Otherwise it is that of a key and a value.
    queries = ceil_div(launch.cache.requests, plan.layout.caches) * heads * dcp // attention_ranks(launch)
    steps = (
        Collective(operation, dcp, queries * width, dcp > gpus_per_node(launch))
        for operation in (Operation.ALL_GATHER, Operation.REDUCE_SCATTER)
    )
    return len(cache.layers) * sum(estimated_time(step, plan.gpu, plan.release.engine) for step in steps)
