"""What stands above every tab: bad input, what is loading, and what a link cannot carry."""

from html import escape
from typing import Any

from panel.viewable import Viewer

from shardscope.app.markup import Markup, button
from shardscope.app.state import State
from shardscope.app.url import uncarried
from shardscope.core.numbers import listed


class Notices(Viewer):
    def __init__(self, state: State, *, has_address: bool) -> None:
        super().__init__()
        self._state, self._has_address = state, has_address
        self._markup = Markup(self._act)
        self._draw()
        state.param.watch(self._draw, ["message", "busy", "plan", "tab"])

    def _draw(self, *_: Any) -> None:
        state, notices = self._state, []
        if state.message:
            notices.append(_notice("alert", state.message, button("dismiss", "Dismiss")))
        if state.busy:
            notices.append(_notice("note", state.busy))
        if self._has_address and state.tab == "layout" and (lacking := uncarried(state.plan)):
            text = f"A link cannot carry your own {listed(lacking)}. To share this view, save a review file."
            notices.append(_notice("note", text, button("compare", "Open the Compare tab")))
        self._markup.html = "".join(notices)

    def _act(self, action: str) -> None:
        self._state.param.update({"tab": "compare"} if action == "compare" else {"message": ""})

    def __panel__(self) -> Markup:
        return self._markup


def _notice(role: str, text: str, control: str = "") -> str:
    return f'<div class="message" role="{role}"><p>{escape(text)}</p>{control}</div>'
