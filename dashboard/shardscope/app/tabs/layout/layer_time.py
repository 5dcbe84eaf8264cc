"""Measured expert-layer time against shard width, small enough to stand beside the matrix view."""

from typing import Any

import panel as pn
import param
from panel.viewable import Viewer

from shardscope.app.selection import Selection
from shardscope.app.ui.background import Background
from shardscope.app.ui.chart import PageChart
from shardscope.app.ui.kit import column, heading, one_update, paint
from shardscope.app.ui.pane import HtmlPane
from shardscope.figures.charts.layer_time import Split, draw_layer_times, layer_notes
from shardscope.measurements.timings.layer_times import LayerTimes, choices, layer_times
from shardscope.planning.plan import Plan
from shardscope.planning.traffic import traffic

DELAY_MS = 200
"""On a served page, the two pictures get this long to be sent and painted first."""

_Picture = tuple[LayerTimes, frozenset[Split], bool]


class LayerTime(Viewer):
    available: bool = param.Boolean(doc="Whether this model's experts were timed on this GPU.")  # type: ignore[assignment]

    def __init__(self, selection: Selection) -> None:
        super().__init__()
        self._selection = selection
        self._drawn: _Picture | None = None
        self._search = Background()
        self._chart, self._notes = PageChart("layer_time", None), HtmlPane()
        title = HtmlPane(html=heading("Expert layer, µs", kind="published"))
        self._layout = column(title, self._chart.layout, self._notes, sizing_mode="stretch_both")
        self._follow()
        selection.param.watch(self._follow, ["plan", "tokens", "dark"])

    def _follow(self, *_: Any) -> None:
        times, document = self._times(), pn.state.curdoc
        on_screen = self.available and document and document.session_context and pn.state.loaded
        if document and on_screen and times:
            document.add_timeout_callback(self._prepare, DELAY_MS)
        else:
            self._prepare()

    def _times(self) -> LayerTimes | None:
        """At the timed number of tokens that is nearest to this layout's share."""
        plan, tokens = self._selection.plan, self._selection.tokens
        wanted = next((kind.expert_tokens for kind in traffic(plan, tokens)), 0) or tokens
        timed = [int(count) for count in choices(plan).get("tokens", ())]
        times = layer_times(
            plan, tokens=min(timed, key=lambda n: max(n / wanted, wanted / n), default=wanted)
        )
        return times if times and times.points else None

    def _prepare(self) -> None:
        plan, times, dark = self._selection.plan, self._times(), self._selection.dark
        self._search.run(lambda: (times, _fixes(plan, times), dark) if times else None, self._draw)

    def _draw(self, wanted: _Picture | None) -> None:
        with one_update():
            if wanted and wanted != self._drawn:
                times, fixes, dark = self._drawn = wanted
                paint(self._layout, dark)
                draw_layer_times(self._chart, times, dark, compact=True, fixes=fixes)
                self._notes.html = layer_notes(times)
            self.available = self._layout.visible = wanted is not None

    def __panel__(self) -> pn.Column:
        return self._layout


def _fixes(plan: Plan, times: LayerTimes) -> frozenset[Split]:
    """How the fixes split the experts. Only for a layout that was not timed, since the search takes a while."""
    if any((point.tp, point.ep) == times.present for point in times.points):
        return frozenset()
    fixed = (
        layer_times(fix.plan, tokens=times.tokens) for fix in plan.fixes() if fix.plan.model is plan.model
    )
    return frozenset(each.present for each in fixed if each and each.present)
