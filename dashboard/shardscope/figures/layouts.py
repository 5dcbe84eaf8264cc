"""The layout map: a line for each layout, which spends ink only on what is wrong with it and on what was measured."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from shardscope.advice.grid import fails_on_heads, layout_grid
from shardscope.core.findings import Status
from shardscope.core.html import Html, macros, stylesheet
from shardscope.core.numbers import GIB
from shardscope.figures.theme import MARKS
from shardscope.measurements.price import NEAR, price_note, price_of
from shardscope.measurements.serving.contest import contests
from shardscope.measurements.serving.overlay import Result, headline, results_elsewhere, results_for
from shardscope.planning.plan import Plan
from shardscope.planning.traffic import DEFAULT_TOKENS
from shardscope.sharding.layout import Layout

USUAL_GPUS = 8
MOST_LINES = 16
STYLESHEET = stylesheet(__file__, "layouts.css")
_HTML = macros(__file__, Status=Status, GIB=GIB, MARKS=MARKS, NEAR=NEAR)


@dataclass(frozen=True)
class DrawnMap:
    html: Html
    choices: dict[str, tuple[Layout, str]]
    """Each button's action opens this layout and weight. An empty weight is the worst one."""


def layout_map(
    plan: Plan,
    gpus: int,
    *,
    runs: pd.DataFrame | None = None,
    tokens: int = DEFAULT_TOKENS,
    timings: pd.DataFrame | None = None,
    detailed: bool = True,
) -> DrawnMap:
    """A `detailed` map has every layout, the weights at fault and each layer's price."""
    plans = layout_grid(plan, gpus)
    failing = [] if detailed else [each for each in plans if each is not plan and fails_on_heads(each)]
    shown = [each for each in plans if each not in failing]
    if not detailed and len(shown) > MOST_LINES:
        shown = _most_telling(plan, shown, [each for each in shown if results_for(each, runs)])
    contest = next(iter(contests(shown, runs)), None)
    results = _results(shown, runs, contest.results if contest else [None] * len(shown))
    elsewhere = [*results_elsewhere(plan, runs, shown=[each.layout for each in results])]
    # These are worth showing, but their line is taken.
    elsewhere += [
        other
        for each in results
        for other in headline(each, runs)
        if other != results[each] and other.layout == each.layout
    ]
    html = _HTML.layout_map(
        plan,
        shown,
        results,
        sorted(dict.fromkeys(elsewhere), key=lambda result: bool(result.caveat)),
        contest,
        {each: price_of(each, tokens, timings) for each in shown} if detailed else None,
        price_note(tokens),
        sorted(
            {each.layout.tp: each for each in reversed(failing)}.values(), key=lambda each: each.layout.tp
        ),
        len(plans) - len(shown) - len(failing),
    )
    choices = {
        f"{each.layout.label}|{weight}".removesuffix("|"): (each.layout, weight)
        for each in plans
        for weight in ("", *(name for name, placed in each.weights.items() if detailed and placed.findings))
    }
    return DrawnMap(html, choices)


def _most_telling(plan: Plan, plans: Sequence[Plan], measured: Collection[Plan]) -> list[Plan]:
    """Keep `plan`, then those that work, that were measured, and that use the most GPUs."""

    def interest(each: Plan) -> tuple[int, ...]:
        layout = each.layout
        partial_ep = layout.ep not in (1, layout.tp * layout.dp)
        # Of those that fail, plain TP says the most.
        fails = 0 if each.works else 1 + (layout.ep > 1) + (layout.dp * layout.attention_dp > 1)
        return each is not plan, fails, each not in measured, partial_ep, -layout.gpus

    kept = sorted(plans, key=interest)[:MOST_LINES]
    return [each for each in plans if each in kept]


def _results(
    plans: Sequence[Plan], runs: pd.DataFrame | None, entered: Sequence[Result | None]
) -> dict[Plan, Result]:
    """Choose the figure for each layout's line. One that is entered in a contest comes first."""
    layouts, results = {each.layout for each in plans}, {}
    for each, entry in zip(plans, entered, strict=True):
        # A run on another release or a patched build says nothing about a layout that fails.
        found = [result for result in results_for(each, runs) if each.works or result.exact]
        if each.layout.replicas > 1 and replace(each.layout, replicas=1) in layouts:
            found = [result for result in found if result.layout == each.layout]
        if result := entry or next(iter(found), None):
            results[each] = result
    return results
