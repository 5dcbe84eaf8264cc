"""A chart on a served page, where drawing holds the event loop that all visitors share."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import panel as pn

from shardscope.app.ui.kit import column, one_update
from shardscope.app.ui.workers import on_server_loop
from shardscope.core.numbers import round_up
from shardscope.figures.charts.parts import Chart

_ONE_AT_A_TIME = asyncio.Lock()
_REST_S = 0.02


class PageChart(Chart):
    """Each chart is drawn in an update of its own, so that other visitors are heard between any two."""

    def __init__(self, name: str, height: int, *, tools: Sequence[str] = (), most_marks: int = 0) -> None:
        """A chart that outgrows its room for marks is built anew, which takes four times as long as an update."""
        super().__init__(name, height, tools=tools)
        self._rows["marks"] = most_marks and round_up(most_marks + 1, 64)
        self._latest: Callable[[], None] | None = None
        # Panel 1.9 throws when a HoloViews pane itself is restyled or hidden.
        self.layout = column(self.pane, min_height=height)

    def draw(self, *parts: Any, **options: Any) -> None:
        if on_server_loop():
            self._latest = partial(super().draw, *parts, **options)
            pn.state.onload(self._draw_latest)
        else:
            super().draw(*parts, **options)

    async def _draw_latest(self) -> None:
        async with _ONE_AT_A_TIME:
            await asyncio.sleep(_REST_S if self._latest else 0)
            draw, self._latest = self._latest, None
            if draw:
                with one_update():
                    draw()
