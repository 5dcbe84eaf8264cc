"""A chart that a served page can draw without stalling its other visitors."""

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import holoviews as hv
import panel as pn
from bokeh.document import Document

from shardscope.app.ui.background import Background, server_loop
from shardscope.app.ui.kit import column, mark_outdated, one_update
from shardscope.figures.charts.parts import Chart

_RENDERING = threading.Lock()
"""HoloViews changes flags on its classes as it renders. The event loop never takes this lock."""


class PageChart(Chart):
    """A new plot is built in a thread. What must be done on the event loop is done in short steps."""

    def __init__(self, name: str, height: int | None, *, tools: Sequence[str] = ()) -> None:
        super().__init__(name, height, tools=tools)
        self._drawing = Background(patient=False)
        # Panel 1.9 throws when a HoloViews pane itself is restyled or hidden.
        self.layout = column(self.pane, sizing_mode=self.pane.sizing_mode, min_height=height)

    def draw(self, *parts: Any, **options: Any) -> None:
        self._drawing.defer(partial(super().draw, *parts, **options))

    def _send(self, overlay: hv.Overlay) -> None:
        self._drawing.defer(partial(self._send_now, overlay))

    def _send_now(self, overlay: hv.Overlay) -> None:
        with one_update():
            super()._send(overlay)

    def _replace(self, plot: hv.DynamicMap, structure: object) -> None:
        if not server_loop():
            return super()._replace(plot, structure)
        # Whatever is drawn next overtakes this plot, and must not be sent to it.
        self._structure = None
        self._drawing.run(
            partial(_rendered, plot),
            partial(self._built, structure),
            partial(mark_outdated, self.layout, True),
        )

    def _built(self, structure: object, plot: Any) -> None:
        plot.document = pn.state.curdoc
        with one_update():
            super()._replace(plot, structure)
            mark_outdated(self.layout, False)


def _rendered(plot: hv.DynamicMap) -> Any:
    """On a document of its own, since a thread must not touch the page's."""
    with _RENDERING:
        return hv.renderer("bokeh").instance(mode="server").get_plot(plot, doc=Document(), margin=0)
