"""The pieces that every tab is built from. An argument is shown as text unless it is `Html`."""

import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import panel as pn
from panel.io import hold

from shardscope.core.html import Html, html, macros, stylesheet
from shardscope.figures.markup import element, finding_line, status_label
from shardscope.figures.theme import MARKS, MEANINGS, css_variables

CONTROL: dict[str, Any] = {"size": "small", "margin": (8, 8, 4, 0)}
_SELECT_CSS = stylesheet(__file__, "select.css")
_CARD = {
    "background": "var(--ss-surface)",
    "border": "1px solid var(--ss-line)",
    "border-radius": "8px",
    "min-width": "0",
}


def heading(title: str, detail: str = "", *, kind: str = "") -> Html:
    """`kind` says what the numbers below it are: published, computed, measured here."""
    template = (
        "<h3>{{ title }}{% if detail %} <small>{{ detail }}</small>{% endif %}"
        '{% if kind %}<span class="tag">{{ kind }}</span>{% endif %}</h3>'
    )
    return html(template, title=title, detail=detail, kind=kind)


def paragraph(text: str, **attributes: object) -> Html:
    return element("p", text, **attributes)


def hint(text: str) -> Html:
    return paragraph(text, class_="hint")


def button(action: object, label: str, **attributes: object) -> Html:
    """A click gives `action` to the pane's `on_action`. Attributes are written as for `element`.

    Give `data_once=""` where a click moves something else under the pointer: a double click then counts once.
    """
    return element("button", label, type="button", data_action=action, **attributes)


def message(text: str, role: str, *buttons: Html) -> Html:
    """`role` is alert, status or note. Without text there is no message."""
    return element("div", paragraph(text), *buttons, class_="message", role=role) if text else Html()


def table(columns: Iterable[str], rows: Iterable[Iterable[object]], **attributes: object) -> Html:
    head = element("tr", *(element("th", name) for name in columns))
    lines = (element("tr", *(element("td", cell) for cell in cells)) for cells in rows)
    return element("table", element("thead", head), element("tbody", *lines), **attributes)


def command_code(command: str) -> Html:
    """Mark up a shell command so that its lines never break inside a flag."""
    template = (
        '<code>{% for part in parts %}{% if loop.index is even %}<span class="tight">{{ part }}</span>'
        "{% else %}{{ part }}{% endif %}{% endfor %}</code>"
    )
    return html(template, parts=re.split(r"(--[a-z0-9-]+)", command))


_PIECES = (heading, hint, button, message, table, command_code, status_label, finding_line)
templates = partial(macros, MARKS=MARKS, MEANINGS=MEANINGS, **{piece.__name__: piece for piece in _PIECES})


def column(*children: Any, **params: Any) -> pn.Column:
    return pn.Column(*children, **{"margin": 0, "sizing_mode": "stretch_width", **params})


def card(*children: Any, padding: str = "10px 14px", **params: Any) -> pn.Column:
    return column(*children, styles={**_CARD, "padding": padding}, **params)


def row(*children: Any, gap: int = 10, wrap: bool = False) -> pn.Row:
    styles = {"gap": f"{gap}px", "flex-wrap": "wrap" if wrap else "nowrap"}
    return pn.Row(*children, sizing_mode="stretch_width", margin=0, styles=styles)


def select(label: str, options: Any, width: int | None, **params: Any) -> pn.widgets.Select:
    """Use the browser's own drop-down list, since Material's cannot be opened from the keyboard."""
    params = {"margin": CONTROL["margin"], "stylesheets": [_SELECT_CSS], **params}
    return pn.widgets.Select(label=label, options=options, width=width, **params)


def paint(layout: pn.Column, dark: bool) -> None:
    """Set the palette on `layout` itself, since a notebook has no page to do so."""
    layout.styles = {**layout.styles, **css_variables(dark)}


def one_update() -> AbstractContextManager[None]:
    """Until the page is ready, `hold` would drop what it holds."""
    return hold() if pn.state.loaded else nullcontext()
