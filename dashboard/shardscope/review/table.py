"""The comparison as HTML, for the page and the report alike."""

import re
from collections.abc import Sequence

from shardscope.core.findings import Status
from shardscope.core.html import Html, macros, stylesheet
from shardscope.figures.markup import status_label
from shardscope.measurements.price import LEFT_OUT
from shardscope.planning.plan import Plan
from shardscope.review.comparison import Row, titles
from shardscope.review.review import LETTERS

STYLESHEET = stylesheet(__file__, "review.css")
LEGEND = (
    "≠ marks what differs from A. A range of µs gives the two timed sizes on either side, and * another engine, "
    f"back end or edition of the GPU. {LEFT_OUT} "
    "Throughput shares a row only under one workload, and only exact matches compete."
)

_HTML = macros(__file__, LETTERS=LETTERS, status_label=status_label)
# A flag with its value, or any other word.
_ARGUMENT = re.compile(r"(--\S+ (?!--)\S+|\S+)")


def table_html(
    plans: Sequence[Plan], rows: Sequence[Row], *, controls: Sequence[Html] = (), notes: Sequence[str] = ()
) -> Html:
    """`controls` stand under the titles, and `notes` in a last row."""
    commands = [(_ARGUMENT.split(plan.command), command_caveat(plan)) for plan in plans]
    return _HTML.comparison(titles(plans), controls, rows, commands, notes)


def title_html(letter: str, title: str) -> Html:
    return _HTML.title(letter, title)


def command_caveat(plan: Plan) -> str:
    status, word = plan.outcome
    if plan.comes_up:
        return (
            "" if plan.works else f"It starts, and {'may not hold every user' if word == 'tight' else word}."
        )
    return f"{'Not known to start' if status is Status.UNKNOWN else 'Expected to fail'}: see the verdict."
