"""A review's first page as HTML, for the Compare tab and the report alike."""

from shardscope.core.errors import ShardscopeError
from shardscope.core.html import Html, macros
from shardscope.figures.charts.capacity import capacity_marks
from shardscope.figures.charts.drawing import chart_scene
from shardscope.figures.svg import svg
from shardscope.review.certainty import certainty
from shardscope.review.comparison import titles
from shardscope.review.decision import Decision
from shardscope.review.review import LETTERS, Review
from shardscope.review.table import title_html

_HTML = macros(__file__, title=title_html)


def answer_html(review: Review, decision: Decision, width: int, dark: bool = False) -> Html:
    plans = review.plans
    labels = [f"{letter}: {title}" for letter, title in zip(LETTERS, titles(plans), strict=False)]
    try:
        chart = svg(chart_scene(capacity_marks(plans, labels, dark), width=width, height=330, dark=dark))
    except ShardscopeError:  # No candidate holds a request.
        chart = Html()
    return _HTML.answer(decision, chart, certainty(plans, decision.letter, review.gpus))
