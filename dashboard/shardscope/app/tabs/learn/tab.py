"""The Learn tab: a toy matrix, then the examples, one screen each."""

from itertools import groupby
from typing import Any

from panel.io import hold

from shardscope.advice.examples import EXAMPLES
from shardscope.app.state import State
from shardscope.app.tabs.learn import pane
from shardscope.app.tabs.learn.lessons import Lesson, lesson_of
from shardscope.app.tabs.learn.terms import TERMS
from shardscope.app.tabs.learn.toy import TOY_TERMS, ToyStep
from shardscope.app.ui.component import Tab
from shardscope.app.ui.kit import card, column, templates
from shardscope.core.html import Html
from shardscope.figures.teaching.strip import strips_svg

STEPS = ("A toy matrix", *(example.title for example in EXAMPLES))
_HTML = templates(__file__, STEPS=STEPS, TERMS=TERMS)


class Learn(Tab):
    def __init__(self, state: State) -> None:
        super().__init__()
        self._state = state
        self._lesson: Lesson | None = None
        self._steps, self._page = pane(self._act, margin=(0, 0, 8, 0)), pane(self._act)
        self._toy = column(ToyStep(state, self._act, _HTML.foot(TOY_TERMS, 0)))
        self.layout = column(self._steps, card(self._toy, self._page, padding="12px 16px"), max_width=1400)
        self._draw()
        state.param.watch(self._draw, ["step", "dark"])

    def _act(self, action: str) -> None:
        steps = {f"step {index}": index for index in range(len(STEPS))}
        attempts = self._lesson.attempts if self._lesson else ()
        plans = {f"attempt {index}": one.plan for index, one in enumerate(attempts) if one.plan}
        if action in steps:
            self._state.step = steps[action]
        elif action in plans:
            self._state.open(plans[action], weight=EXAMPLES[self._state.step - 1].weight, tab="layout")
        elif action == "trained":
            self._state.param.update(tab="live", example=None)
        elif action == "example" and self._lesson:
            self._state.open_example(EXAMPLES[self._state.step - 1])

    def _draw(self, *_: Any) -> None:
        self._lesson = lesson_of(EXAMPLES[self._state.step - 1]) if self._state.step else None
        with hold():
            self._steps.html = _HTML.steps(self._state.step)
            self._toy.visible = self._lesson is None
            self._page.html = (
                _lesson_html(self._lesson, self._state.step, self._state.dark) if self._lesson else ""
            )


def _lesson_html(lesson: Lesson, step: int, dark: bool) -> Html:
    strips = iter(strips_svg([attempt.strip for attempt in lesson.attempts if attempt.strip], dark=dark))
    pictures = [next(strips) if attempt.strip else "" for attempt in lesson.attempts]
    # Neighbouring releases that end alike are one entry.
    alike = groupby(lesson.releases, key=lambda plan: [finding.rule for finding in plan.findings])
    return _HTML.lesson(lesson, step, [list(plans) for _, plans in alike], pictures)
