"""The comparison as HTML, for the page and the report alike. All text is escaped here."""

import re
from collections.abc import Sequence
from html import escape
from pathlib import Path

from shardscope.figures.theme import MARKS
from shardscope.planning.plan import Plan
from shardscope.review.comparison import Cell, Row, titles
from shardscope.review.review import LETTERS

STYLESHEET = Path(__file__).with_name("review.css").read_text(encoding="utf-8")
LEGEND = (
    "≠ marks what differs from A. Throughput is never ranked: figures share a row only under one workload."
)

# A flag with its value, or any other word.
_ARGUMENT = re.compile(r"--\S+ (?!--)\S+|\S+")


def table_html(
    plans: Sequence[Plan], rows: Sequence[Row], controls: Sequence[str] = (), last: str = ""
) -> str:
    """`controls` is HTML to put under each title, and `last` is HTML for one more row."""
    under = controls or [""] * len(plans)
    heads = "".join(
        f'<th scope="col">{title_html(letter, title)}{control}</th>'
        for letter, title, control in zip(LETTERS, titles(plans), under, strict=False)
    )
    commands = "".join(f"<td><code>{_command(plan, plans[0])}</code>{_warning(plan)}</td>" for plan in plans)
    body = "".join(map(_row, rows)) + f'<tr><th scope="row">Command</th>{commands}</tr>{last}'
    return f'<table class="comparison"><thead><tr><td></td>{heads}</tr></thead><tbody>{body}</tbody></table>'


def title_html(letter: str, title: str) -> str:
    return f'<span class="named"><span class="letter">{letter}</span><span>{escape(title)}</span></span>'


def _row(row: Row) -> str:
    cells = [_cell(row.cells[0], len(row.cells))] if row.uniform else map(_cell, row.cells)
    kind = f"<small>{escape(row.kind)}</small>" if row.kind else ""
    return f'<tr><th scope="row">{escape(row.label)}{kind}</th>{"".join(cells)}</tr>'


def _cell(cell: Cell, span: int = 1) -> str:
    text = escape(cell.text)
    if cell.status:
        text = f'<b style="color: var(--ss-{cell.status})">{MARKS[cell.status]} {text}</b>'
    if cell.result:
        tooltip = "\n".join(cell.result.details)
        text = f'<b title="{escape(tooltip)}">{text}</b>'
    if cell.detail:
        text += f"<small>{escape(cell.detail)}</small>"
    if cell.differs:
        return f'<td class="differs"><span class="sign" title="Differs from A">≠</span>{text}</td>'
    return f'<td colspan="{span}">{text}</td>'


def _command(plan: Plan, first: Plan) -> str:
    usual = set(_ARGUMENT.findall(first.command))

    def shown(found: re.Match[str]) -> str:
        tag = "span" if found[0] in usual else "mark"
        return f"<{tag}>{escape(found[0])}</{tag}>"

    return _ARGUMENT.sub(shown, plan.command)


def _warning(plan: Plan) -> str:
    return "" if plan.works else f"<small>{command_caveat(plan)}</small>"


def command_caveat(plan: Plan) -> str:
    return (
        "Not checked: see the verdict." if plan.status == "unknown" else "Expected to fail: see the verdict."
    )
