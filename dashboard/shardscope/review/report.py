"""A review as one HTML file that needs no server and no network."""

from collections.abc import Iterator, Sequence

from shardscope.core.findings import Status
from shardscope.core.html import Html, macros, stylesheet
from shardscope.figures.markup import finding_line
from shardscope.figures.picture import picture_scene
from shardscope.figures.place import Place, Zoom
from shardscope.figures.sight import Sight, sight_of
from shardscope.figures.svg import svg
from shardscope.figures.theme import css_variables
from shardscope.review.answer import answer_html
from shardscope.review.comparison import sources, titles
from shardscope.review.decision import decide
from shardscope.review.review import LETTERS, Candidate, Review, printable
from shardscope.review.table import LEGEND, STYLESHEET, table_html, title_html

WIDTH = 960
_CSS = stylesheet(__file__, "report.css") + STYLESHEET
_HTML = macros(__file__, LEGEND=LEGEND, finding_line=finding_line)


def report_html(review: Review) -> str:
    candidates, plans, compared = review.compared, review.plans, review.rows
    first_page = answer_html(review, decide(review), WIDTH)
    table = table_html(plans, compared, notes=[candidate.note for candidate in candidates])
    names = list(map(title_html, LETTERS, titles(plans)))
    pictures = [
        (names[index], sight.plan, svg(picture_scene(sight, width=WIDTH, height=440, dark=False)))
        for index, sight in sights(candidates)
    ]
    body = _HTML.body(
        review, first_page, table, zip(LETTERS, plans, strict=False), pictures, sources(compared)
    )
    return str(_HTML.page(printable(review.heading), Html(printable(body)), css_variables(False), _CSS))


def sights(candidates: Sequence[Candidate]) -> Iterator[tuple[int, Sight]]:
    """A candidate is pictured only where something is cut, padded or out of room. Each picture comes once."""
    seen = set()
    for index, candidate in enumerate(candidates):
        plan = candidate.plan
        drawn = plan.weights.get(candidate.weight)
        sight = sight_of(plan, candidate.weight if drawn and drawn.findings else None, Place())
        if sight and sight.zoom is Zoom.MEMORY:
            yield index, sight
        elif sight and sight.placed.status not in (Status.ALIGNED, Status.UNKNOWN):
            key = sight.placed.split, sight.placed.findings
            if key not in seen:
                seen.add(key)
                yield index, sight
