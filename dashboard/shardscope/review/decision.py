"""A review's answer: the requirement, what to run for it and why, and what the alternatives would gain and cost."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shardscope.advice.cost import cost_of
from shardscope.advice.ranking import (
    TIE,
    Tier,
    are_level,
    batch_limits,
    dearer,
    drawbacks,
    drawbacks_sentence,
    ranked,
)
from shardscope.advice.search import MAX_SEARCH_GPUS, SEARCHED
from shardscope.core.findings import Status
from shardscope.core.numbers import counted, gib, listed
from shardscope.engines.options import DEFAULTS
from shardscope.launches.fixes import layouts_for
from shardscope.measurements.serving.contest import Contest, contests
from shardscope.model.what_if import needs_new_checkpoint
from shardscope.planning.plan import Plan
from shardscope.review.comparison import titles
from shardscope.review.requirement import Requirement
from shardscope.review.review import LETTERS, Review


class TradeOff(NamedTuple):
    letter: str
    title: str
    gains: str
    costs: str


@dataclass(frozen=True)
class Decision:
    requirement: str
    letter: str
    """The recommended candidate has this letter. It is empty if none meets the need and the author chose none."""
    headline: str
    command: str
    reasons: tuple[str, ...]
    alternatives: tuple[TradeOff, ...]


def decide(review: Review) -> Decision:
    plans = review.plans
    need, names = Requirement.of(plans, review.gpus), titles(plans)
    best, contest = _best(review, plans, need)
    chosen = next((index for index, each in enumerate(review.compared) if each.chosen), best)
    first = plans[chosen or 0]
    asked = f"Serve {need.words}" if need.words else "No users or context were stated: start the model"
    requirement = f"{asked} on {need.gpus}× {first.gpu.name}."
    if chosen is None:
        reasons = [f"{LETTERS[index]} {need.shortfall(plan)}." for index, plan in enumerate(plans)]
        reasons += _beyond_the_candidates(plans[0], None, need, review.tokens)
        return Decision(requirement, "", "No candidate meets the need", "", tuple(reasons), ())
    reasons = list(_about(first, need))
    if chosen == best:
        reasons += _against_the_rest(plans, chosen, need, contest, review.tokens)
    elif best is not None:
        reasons.append(f"The author chose it over {LETTERS[best]}, which ranks first.")
    if review.compared[chosen].chosen and (note := review.compared[chosen].note.strip()):
        reasons.insert(0, f"The author's reason: {note}")
    if need.words and not need.shortfall(first) and not contest:
        reasons += _beyond_the_candidates(first, first, need, review.tokens)
    alternatives = (
        TradeOff(LETTERS[index], names[index], *_trade(plan, first, need, review.tokens))
        for index, plan in enumerate(plans)
        if index != chosen
    )
    headline = f"Run {LETTERS[chosen]}: {names[chosen]}"
    return Decision(
        requirement, LETTERS[chosen], headline, first.command, tuple(reasons), tuple(alternatives)
    )


def _is_comparable(plan: Plan, other: Plan) -> bool:
    """Neither the quality of a checkpoint nor the price of a GPU is known."""
    mine, theirs = plan.model, other.model
    return (mine.name, mine.documents, plan.gpu) == (theirs.name, theirs.documents, other.gpu)


def _best(review: Review, plans: Sequence[Plan], need: Requirement) -> tuple[int | None, Contest | None]:
    """Return the best candidate, and the contest that it won if a measurement decided.

    Of checkpoints or GPUs that do equally well, the one that the review names first is taken.
    """
    meeting = [plan for plan in plans if not need.shortfall(plan)]
    if not meeting:
        return None, None
    first = min(meeting, key=lambda plan: (plan.launch.has_fp8_cache, needs_new_checkpoint(plan.model)))
    field = [plan for plan in meeting if _is_comparable(plan, first)]
    best = ranked(field, review.tokens)[0]
    field = [plan for plan in field if plan.launch.has_fp8_cache == best.launch.has_fp8_cache]
    for contest in contests(field, review.runs):
        at_the_need = need.users in (1, contest.order[0][1].concurrency)
        if contest.clear and at_the_need and contest.results[field.index(best)]:
            return plans.index(field[contest.winner]), contest
    return plans.index(best), None


def _about(plan: Plan, need: Requirement) -> Iterator[str]:
    if shortfall := need.shortfall(plan):
        yield f"It misses the need: it {shortfall}."
    elif need.words:
        length = need.length or plan.max_model_len
        cache = "" if plan.launch.has_fp8_cache else f", with a {plan.cache_type} cache"
        yield f"It serves {counted(need.held_by(plan), 'user')} at {length:,} tokens (estimated){cache}."
    yield plan.verdict
    if against := drawbacks_sentence(plan):
        yield against
    if limits := batch_limits(plan):
        yield f"Its command limits a step to {limits}{' on each DP rank or replica' * (plan.layout.caches > 1)}."


def _against_the_rest(
    plans: Sequence[Plan], chosen: int, need: Requirement, contest: Contest | None, tokens: int
) -> Iterator[str]:
    best = plans[chosen]
    rivals = {LETTERS[i]: plan for i, plan in enumerate(plans) if i != chosen and not need.shortfall(plan)}
    if contest:
        result = contest.order[0][1]
        yield f"It was measured {contest.verdict}: {result.text} at {result.load}, {result.workload} ({result.kind})."
    elif not rivals and len(plans) > 1:
        yield f"No other candidate {'meets the need' if need.words else 'starts'}."
    groups: dict[str, list[str]] = {}
    for letter, plan in rivals.items():
        if plan.launch.has_fp8_cache > best.launch.has_fp8_cache:
            why = "It ranks above {}, where an FP8 cache changes the model's output."
        elif needs_new_checkpoint(plan.model) > needs_new_checkpoint(best.model):
            why = "It ranks above {}, for which a new checkpoint must be made."
        elif not _is_comparable(plan, best):
            why = "The evidence cannot separate it from {}: quality and the price of GPUs are not known here."
        elif contest:
            continue
        elif are_level(plan, best, tokens):
            why = f"The evidence cannot separate it from {{}}: the estimated costs are within {TIE:.0%}."
        elif not _new_drawbacks(plan, best):
            why = "Its estimated cost of a layer is below that of {}."
        else:
            why = f"It ranks above {{}}, which would take {_new_drawbacks(plan, best)[0]}."
        groups.setdefault(why, []).append(letter)
    yield from (why.format(listed(letters)) for why, letters in groups.items())


def _beyond_the_candidates(base: Plan, best: Plan | None, need: Requirement, tokens: int) -> list[str]:
    """Name a layout that is better than every candidate or, if there is none for the need, what comes closest."""
    if need.gpus > MAX_SEARCH_GPUS:
        return []
    freed = {name: DEFAULTS[name] for name in SEARCHED}
    found = layouts_for(
        base.replace(**freed, requests=need.users, max_model_len=need.length), need.gpus, tokens
    )
    if not found:
        meets = "is known to meet" if found.is_unknown else "meets"
        return [] if best else [f"No other layout {meets} the need either.", *found.remarks]
    if best and (are_level(found[0], best, tokens) or ranked([best, found[0]], tokens)[0] is best):
        return []
    return [f"{found[0].label} {'would rank higher' if best else 'would'}, and is not among the candidates."]


def _trade(plan: Plan, best: Plan, need: Requirement, tokens: int) -> tuple[str, str]:
    """Return what `plan` would gain over `best`, and what it would cost."""
    shortfall = need.shortfall(plan)
    if not plan.comes_up:
        return "Nothing.", f"It {shortfall}. {plan.verdict}"
    costs = [f"it {shortfall}"] if shortfall else []
    costs += _new_drawbacks(plan, best)
    if needs_new_checkpoint(plan.model):
        costs.append("a checkpoint that must first be made")
    elif plan.model.documents != best.model.documents:
        kind = "checkpoint" if plan.model.architecture == best.model.architecture else "model"
        costs.append(f"another {kind} ({plan.model.main_format.label}), whose quality is not measured here")
    if plan.release != best.release:
        costs.append(f"running {plan.release.label} in place of {best.release.label}")
    if need.gpus >= plan.layout.gpus > best.layout.gpus or plan.gpu != best.gpu:
        costs.append(f"{plan.layout.gpus}× {plan.gpu.name}")
    if _cost_ratio(plan, best, tokens) > 1 + TIE:
        costs.append(f"a layer costs {dearer(plan, best, tokens)} (estimated)")
    if not shortfall and need.held_by(plan) < need.held_by(best) * (1 - TIE):
        costs.append(f"room for {counted(need.held_by(plan), 'user')}, against {need.held_by(best):,}")
    if plan.status is Status.PADDED and (plan.padding_bytes or 0) > (best.padding_bytes or 0):
        costs.append(f"{gib(plan.padding_bytes or 0)} of padding a rank")
    if plan.status is Status.REFINED and best.status is Status.ALIGNED:
        costs.append("cut blocks, whose scales the engine refines")
    return _as_sentence(list(_advantages(plan, best, need, tokens))), _as_sentence(costs)


def _new_drawbacks(plan: Plan, best: Plan) -> list[str]:
    shared = [theirs for mine, theirs in zip(Tier.of(plan), Tier.of(best), strict=True) if mine]
    return [phrase for phrase, is_shared in zip(drawbacks(plan), shared, strict=True) if not is_shared]


def _advantages(plan: Plan, best: Plan, need: Requirement, tokens: int) -> Iterator[str]:
    held, against = need.held_by(plan), need.held_by(best)
    if held > against * (1 + TIE) and (need.length or plan.max_model_len == best.max_model_len):
        yield f"room for {counted(held, 'user')}, against {against:,}"
    if not need.length and plan.max_model_len > best.max_model_len:
        yield f"a context of {plan.max_model_len:,} tokens"
    if (ratio := _cost_ratio(plan, best, tokens)) < 1 / (1 + TIE):
        yield f"a layer costs {1 - ratio:.0%} less (estimated)"
    if best.launch.has_fp8_cache > plan.launch.has_fp8_cache:
        yield "a 16-bit cache"
    if Tier.of(best).pipelined > Tier.of(plan).pipelined:
        yield "no pipeline"
    if plan.layout.gpus < best.layout.gpus:
        yield f"{counted(best.layout.gpus - plan.layout.gpus, 'GPU')} free"
    if plan.status is Status.ALIGNED and best.status is not Status.ALIGNED:
        yield "nothing is cut or padded"
    if batch_limits(best) and not batch_limits(plan):
        yield "no lowered batch limit"


def _cost_ratio(plan: Plan, other: Plan, tokens: int) -> float:
    """The layers of different models are not compared."""
    shapes = {(each.model.architecture, each.model.layer_count) for each in (plan, other)}
    if len(shapes) > 1 or not (plan.comes_up and other.comes_up):
        return 1
    return cost_of(plan, tokens).total / cost_of(other, tokens).total


def _as_sentence(phrases: Sequence[str]) -> str:
    text = "; ".join(phrases) or "nothing that the evidence shows"
    return f"{text[0].upper()}{text[1:]}."
