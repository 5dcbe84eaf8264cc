"""What a plan or a table looks like as the value of a notebook's cell: HTML that needs no script."""

from collections.abc import Sequence

import pandas as pd

from shardscope.core.html import Html, html, stylesheet
from shardscope.figures.matrix.view import ruler_scene
from shardscope.figures.picture import picture_scene
from shardscope.figures.place import Place
from shardscope.figures.sight import sight_of
from shardscope.figures.svg import svg
from shardscope.figures.theme import MARKS, css_variables
from shardscope.planning.plan import Plan

MOST_ROWS = 30
_WIDTH = 820
_CSS = stylesheet(__file__, "display.css")
_FRAME = (
    '<div class="shardscope" style="{% for name, value in colours.items() %}{{ name }}: {{ value }}; {% endfor %}">'
    "<style>.shardscope { {{ css }} }</style>{{ body }}</div>"
)
_PLAN = (
    '<p class="note">{{ plan.model.name }}, {{ plan.label }} on {{ plan.gpu.name }}</p>'
    '<p><b style="color: var(--ss-{{ status }})">{{ mark }} {{ word|capitalize }}.</b> {{ plan.verdict }}</p>'
    '{{ picture }}<pre>{{ plan.command }}</pre><p class="note">{{ plan.evidence }} {{ plan.notes|join(" ") }}</p>'
)
_ALWAYS = ("outcome", "weight_gib", "max_model_len", "requests_at_once", "cost_us")
_IF_THEY_DIFFER = ("layout", "dcp", "idle_gpus", "caveat")


def framed_html(body: Html, css: str = "") -> str:
    """Give `body` the page's light colours. Its rules are nested, so they reach nothing else in the notebook."""
    return html(_FRAME, colours=css_variables(False), css=Html(css + _CSS), body=body)


def plan_html(plan: Plan) -> str:
    status, word = plan.outcome
    scene = (
        picture_scene(sight_of(plan, None, Place()), width=_WIDTH, height=340, dark=False)
        if plan.memory_is_the_cause
        else ruler_scene(plan, width=_WIDTH)
    )
    picture = svg(scene) if scene else ""
    return framed_html(html(_PLAN, plan=plan, status=status, mark=MARKS[status], word=word, picture=picture))


def table_html(table: pd.DataFrame, if_empty: str, remarks: Sequence[str] = ()) -> str:
    """Show the columns that tell the rows of a table of plans apart. The varied ones come before `layout`."""
    more = html("{% for line in lines %}<p>{{ line }}</p>{% endfor %}", lines=remarks)
    if table.empty:
        return framed_html(html("<p>{{ text }}</p>", text=if_empty) + more)
    varied = list(table.columns[: list(table.columns).index("layout")])
    differing = [name for name in _IF_THEY_DIFFER if name in table and table[name].nunique() > 1]
    differing += ["fp8_cache"] if table["fp8_cache"].any() else []
    shown = list(dict.fromkeys([*varied, *([] if varied else ["layout"]), *differing, *_ALWAYS]))
    cells = table[shown].to_html(max_rows=MOST_ROWS, float_format="{:,.1f}".format, na_rep="–", border=0)
    note = f"{len(table):,} rows; .to_frame() has all {table.shape[1]} columns. {table.attrs['note']}"
    return framed_html(html('{{ cells }}<p class="note">{{ note }}</p>', cells=Html(cells), note=note) + more)
