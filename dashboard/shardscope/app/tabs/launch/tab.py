"""The "Fix and launch" tab: from a pasted failure to a command that works."""

from typing import Any

import panel as pn
from panel.io import hold

from shardscope.app.state import State
from shardscope.app.tabs.launch.failure import FailureCard
from shardscope.app.tabs.launch.memory import MemoryView
from shardscope.app.tabs.launch.options import FixTable, LayoutTable
from shardscope.app.tabs.launch.what_if import WhatIfCard
from shardscope.app.ui.component import Component, Tab
from shardscope.app.ui.kit import card, column, row

_EVEN = ":host { align-self: stretch !important; height: auto !important }"


class LaunchTab(Tab):
    def __init__(self, state: State) -> None:
        super().__init__()
        memory, what_if = MemoryView(state), WhatIfCard(state)
        fixes, layouts = FixTable(state), LayoutTable(state)
        self._parts, self._tables = (memory, fixes, layouts, what_if), (fixes, layouts)
        self.layout = column(
            row(_card(FailureCard(state)), _card(memory), gap=8),
            *map(_card, (fixes, layouts, what_if)),
            styles={"gap": "8px"},
        )
        self._draw()
        state.param.watch(self._draw, ["plan", "gpus", "runs", "timings", "tokens", "dark"])
        self.param.watch(self._draw, "shown")

    def _draw(self, *_: Any) -> None:
        if self.shown:
            with hold():
                for part in self._parts:
                    part.draw()
        else:
            for table in self._tables:
                table.stop()


def _card(part: Component) -> pn.Column:
    return card(part, padding="10px 16px 12px", stylesheets=[_EVEN])
