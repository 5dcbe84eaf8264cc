"""What comes closest to a need that no layout meets."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import partial

from shardscope.advice.fixes import Fix, priced
from shardscope.advice.search import MAX_SEARCH_GPUS, Search
from shardscope.core.numbers import counted
from shardscope.engines.launch import Launch
from shardscope.planning.fitting import CONTEXT_STEP, with_options
from shardscope.sharding.layout import Layout


def closest(search: Search, gpus: int, tokens: int) -> Iterator[Fix]:
    """Yield the most users at this context, the longest context for these users, and the fewest GPUs that would do."""
    base = search.base
    users, length = base.launch.cache.requests, base.launch.cache.max_model_len or 0

    def best(kind: str, lead: str, count: int = gpus, **changes: int) -> Iterator[Fix]:
        for plan in search.plans(count, tokens, **changes)[:1]:
            yield priced(kind, f"{lead}: {plan.label}", plan, base, gpus)

    if most := _furthest(search, gpus, "requests", range(1, users)):
        yield from best("requests", f"{counted(most, 'user')} at this context", requests=most)
    allowed = base.engine.limits.longest_context(base.launch) or length
    lengths = range(CONTEXT_STEP, min(length, allowed + 1), CONTEXT_STEP)
    if most := _furthest(search, gpus, "max_model_len", lengths):
        yield from best("context", f"{most:,} tokens for {counted(users, 'user')}", max_model_len=most)
    if not search.only_shapes_failed and (fewest := _fewest_gpus(search, gpus)):
        yield from best("gpus", f"{fewest} GPUs", fewest)


def _furthest(search: Search, gpus: int, option: str, values: Sequence[int]) -> int:
    """Find the largest of `values` that some layout meets. A layout is looked into only if it beats the best so far."""
    best = 0
    for need in reversed(search.needs()):
        for used in range(gpus, 0, -1):
            if not (values and search.may_hold(with_options(need, **{option: values[0]}), used)):
                break
            for layout in search.layouts(used, idle=gpus - used):
                fails = partial(_fails, search, need, layout, option)
                if values and not fails(values[0]):
                    met = bisect_left(values, True, lo=1, key=fails)
                    best, values = values[met - 1], values[met:]
    return best


def _fails(search: Search, need: Launch, layout: Layout, option: str, value: int) -> bool:
    return search.settled(with_options(need, **{option: value}), layout) is None


def _fewest_gpus(search: Search, gpus: int) -> int:
    for count in range(gpus + 1, MAX_SEARCH_GPUS + 1):
        for need in reversed(search.needs()):
            if search.may_hold(need, count) and any(
                search.settled(need, each) for each in search.layouts(count)
            ):
                return count
    return 0
