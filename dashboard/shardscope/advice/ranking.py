"""The order of the plans that meet a need, and why each stands where it does."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from shardscope.advice.cost import cost_of
from shardscope.core.findings import Status
from shardscope.core.numbers import listed
from shardscope.engines.nodes import nodes_per_server
from shardscope.planning.plan import Plan
from shardscope.planning.traffic import DEFAULT_TOKENS

TIE = 0.05
NEGLIGIBLE_PADDING = 0.01
CRITERIA = (
    "An FP8 cache ranks last, and before it a shortened context, then a pipeline within a node. The rest of the "
    f"order is the estimated cost of a layer, and within {TIE:.0%} simplicity. This does not predict throughput."
)
FP8_CACHE = "an FP8 cache, which changes the model's output"


class Tier(NamedTuple):
    """Each of these puts a plan below cheaper ones."""

    fp8_cache: bool
    shortened: bool
    pipelined: bool
    """It has more stages than nodes. Stages wait for each other, which the cost of a layer does not show."""

    @classmethod
    def of(cls, plan: Plan) -> "Tier":
        return cls(plan.launch.has_fp8_cache, plan.shortened, plan.layout.pp > nodes_per_server(plan.launch))


def ranked(candidates: Iterable[Plan], tokens: int = DEFAULT_TOKENS) -> tuple[Plan, ...]:
    """Put plans that work in the order that `CRITERIA` describes."""
    standing = {each: (Tier.of(each), cost_of(each, tokens).total) for each in candidates}
    ties: list[list[Plan]] = []
    for each in sorted(standing, key=standing.__getitem__):
        tier, cost = standing[each]
        if ties and tier == standing[ties[-1][0]][0] and cost <= standing[ties[-1][0]][1] * (1 + TIE):
            ties[-1].append(each)
        else:
            ties.append([each])
    return tuple(each for tie in ties for each in sorted(tie, key=_complexity))


def _complexity(plan: Plan) -> tuple[int, ...]:
    """Weights that are run as stored come first, then fewer kinds of parallelism, then more cache."""
    layout, memory = plan.layout, plan.memory
    assert memory
    refined = any(placed.status is Status.REFINED for placed in plan.weights.values())
    padded = memory.fullest.padding > memory.fullest.total * NEGLIGIBLE_PADDING
    copies = layout.dp * layout.attention_dp > 1
    # Plain TP needs no EP, but DP is meant to go with EP over all of its ranks.
    unusual = layout.ep != (layout.tp * layout.dp if copies else 1)
    simple = refined or padded, layout.pp, copies, plan.launch.cache.dcp, unusual
    return *simple, -(memory.cache_tokens or 0), layout.replicas


def drawbacks(plan: Plan) -> list[str]:
    """Name what the plan's tier holds against it."""
    declared = " (the checkpoint turns it on)" if plan.launch.cache.kv_cache_dtype != "fp8" else ""
    phrases = (
        FP8_CACHE + declared,
        f"a context cut to {plan.max_model_len:,} tokens",
        "a pipeline within a node, whose stages wait for each other",
    )
    return [phrase for phrase, applies in zip(phrases, Tier.of(plan), strict=True) if applies]


def drawbacks_sentence(plan: Plan) -> str:
    against = drawbacks(plan)
    return f"It has {', and '.join(against)}." if against else ""


def batch_limits(plan: Plan) -> str:
    """Name the limits that the command sets on a step, such as '32 sequences and 2,048 tokens'."""
    cache = plan.launch.cache
    sequences = cache.max_num_seqs or (plan.memory.max_sequences if plan.memory else None)
    limits = {"sequences": sequences, "tokens": cache.max_num_batched_tokens}
    return listed(f"{most:,} {unit}" for unit, most in limits.items() if most)


def are_level(plan: Plan, other: Plan, tokens: int) -> bool:
    """The estimate cannot tell which of the two is better."""
    low, high = sorted(cost_of(each, tokens).total for each in (plan, other))
    return Tier.of(plan) == Tier.of(other) and high <= low * (1 + TIE)


def dearer(plan: Plan, other: Plan, tokens: int) -> str:
    """Say by how much a layer of `plan` costs more than one of `other`, and for which part most."""
    mine, theirs = cost_of(plan, tokens), cost_of(other, tokens)
    parts = {
        "reading weights": mine.weights - theirs.weights,
        "reading the cache": mine.cache - theirs.cache,
        "communication": mine.communication - theirs.communication,
    }
    return f"{mine.total / theirs.total - 1:.0%} more, mostly for {max(parts, key=parts.__getitem__)}"


def reasons(plans: Sequence[Plan], tokens: int = DEFAULT_TOKENS) -> Iterator[str]:
    """Yield for each of the ranked plans a line on why it stands where it does."""
    tiers = [list(tier) for _, tier in groupby(plans, Tier.of)]
    number = 1
    for index, (leader, *others) in enumerate(tiers):
        avoided = [
            name
            for place, name in enumerate(("an FP8 cache", "a shortened context", "a pipeline within a node"))
            if not Tier.of(leader)[place] and any(Tier.of(tier[0])[place] for tier in tiers[index + 1 :])
        ]
        field = " of the rest" * bool(index) + f" without {listed(avoided, 'or')}" * bool(avoided)
        if not others:
            why = f"The only layout{field}."
        elif are_level(leader, others[0], tokens):
            why = f"The simplest of the cheapest layouts{field}."
        else:
            why = f"The cheapest layout{field}."
        yield f"{why} {drawbacks_sentence(leader)}".rstrip()
        anchor, anchor_number = leader, number
        for own_number, plan in enumerate(others, number + 1):
            if are_level(plan, anchor, tokens):
                why = (
                    f"Its cost is within {TIE:.0%} of no. {anchor_number}'s, which is simpler or holds more."
                )
            else:
                why = f"Against no. {number} it costs {dearer(plan, leader, tokens)}."
                anchor, anchor_number = plan, own_number
            yield f"{why} {drawbacks_sentence(plan)}".rstrip()
        number += 1 + len(others)
