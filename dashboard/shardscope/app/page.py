"""The served page, and the same parts laid out for a notebook."""

from typing import Any

import panel as pn
import panel_material_ui as pmui
from panel.io.resources import get_dist_path
from panel.util import edit_readonly

from shardscope.app.address import Address
from shardscope.app.browser_storage import BrowserStorage
from shardscope.app.notices import link_note, notices
from shardscope.app.sidebar import Sidebar
from shardscope.app.state import State
from shardscope.app.tabs.switcher import Tabs
from shardscope.app.ui.kit import button
from shardscope.app.ui.pane import HtmlPane
from shardscope.app.ui.panel_fixes import EchoGuard, SelectGuard, deliver_every_update
from shardscope.figures.theme import css_variables, palette

SIDEBAR_WIDTH = 256
HEADER_HEIGHT = 44


def page() -> pmui.Page:
    """Build a new visitor's page, which shows what the address asks for."""
    deliver_every_update()
    if pn.state.curdoc:
        # Panel sets this only in the worker that sends the HTML. In any other, stylesheets would come from a CDN.
        pn.state.curdoc.template_variables.setdefault("dist_url", get_dist_path())
    state = State()
    address = Address(state, pn.state.location.search if pn.state.location else "")
    tabs = Tabs(state)
    storage = BrowserStorage(state, tabs.board, address.uploads_restored)
    parts = notices(state), storage, tabs, address, EchoGuard(), SelectGuard()
    main = pn.Column(*parts, margin=(8, 12), sizing_mode="stretch_width")
    # Panel 1.9.4 caps a column at the window's height, which would squeeze the cards inside it.
    main.styles = {"max-height": "none"}
    root = pmui.Page(
        header=[tabs.bar, _present_button(state)],
        sidebar=[Sidebar(state, link_note=link_note(state))],
        main=[main],
        meta_title="Shardscope",
        dark_theme=state.dark,
        sidebar_open=not state.presenting,
        sidebar_width=SIDEBAR_WIDTH,
        sidebar_resizable=False,
        busy_indicator=None,
        theme_config=THEMES,
        sx=_PAGE_STYLE,
    )
    # A Page follows Panel's process-wide busy flag. That would keep it in memory for ever, and send every
    # visitor two messages whenever any of them clicks. Nor can it follow ours: at each change to a Page,
    # Panel walks all that is on it, which stalls every visitor. `notices` says what is being waited for.
    with edit_readonly(root):
        root.busy = False
    root.param.watch(lambda event: state.param.update(dark=event.new), "dark_theme")
    state.param.watch(lambda event: root.param.update(dark_theme=event.new), "dark")
    state.param.watch(lambda event: root.param.update(sidebar_open=not event.new), "presenting")
    return root


def _present_button(state: State) -> HtmlPane:
    def draw(*_: Any) -> None:
        label = "Stop presenting" if state.presenting else "Present"
        pane.html = button("present", label, class_="present", title="Large type for a projector")

    pane = HtmlPane(lambda _: state.param.update(presenting=not state.presenting), sizing_mode=None)
    draw()
    state.param.watch(draw, "presenting")
    return pane


def without_template(state: State) -> pn.Row:
    """Lay out the same parts for a notebook, where a template does not work."""
    tabs = Tabs(state)
    sidebar = pn.Column(Sidebar(state), width=SIDEBAR_WIDTH, margin=0)
    main = pn.Column(tabs.bar, notices(state), tabs, margin=(0, 8), sizing_mode="stretch_width")
    return pn.Row(sidebar, main, margin=0, sizing_mode="stretch_width")


def _theme(dark: bool) -> dict[str, Any]:
    colours = palette(dark)
    return {
        "palette": {
            "primary": {"main": colours.accent},
            "background": {"default": colours.page, "paper": colours.surface},
            "text": {"primary": colours.ink, "secondary": colours.muted},
            "divider": colours.line,
        },
        "typography": {"fontSize": 12, "button": {"textTransform": "none"}},
        "shape": {"borderRadius": 6},
        "components": {
            "MuiPaper": {"styleOverrides": {"root": {"backgroundImage": "none"}}},
            # Animations would compete with the repaint that the click has just asked for.
            "MuiMenu": {"defaultProps": {"transitionDuration": 0}},
            "MuiButtonBase": {"defaultProps": {"disableRipple": True}},
        },
    }


THEMES = {"light": _theme(False), "dark": _theme(True)}
_PAGE_STYLE = {
    "&.mui-light": css_variables(False),
    "&.mui-dark": css_variables(True),
    "--ss-pictures-height": f"min(100vh - {HEADER_HEIGHT + 150}px, 900px)",
    "& .MuiAppBar-root": {
        "background": "var(--ss-surface)",
        "color": "var(--ss-ink)",
        "boxShadow": "0 1px 0 var(--ss-line)",
    },
    "& .MuiToolbar-root": {"minHeight": HEADER_HEIGHT, "px": 2, "m": 0},
    "& main.main": {"background": "var(--ss-page)"},
}
