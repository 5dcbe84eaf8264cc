"""The candidates' memory bars and matrix views. Their figures are made once, and show new scenes."""

from collections.abc import Callable, Sequence
from functools import partial

import panel as pn

from shardscope.app.ui.background import Background
from shardscope.app.ui.kit import card, column, mark_outdated, one_update
from shardscope.app.ui.pane import HtmlPane
from shardscope.core.html import Html
from shardscope.figures.canvas import Canvas
from shardscope.figures.matrix.view import matrix_scene
from shardscope.figures.memory import memory_scene
from shardscope.figures.scene import Scene
from shardscope.review.comparison import bar_labels, titles
from shardscope.review.review import LETTERS, Candidate
from shardscope.review.table import STYLESHEET, title_html

# Drawn for a projector, and stretched in a wider window: the boxes grow, and the words do not.
HALF_WIDTH, FULL_WIDTH, HEIGHT = 490, 960, 430
_MEMORY = Html('<b>Memory of the fullest rank</b> <span class="tag">computed</span>')


class _Slot:
    def __init__(self, name: str, title: HtmlPane, *, tools: bool, **card_style: str) -> None:
        self._name, self._tools, self.title = name, tools, title
        self._canvas: Canvas | None = None
        self._drawing = Background()
        self.layout = card(title, visible=False, **card_style)

    def draw(self, scene: Callable[[], Scene]) -> None:
        self._drawing.run(
            partial(self._prepare, scene), self._show, partial(mark_outdated, self.layout, True)
        )

    def _prepare(self, scene: Callable[[], Scene]) -> Scene | Canvas:
        return scene() if self._canvas else Canvas(self._name, scene(), tools=self._tools)

    def _show(self, picture: Scene | Canvas) -> None:
        with one_update():
            if isinstance(picture, Canvas):
                self._canvas = picture
                picture.plot.update(sizing_mode="stretch_width", width=None)
                self.layout.append(pn.pane.Bokeh(picture.plot, margin=0, sizing_mode="stretch_width"))
            elif self._canvas:
                self._canvas.show(picture)
            mark_outdated(self.layout, False)


class Pictures:
    def __init__(self) -> None:
        self._memory = _Slot("candidates-memory", HtmlPane(html=_MEMORY), tools=False)
        self._matrices = [
            _Slot(
                f"candidate-{letter}",
                HtmlPane(css=STYLESHEET, margin=(0, 16)),
                tools=True,
                padding="10px 0 4px",
            )
            for letter in LETTERS
        ]
        self._drawn: dict[str, tuple[object, ...]] = {}
        grid = {"display": "grid", "grid-template-columns": "repeat(2, minmax(0, 1fr))", "gap": "10px"}
        self.layout = column(*(slot.layout for slot in self._matrices), styles=grid)
        self.memory = self._memory.layout

    def draw(self, candidates: Sequence[Candidate], dark: bool) -> None:
        plans = [candidate.plan for candidate in candidates]
        bars = [
            (label, p, p.memory.fullest if p.memory else None)
            for label, p in zip(bar_labels(plans), plans, strict=True)
        ]
        self._memory.draw(partial(memory_scene, bars, width=FULL_WIDTH, dark=dark))
        self.memory.visible = True
        for letter, title, candidate, slot in zip(
            LETTERS, titles(plans), candidates, self._matrices, strict=False
        ):
            slot.title.html = title_html(letter, title)
            alone = len(candidates) % 2 == 1 and letter == LETTERS[len(candidates) - 1]
            width = FULL_WIDTH if alone else HALF_WIDTH
            inputs = (candidate.plan, candidate.weight, width, dark)
            if self._drawn.get(letter) != inputs:
                self._drawn[letter] = inputs
                slot.layout.styles = {**slot.layout.styles, "grid-column": f"span {2 if alone else 1}"}
                slot.draw(
                    partial(
                        matrix_scene, candidate.plan, candidate.weight, width=width, height=HEIGHT, dark=dark
                    )
                )
        for index, slot in enumerate(self._matrices):
            slot.layout.visible = index < len(candidates)
