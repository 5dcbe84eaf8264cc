"""What the page tells a visitor unasked: bad input, what is loading, and what a link cannot carry."""

from typing import Any

from shardscope.app.state import State
from shardscope.app.ui.kit import button, message
from shardscope.app.ui.pane import HtmlPane
from shardscope.app.url import uncarried
from shardscope.core.html import html
from shardscope.core.numbers import listed

_LINK_NOTE = (
    '<p class="hint link-note" role="note">A link cannot carry your own {{ lacking }}. '
    "To share it, {{ save }} on the Compare tab.</p>"
)


def notices(state: State) -> HtmlPane:
    def draw(*_: Any) -> None:
        alert = message(state.message, "alert", button("dismiss", "Dismiss"))
        pane.html = alert + message(state.busy, "status")

    sticky = {"position": "sticky", "top": "4px", "z-index": "10"}
    pane = HtmlPane(lambda _: state.param.update(message=""), styles=sticky)
    draw()
    state.param.watch(draw, ["message", "busy"])
    return pane


def link_note(state: State) -> HtmlPane:
    def draw(*_: Any) -> None:
        lacking, save = listed(uncarried(state.plan)), button("compare", "save a review file")
        pane.html = html(_LINK_NOTE, lacking=lacking, save=save) if lacking else ""

    pane = HtmlPane(lambda _: state.param.update(tab="compare"))
    draw()
    state.param.watch(draw, "plan")
    return pane
