"""Two tables of other plans to choose from: the fixes with their price, and every layout that works."""

from collections.abc import Sequence
from functools import partial

from shardscope.advice.cost import cost_of
from shardscope.advice.fixes import Fix
from shardscope.advice.padding import command_that_pads
from shardscope.advice.ranking import CRITERIA, reasons
from shardscope.advice.search import MAX_SEARCH_GPUS, SEARCHED
from shardscope.app.state import State
from shardscope.app.tabs.launch import pane
from shardscope.app.tabs.launch.parts import status, tokens
from shardscope.app.ui.component import Component
from shardscope.app.ui.kit import heading, hint, paragraph, templates
from shardscope.app.ui.workers import LatestOnly
from shardscope.core.numbers import gib, listed
from shardscope.engines.options import DEFAULTS, OPTIONS
from shardscope.figures.memory import PARTS, part_colours
from shardscope.figures.theme import palette
from shardscope.launches.fixes import layouts_for
from shardscope.launches.pasted import launch_of
from shardscope.measurements.price import price_note, price_of
from shardscope.measurements.serving.overlay import headline
from shardscope.planning.plan import Plan
from shardscope.planning.results import BEST, Layouts
from shardscope.planning.verdict import need_of

_HTML = templates(__file__, PARTS=PARTS, BEST=BEST, gib=gib, headline=headline, status=status, tokens=tokens)


class _Table(Component):
    """A row's button opens that row's plan."""

    def __init__(self, state: State) -> None:
        super().__init__()
        self._state = state
        self._plans: dict[str, Plan] = {}
        self.layout = pane(self._act)
        self._search = LatestOnly()

    def _act(self, action: str) -> None:
        if action in self._plans:
            self._state.open(self._plans[action], weight=self._state.weight)

    def stop(self) -> None:
        self._search.stop()

    def _wait(self, title: str) -> None:
        self._plans = {}
        self.layout.html = heading(title) + paragraph("Searching…", role="status")


class FixTable(_Table):
    def draw(self) -> None:
        search = partial(self._state.plan.fixes, gpus=self._state.gpus)
        self._search.run(search, self._show, partial(self._wait, "Fixes"))

    def _show(self, fixes: Sequence[Fix]) -> None:
        state = self._state
        self._plans = {fix.label: fix.plan for fix in fixes}
        plan, launch = state.plan, launch_of(state.plan)
        waivable = listed(launch.waivable(plan)) if launch else ""
        if launch and waivable:
            self._plans["allow"] = launch.allowing(plan)
        self.layout.html = _HTML.fixes(
            plan, fixes, waivable, command_that_pads(plan), part_colours(palette(state.dark))
        )


class LayoutTable(_Table):
    def __init__(self, state: State) -> None:
        super().__init__(state)
        self._all = False

    def _act(self, action: str) -> None:
        if action == "more":
            self._all = not self._all
            self.draw()
        elif action == "free":
            self._state.change(**{name: DEFAULTS[name] for name in SEARCHED})
        elif action == "review":
            self._state.tab = "compare"
        super()._act(action)

    def draw(self) -> None:
        plan, gpus = self._state.plan, min(self._state.gpus, MAX_SEARCH_GPUS)
        need = f"{need_of(plan.launch)} on " if plan.states_need else ""
        title = f"Layouts for {need}{gpus}× {plan.gpu.name} on {plan.release.label}"
        show = partial(self._show, plan, gpus, title)
        self._search.run(
            partial(layouts_for, plan, gpus, self._state.tokens), show, partial(self._wait, title)
        )

    def _show(self, plan: Plan, gpus: int, title: str, found: Layouts) -> None:
        state, shown = self._state, found if self._all else found[:BEST]
        self._plans = {each.label: each for each in shown}
        self._plans |= {fix.label: fix.plan for fix in (*found.closest, *found.other_formats)}
        rows = [
            (each, why, cost_of(each, state.tokens), price_of(each, state.tokens, state.timings))
            for each, why in zip(shown, reasons(found, state.tokens), strict=False)
        ]
        kept = [
            f"{OPTIONS[name].label} {plan.chosen[name]}"
            for name in SEARCHED
            if plan.chosen[name] != DEFAULTS[name]
        ]
        table = _HTML.layouts(found, rows, plan.label, gpus, state.runs, listed(kept))
        self.layout.html = (
            heading(title, CRITERIA if found else "")
            + table
            + hint(price_note(state.tokens) if found else "")
        )
