import pytest
from bokeh.document import Document
from bokeh.model.util import collect_models
from bokeh.models import FixedTicker, Label, Plot

from shardscope.app.page import without_template
from shardscope.app.state import TABS, State


@pytest.mark.slow
def test_the_quick_walk_finds_the_models_that_a_full_one_does():
    state, document = State(), Document()
    document.add_root(root := without_template(state).get_root(document))
    for tab in set(TABS) - {"live"}:
        state.tab = tab
    plot = next(each for each in root.select({"type": Plot}) if each.name == "serving")
    plot.center.append(label := Label(x=0, y=0, text="added in place"))
    plot.xaxis.ticker = ticker = FixedTicker(ticks=[1])
    quick = set(collect_models(root))
    assert {label, ticker} <= quick == set(document.models)
    document.clear()  # Off a page, models get Bokeh's own walk.
    assert set(collect_models(root)) == quick
