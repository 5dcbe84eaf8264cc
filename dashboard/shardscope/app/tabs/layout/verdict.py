"""The verdict: one sentence, the engine's own error, the ways out, and how well it is known."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from shardscope.advice.fixes import Fix
from shardscope.app.state import State
from shardscope.app.tabs.layout import asking
from shardscope.app.ui.component import Component
from shardscope.app.ui.kit import templates
from shardscope.app.ui.pane import HtmlPane
from shardscope.app.ui.workers import LatestOnly
from shardscope.core.html import stylesheet
from shardscope.core.numbers import gib
from shardscope.engines.releases import ENGINES
from shardscope.model.likeness import closest_family
from shardscope.model.what_if import what_if

MOST_FIXES = 4
_CSS = stylesheet(__file__, "verdict.css") + asking.CSS
_HTML = templates(__file__, gib=gib, ENGINES=ENGINES)


class Verdict(Component):
    def __init__(self, state: State) -> None:
        super().__init__()
        self._state = state
        self.layout = HtmlPane(self._apply, css=_CSS)
        self._fixes: dict[str, Fix] = {}
        self._family: str | None = None
        self._search = LatestOnly()
        self._found: Sequence[Fix] | None = None
        self._asking = asking.Asking(state, lambda: self._show(self._found))
        self._draw()
        state.param.watch(self._draw, ["plan", "gpus", "example", "presenting"])

    def _draw(self, *_: Any) -> None:
        state = self._state
        self._search.run(partial(state.plan.fixes, gpus=state.gpus), self._show, partial(self._show, None))

    def _show(self, found: Sequence[Fix] | None) -> None:
        """`found` is None while the search goes on."""
        self._found = found
        state, shown = self._state, found and found[:MOST_FIXES]
        self._fixes = {fix.label: fix for fix in shown or ()}
        plan = state.plan
        self._family = None if plan.model.described or plan.by_engine else closest_family(plan.model)
        self.layout.html = _HTML.verdict(
            plan, *plan.outcome, state.example, shown, self._family, state.presenting, self._asking.html
        )

    def _apply(self, action: str) -> None:
        state = self._state
        if action in self._fixes:
            state.move_to(self._fixes[action].plan)
        elif action == "learn":
            state.param.update(tab="learn", step=0)
        elif action in ("launch", "compare"):
            state.tab = action
        elif action == "like" and self._family:
            with state.reporting():
                state.change(what_if(state.plan.model, like=self._family))
        else:
            self._asking.act(action)
