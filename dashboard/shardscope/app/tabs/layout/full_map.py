"""The layout map as a live component. A click opens that layout, and that weight."""

from functools import partial
from typing import Any

from shardscope.app.state import State
from shardscope.app.ui.component import Component
from shardscope.app.ui.pane import HtmlPane
from shardscope.app.ui.workers import LatestOnly
from shardscope.figures import layouts


class LayoutMap(Component):
    def __init__(self, state: State, *, detailed: bool = True) -> None:
        super().__init__()
        self._state, self._drawing, self.detailed = state, LatestOnly(), detailed
        self.layout = HtmlPane(self._open, css=layouts.STYLESHEET)
        self._show(self._work()())
        state.param.watch(self.redraw, ["plan", "gpus", "runs", "timings", "tokens"])

    def redraw(self, *_: Any) -> None:
        self._drawing.run(self._work(), self._show)

    def _work(self) -> partial[layouts.DrawnMap]:
        state = self._state
        prices: dict[str, Any] = {"tokens": state.tokens, "timings": state.timings} if self.detailed else {}
        return partial(
            layouts.layout_map, state.plan, state.gpus, runs=state.runs, detailed=self.detailed, **prices
        )

    def _show(self, drawn: layouts.DrawnMap) -> None:
        self._choices, self.layout.html = drawn.choices, drawn.html

    def _open(self, action: str) -> None:
        if action not in self._choices:
            return
        state, (layout, weight) = self._state, self._choices[action]
        with state.reporting():
            plan = state.plan.replace(**layout.to_dict())  # type: ignore[arg-type]
            if weight:
                state.open(plan, weight=weight)
            else:
                state.move_to(plan)
