"""The tabs. Each is built when it is first opened, and told whether it is on screen."""

from typing import Any

from panel.io import hold

from shardscope.app.state import State
from shardscope.app.tabs import TABS, tab_class
from shardscope.app.tabs.compare.board import Board
from shardscope.app.ui.component import Component, Tab
from shardscope.app.ui.kit import button, column
from shardscope.app.ui.pane import HtmlPane
from shardscope.core.html import html

_BAR = '<div class="header"><h1>Shardscope</h1><div role="tablist">{{ tabs|join }}</div></div>'


def _build(tab: str, state: State, board: Board) -> Tab:
    needs = {"live": {"access": state.access, **_live_section(state)}, "compare": {"board": board}}
    return tab_class(tab)(state, **needs.get(tab, {}))


def _live_section(state: State) -> dict[str, Any]:
    return {"section": "layouts"} if state.example and state.example.scale_layouts else {}


class Tabs(Component):
    """`bar` chooses the tab; the component itself is the chosen tab's content."""

    def __init__(self, state: State) -> None:
        super().__init__()
        self._state = state
        self.board = Board(state)
        self._built: dict[str, Tab] = {}
        self._slots = {tab: column(visible=False) for tab in TABS}
        self.layout = column(*self._slots.values())
        self.bar = HtmlPane(self._choose)
        self._show()
        # Before the tabs' own watchers, so that a tab that is being left does not draw the new plan.
        state.param.watch(self._show, ["tab", "example"])

    def _choose(self, tab: str) -> None:
        if tab in TABS:
            with hold():
                self._state.tab = tab

    def _show(self, *_: Any) -> None:
        state = self._state
        tabs = [
            button(tab, TABS[tab], role="tab", aria_selected=str(tab == state.tab).lower()) for tab in TABS
        ]
        self.bar.html = html(_BAR, tabs=tabs)
        if state.tab not in self._built:
            self._built[state.tab] = _build(state.tab, state, self.board)
            self._slots[state.tab].objects = [self._built[state.tab]]
        for tab, view in self._built.items():
            self._slots[tab].visible = tab == state.tab
            view.shown = tab == state.tab
        if state.tab == "live":
            self._built["live"].param.update(_live_section(state))
