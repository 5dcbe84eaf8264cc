"""The picture with its breadcrumb: from the whole model down to one value, by wheel, click or keyboard."""

from dataclasses import replace
from functools import partial
from typing import Any

import panel as pn
from panel.viewable import Viewer

from shardscope.app.access import Access
from shardscope.app.selection import Selection
from shardscope.app.tabs.layout.values import ValueReader, ValuesRead
from shardscope.app.ui.form import Fields, Form
from shardscope.app.ui.kit import column, one_update, templates
from shardscope.app.ui.picture import Picture, Point
from shardscope.app.ui.workers import LatestOnly
from shardscope.core.html import stylesheet
from shardscope.core.numbers import gib
from shardscope.figures.matrix.heat import regions_of
from shardscope.figures.picture import picture_scene
from shardscope.figures.place import PLACE_READERS, Cell, Colour, View, Zoom
from shardscope.figures.sight import Sight, sight_of

USUAL_ROOM = 880, 620
_CSS = stylesheet(__file__, "zoomable.css")
_HTML = templates(__file__, Zoom=Zoom, View=View, Colour=Colour, gib=gib)
BAR_HEIGHT = 36
# The bar of values lies over the picture's foot, so that the room is the same with it and without.
_FILLING = {"--above": f"{BAR_HEIGHT}px"}
_AT_FOOT = {"position": "absolute", "bottom": "0", "background": "var(--ss-surface)"}


class Zoomable(Viewer):
    """With `fill`, its `parts` take the height of the container that they are put in."""

    def __init__(self, selection: Selection, access: Access, *, fill: bool = False) -> None:
        super().__init__()
        self._selection, self._values = selection, ValueReader(access)
        self._reading = LatestOnly(in_thread=True)
        self._checkpoint = ""
        self._values_read, self._enlarged, self._naming = ValuesRead(), 1.0, False
        self._model = selection.plan.model.name
        self._bar = Form(self._submit, css=_CSS)
        self._source = Form(self._submit, css=_CSS, styles=_AT_FOOT if fill else {})
        self.picture = Picture(
            "matrix",
            USUAL_ROOM,
            on_room=self._paint,
            on_action=self._act,
            fills=fill,
            zooms=True,
            saves=True,
            styles=_FILLING if fill else {},
        )
        self.parts = self._bar, self.picture, self._source
        self._follow()
        selection.param.watch(self._follow, ["plan", "weight", "place", "dark"])

    def enlarge(self, factor: float) -> None:
        """Draw for less room, and enlarge that to fill the same room."""
        if factor != self._enlarged:
            self._enlarged = factor
            self._paint()

    @property
    def _sight(self) -> Sight | None:
        selection = self._selection
        weight = selection.weight if selection.weight in selection.plan.weights else None
        return sight_of(selection.plan, weight, selection.place)

    def _follow(self, *_: Any, download: bool = False) -> None:
        sight = self._sight
        if self._selection.plan.model.name != self._model:
            self._model, self._checkpoint, self._naming = self._selection.plan.model.name, "", False
        if not (sight and regions_of(sight)):
            self._reading.stop()
            self._show(ValuesRead())
            return
        # Values that are at hand come within a frame or two, so the old picture stays for that long.
        self._values_read = waiting = ValuesRead(waiting=True)
        read = partial(self._values.read, self._checkpoint, sight, self._selection.dark, download)
        self._reading.run(read, self._show)
        if self._values_read is waiting and (document := pn.state.curdoc):
            if self.picture.scene is None:
                self._show(waiting)
            else:
                document.add_timeout_callback(partial(self._show_if_still, waiting), 150)

    def _show_if_still(self, waiting: ValuesRead) -> None:
        if self._values_read is waiting:
            self._show(waiting)

    def _show(self, values_read: ValuesRead) -> None:
        self._values_read, sight = values_read, self._sight
        with one_update():
            self._bar.html = _HTML.bar(sight) if sight else ""
            shows_values = sight and regions_of(sight)
            self._source.html = self._source_html() if shows_values else ""
            self._paint()

    def _source_html(self) -> str:
        model = self._selection.plan.model.unchanged
        offered = self._checkpoint or (model.name if model.origin != "own" else "")
        return _HTML.source(self._sight, self._values_read, self._checkpoint, self._naming, offered)

    def _paint(self) -> None:
        width, height = self.picture.room
        height -= BAR_HEIGHT * bool(self.picture.fills and self._source.html)
        width, height = round(width / self._enlarged), round(height / self._enlarged)
        scene = picture_scene(
            self._sight, self._values_read.heat, width=width, height=height, dark=self._selection.dark
        )
        self.picture.draw(scene)

    def _act(self, action: str, point: Point | None) -> None:
        selection, sight, scene = self._selection, self._sight, self.picture.scene
        if sight is None or scene is None:
            return
        tip = scene.tip_at(*point) if point else None
        if action == "out":
            selection.place = sight.zoomed_out()
        elif action not in ("in", "click", "wheel"):
            weight, place = sight.moved(action)
            selection.param.update(
                weight=weight if weight != sight.weight.name else selection.weight, place=place
            )
        elif point and tip and isinstance(tip.target, str) and scene.axes:
            layer = int(scene.axes.inverse.x(point[0])) if scene.axes.area.holds(*point) else 0
            place = replace(sight.zoomed_in(), at=None, layer=max(0, layer) or None)
            selection.param.update(weight=tip.target, place=place)
        else:
            at = None
            if point and tip and isinstance(tip.target, int):
                at = Cell(tip.target, *tip.cell_at(*point))
            selection.place = sight.zoomed_in(at, gradually=action != "click")

    async def _submit(self, action: str, fields: Fields) -> None:
        selection = self._selection
        name, _, value = action.partition(" ")
        if name in PLACE_READERS:
            text = value or fields.get(name, "")
            if value or (text.isascii() and text.isdigit() and len(text) < 10):
                selection.place = replace(selection.place, **{name: PLACE_READERS[name](text)})
        elif action == "whole":
            selection.place = replace(selection.place, zoom=Zoom.MATRIX, magnify=1)
        elif action in ("name", "cancel"):
            self._naming = action == "name"
            self._source.html = self._source_html()
        elif action in ("open", "synthetic", "download"):
            if action != "download":
                self._checkpoint = fields.get("checkpoint", "").strip()[:1000] if action == "open" else ""
            self._naming = False
            self._follow(download=action == "download")

    def __panel__(self) -> pn.Column:
        return column(*self.parts)
