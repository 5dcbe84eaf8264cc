"""Markup that the page, the report and the pictures share. Whatever is not `Html` is shown as text."""

from shardscope.core.findings import Finding, Status
from shardscope.core.html import Html, html
from shardscope.figures.theme import MARKS


def element(tag: str, /, *children: object, **attributes: object) -> Html:
    """Write `stroke_width` for stroke-width, and `class_` for class."""
    named = {name.strip("_").replace("_", "-"): value for name, value in attributes.items()}
    template = "<{{ tag }}{{ named|xmlattr }}>{{ children|join }}</{{ tag }}>"
    return html(template, tag=tag, named=named, children=children)


def status_label(status: Status, word: str = "") -> Html:
    return element("b", f"{MARKS[status]} {word or status}", style=f"color: var(--ss-{status})")


def finding_line(finding: Finding) -> Html:
    template = "{{ label }} {{ finding.message }}. <small>{{ finding.rule }}</small>"
    return html(template, label=status_label(finding.status), finding=finding)
