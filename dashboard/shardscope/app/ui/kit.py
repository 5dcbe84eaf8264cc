"""The pieces that every tab is built from. An argument is shown as text unless it is `Html`."""

import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import panel as pn
from panel.io import hold

from shardscope.core.html import Html, html, macros, stylesheet
from shardscope.figures.markup import finding_line, status_label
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
    """Write `aria_label` for aria-label, and `class_` for class."""
    return html("<p{{ attributes|xmlattr }}>{{ text }}</p>", text=text, attributes=_named(attributes))


def hint(text: str) -> Html:
    return paragraph(text, class_="hint")


def button(action: object, label: str, **attributes: object) -> Html:
    """A click gives `action` to the pane's `on_action`. Attributes are written as for `paragraph`.

    Give `data_once=""` where a click moves something else under the pointer: a double click then counts once.
    """
    template = '<button type="button" data-action="{{ action }}"{{ attributes|xmlattr }}>{{ label }}</button>'
    return html(template, action=action, label=label, attributes=_named(attributes))


def message(text: str, role: str, *buttons: Html) -> Html:
    """`role` is alert, status or note. Without text there is no message."""
    template = '<div class="message" role="{{ role }}"><p>{{ text }}</p>{{ buttons|join }}</div>'
    return html(template, text=text, role=role, buttons=buttons) if text else Html()


def table(columns: Iterable[str], rows: Iterable[Iterable[object]], **attributes: object) -> Html:
    template = (
        "<table{{ attributes|xmlattr }}><thead><tr>{% for name in columns %}<th>{{ name }}</th>{% endfor %}</tr>"
        "</thead><tbody>{% for row in rows %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>"
        "{% endfor %}</tbody></table>"
    )
    return html(template, columns=columns, rows=rows, attributes=_named(attributes))


def command_code(command: str) -> Html:
    """Mark up a shell command so that its lines never break inside a flag."""
    template = (
        '<code>{% for part in parts %}{% if loop.index is even %}<span class="tight">{{ part }}</span>'
        "{% else %}{{ part }}{% endif %}{% endfor %}</code>"
    )
    return html(template, parts=re.split(r"(--[a-z0-9-]+)", command))


def _named(attributes: dict[str, object]) -> dict[str, object]:
    return {name.strip("_").replace("_", "-"): value for name, value in attributes.items()}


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
