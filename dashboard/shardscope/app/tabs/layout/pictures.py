"""The matrix view and the layout map as live components, drawn for the room that they are given."""

from typing import Any

import panel as pn
from bokeh.events import DoubleTap, PressUp, Tap
from panel.io import push_notebook
from panel.viewable import Viewable, Viewer

from shardscope.app.selection import Selection
from shardscope.app.state import State
from shardscope.app.ui.background import Background
from shardscope.app.ui.kit import button, column, one_update
from shardscope.app.ui.pane import HtmlPane
from shardscope.figures.canvas import Canvas
from shardscope.figures.layout_map import view as layout_map
from shardscope.figures.layout_map.columns import FOLDED, Choice
from shardscope.figures.matrix import view as matrix
from shardscope.figures.scene import Scene

SMALLEST = 320, 300
"""Below this the picture is hidden or still being laid out."""
LARGEST = 4000
_CORNER = {"position": "absolute", "right": "16px", "bottom": "5px", "font-size": "11px"}


class _Picture(Viewer):
    def __init__(self, name: str, size: tuple[int, int], *, tools: bool) -> None:
        super().__init__()
        self._size, self._zoom = size, 1.0
        self._canvas = Canvas(name, self._scene(), tools=tools)
        self._canvas.plot.update(sizing_mode="stretch_width", width=None)
        self._pane = pn.pane.Bokeh(self._canvas.plot, margin=0, sizing_mode="stretch_width")
        self._canvas.plot.on_change("inner_width", self._resized)

    def magnify(self, zoom: float) -> None:
        """Draw for less room, and enlarge that to fill the same room."""
        if zoom != self._zoom:
            self._zoom = zoom
            self._redraw()

    def _scene(self) -> Scene:
        raise NotImplementedError

    def _resized(self, attr: str, old: Any, new: Any) -> None:
        side = attr == "inner_height"
        if SMALLEST[side] <= new <= LARGEST and abs(new - self._size[side]) > 1:
            self._size = (self._size[0], new) if side else (new, self._size[1])
            self._redraw()

    def _redraw(self, *_: Any) -> None:
        self._show(self._scene())

    def _show(self, scene: Scene) -> None:
        with one_update():
            self._canvas.show(scene, self._zoom)
        push_notebook(self._pane)

    def __panel__(self) -> Viewable:
        return self._pane


class MatrixView(_Picture):
    """With `fill`, it takes the height of its container."""

    def __init__(self, selection: Selection, *, fill: bool = False) -> None:
        self._selection = selection
        super().__init__("matrix", (matrix.WIDTH, matrix.HEIGHT), tools=True)
        if fill:
            # Not stretch_both, which Panel would pass up to every container of the page.
            self._pane.styles = {"position": "absolute", "width": "100%", "height": "100%"}
            self._canvas.plot.on_change("inner_height", self._resized)
        selection.param.watch(self._redraw, ["plan", "weight", "dark"])

    def _scene(self) -> Scene:
        selection = self._selection
        width, height = (round(side / self._zoom) for side in self._size)
        weight = selection.weight if selection.weight in selection.plan.weights else None
        return matrix.matrix_scene(selection.plan, weight, width=width, height=height, dark=selection.dark)


class LayoutMap(_Picture):
    """A click opens that layout and weight."""

    def __init__(self, state: State) -> None:
        self._state, self._drawing, self._unfolded = state, Background(), False
        self._fold = HtmlPane(self._toggle, sizing_mode=None, styles=_CORNER)
        super().__init__("layout_map", (layout_map.WIDTH, 0), tools=False)
        # To Bokeh, a click soon after another is a double tap, even on another cell, and a slow one a press.
        for click in (Tap, DoubleTap, PressUp):
            self._canvas.plot.on_event(click, self._open)
        self._pane.stylesheets = [":host { cursor: pointer }"]
        state.param.watch(self._redraw, ["plan", "weight", "gpus", "runs", "timings", "tokens", "dark"])
        self._show_fold(self._canvas.scene)
        self._column = column(self._pane, self._fold, styles={"position": "relative"})

    def _scene(self) -> Scene:
        state = self._state
        return layout_map.layout_map_scene(
            state.plan,
            state.gpus,
            weight=state.weight,
            runs=state.runs,
            width=self._size[0],
            dark=state.dark,
            tokens=state.tokens,
            timings=state.timings,
            unfolded=self._unfolded,
        )

    def _show(self, scene: Scene) -> None:
        self._show_fold(scene)
        super()._show(scene)

    def _show_fold(self, scene: Scene) -> None:
        """A real button, so that the keyboard reaches it."""
        offered = self._unfolded or any(tip.target == FOLDED for tip in scene.tips)
        label, expanded = ("Show fewer", "true") if self._unfolded else ("Show all", "false")
        self._fold.html = button("fold", label, class_="link", aria_expanded=expanded) if offered else ""

    def _toggle(self, *_: Any) -> None:
        self._unfolded = not self._unfolded
        self._redraw()

    def _redraw(self, *_: Any) -> None:
        """Many layouts, or many imported runs, take a while."""
        self._drawing.run(self._scene, self._show)

    def _open(self, event: Any) -> None:
        choice = self._canvas.scene.target_at(event.x, event.y)
        if not isinstance(choice, Choice):
            return
        if choice.plan.layout == self._state.plan.layout:
            self._state.weight = choice.weight
        else:
            self._state.open(choice.plan, weight=choice.weight)

    def __panel__(self) -> pn.Column:
        return self._column
