"""The columns of the layout map: the layouts worth discussing, with everything else as in one plan."""

from collections.abc import Iterator

from shardscope.core.findings import Status
from shardscope.engines.backends import AUTO
from shardscope.model.weights import Role
from shardscope.planning.plan import Plan
from shardscope.sharding.layout import Layout

_EVERY_SIZE_UP_TO = 8


def layout_grid(plan: Plan, gpus: int) -> list[Plan]:
    """Return `plan` among every TP and EP size, and then the replicas and DP that fill `gpus`.

    Past 8 GPUs, only the usual TP sizes are taken. No column depends on which one `plan` is.
    """
    most = max(1, gpus // plan.layout.pp)
    sizes = [
        tp for tp in range(1, most + 1) if tp <= _EVERY_SIZE_UP_TO or tp in (12, 24) or tp.bit_count() == 1
    ]
    single = {tp: [_resized(plan, tp=tp, ep=ep) for ep in ep_sizes(plan, tp, 1)] for tp in sizes}
    found = [each for plans in single.values() for each in plans]
    for tp in sizes:
        if tp < most and most % tp == 0:
            found += _filling(single[tp], most // tp)
    by_layout = {each.layout: each for each in (*found, plan)}
    return [by_layout[layout] for layout in sorted(by_layout, key=_place)]


def _filling(single: list[Plan], copies: int) -> Iterator[Plan]:
    """Yield `copies` of a server that works, and as many copies of its attention around one set of experts."""
    plan, tp = single[0], single[0].layout.tp
    if working := next((each for each in single if each.works), None):
        yield working.replace(replicas=copies)
    if plan.model.experts and not fails_on_heads(plan):
        if plan.engine.has_attention_dp:
            yield _resized(plan, tp=tp * copies, attention_dp=copies, ep=tp * copies)
        else:
            yield _resized(plan, tp=tp, dp=copies, ep=tp * copies)


def _resized(plan: Plan, **sizes: int) -> Plan:
    return plan.replace(**{"dp": 1, "attention_dp": 1, "replicas": 1, **sizes})  # type: ignore[arg-type]


def _place(layout: Layout) -> tuple[int, ...]:
    return layout.gpus, layout.dp * layout.attention_dp, layout.replicas, layout.ep


def fails_on_heads(plan: Plan) -> bool:
    """Query heads must divide among the ranks. KV heads may be copied instead, if the ranks divide among them."""
    ranks = plan.layout.tp // plan.layout.attention_dp
    return plan.status is Status.REFUSED and any(
        part.heads % ranks and (index == 0 or ranks % part.heads)
        for weight in plan.model.weights
        if weight.role is Role.ATTENTION
        for index, part in enumerate(weight.parts)
        if part.heads
    )


def ep_sizes(plan: Plan, tp: int, dp: int) -> list[int]:
    """Return the EP sizes that the engine can express."""
    if plan.engine.dp_shares_experts:
        return sorted({1, tp * dp if plan.model.experts else 1})
    if plan.backends.a2a != AUTO:
        return [tp]
    return divisors(tp) if plan.model.experts else [1]


def divisors(number: int) -> list[int]:
    return [size for size in range(1, number + 1) if number % size == 0]
