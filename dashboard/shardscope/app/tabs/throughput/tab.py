"""The Throughput tab: serving results, the visitor's own runs, and kernel timings."""

from typing import Any

from panel.io import hold

from shardscope.app.selection import Selection
from shardscope.app.tabs.throughput import pane
from shardscope.app.tabs.throughput.imports import ImportCard
from shardscope.app.tabs.throughput.kernels import GemmCard, LayerTimeCard
from shardscope.app.tabs.throughput.own_timings import TimingsCard
from shardscope.app.tabs.throughput.serving import ServingCard
from shardscope.app.ui.component import Tab
from shardscope.app.ui.kit import card, column, paint, row, templates
from shardscope.measurements.timings.padding_share import padding_share

_HTML = templates(__file__)


class Throughput(Tab):
    def __init__(self, selection: Selection, **params: Any) -> None:
        super().__init__(**params)
        self._selection = selection
        self.imports = ImportCard(selection)
        serving, layer, gemm = ServingCard(selection), LayerTimeCard(selection), GemmCard(selection)
        self._padding, self.timings = pane(), TimingsCard(selection)
        self.layout = column(
            serving.layout,
            self.imports.layout,
            row(layer.layout, gemm.layout, wrap=True),
            card(self._padding),
            self.timings.layout,
            styles={"gap": "10px"},
        )
        self._drawers = (
            (self._paint, {"dark"}),
            (serving.redraw, {"plan", "runs", "dark"}),
            (self.imports.redraw, {"plan", "runs"}),
            (layer.redraw, {"plan", "dark"}),
            (gemm.redraw, {"plan", "weight", "dark"}),
            (self._draw_padding, {"plan"}),
            (self.timings.redraw, {"timings"}),
        )
        self._stale = {"plan", "weight", "runs", "timings", "dark"}
        selection.param.watch(self._changed, sorted(self._stale))
        self.param.watch(self._changed, "shown")
        self._changed()

    def _changed(self, *events: Any) -> None:
        self._stale |= {event.name for event in events}
        if not self.shown:
            return
        stale, self._stale = self._stale, set()
        with hold():
            for draw, inputs in self._drawers:
                if inputs & stale:
                    draw()

    def _paint(self) -> None:
        paint(self.layout, self._selection.dark)

    def _draw_padding(self) -> None:
        plan = self._selection.plan
        self._padding.html = _HTML.padding(padding_share(plan), plan.layout.label)
