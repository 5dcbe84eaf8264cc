"""The Layout tab: the verdict, the picture, and beside it the TP control and the layouts."""

from typing import Any

import panel as pn

from shardscope.app.state import State
from shardscope.app.tabs.layout.full_map import LayoutMap
from shardscope.app.tabs.layout.slider import TpSlider
from shardscope.app.tabs.layout.verdict import Verdict
from shardscope.app.tabs.layout.zoomable import Zoomable
from shardscope.app.ui.component import Tab
from shardscope.app.ui.kit import button, column, one_update
from shardscope.app.ui.pane import HtmlPane
from shardscope.core.html import stylesheet

ROOM_ZOOM = 1.3
"""This is the most at which a whole matrix fits under the verdict at 1280x720."""
_STYLESHEET = stylesheet(__file__, "overview.css")


class Overview(Tab):
    def __init__(self, state: State) -> None:
        super().__init__()
        self._state = state
        self._picture = Zoomable(state, state.access, fill=True)
        self._map = LayoutMap(state, detailed=False)
        self._toggle = HtmlPane(self._unfold, margin=(0, 14, 8, 14))
        side = _box("card side", TpSlider(state), self._map, self._toggle)
        self._pictures = _box("pictures", _box("card matrix", *self._picture.parts), side)
        self.layout = _box("overview", Verdict(state), self._pictures)
        self._label_toggle()
        self._present()
        state.param.watch(self._present, "presenting")

    def _present(self, *_: Any) -> None:
        self._picture.enlarge(ROOM_ZOOM if self._state.presenting else 1)

    def _unfold(self, _: str) -> None:
        """The detailed map takes the picture's place."""
        self._map.detailed = not self._map.detailed
        with one_update():
            self._pictures.css_classes = ["pictures", *["unfolded"] * self._map.detailed]
            self._label_toggle()
        self._map.redraw()

    def _label_toggle(self) -> None:
        label = "Back to the picture" if self._map.detailed else "Every weight, and timings"
        self._toggle.html = button("unfold", label, class_="link", data_once="")


def _box(classes: str, *parts: Any) -> pn.Column:
    return column(*parts, css_classes=classes.split(), stylesheets=[_STYLESHEET])
