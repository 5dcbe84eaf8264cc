import panel as pn
import pytest

import shardscope as ss
from shardscope.app.choices import DEFAULT, OTHER, choices
from shardscope.app.sidebar import Sidebar
from shardscope.app.state import State
from shardscope.app.tabs.launch.what_if import WhatIfCard
from shardscope.engines.options import OPTIONS


def lists(sidebar):
    return {each.label: each for each in sidebar.__panel__().select(pn.widgets.Select)}


def test_the_need_is_in_plain_sight_and_further_options_open_when_one_is_set():
    state = State(ss.plan("MiniMax-M2.5", gpu="h200", tp=8, requests=50, max_model_len=100_000))
    sidebar = Sidebar(state)
    assert list(lists(sidebar))[1:5] == ["GPU", "GPUs", OPTIONS["requests"].label, "Context length"]
    assert "Cache type" not in lists(sidebar)
    state.change(enforce_eager=True)
    assert lists(sidebar)[OPTIONS["enforce_eager"].label].value == "true"


@pytest.mark.parametrize("name", OPTIONS)
def test_every_option_of_the_table_can_be_set_and_unset(name):
    engine = "sglang" if name in ("attention_dp", "dispatch_dtype") else "vllm"
    options = {"a2a_backend": "deepep"} if name == "dispatch_dtype" else {}
    state, option = State(ss.plan("DeepSeek-R1", gpu="h200", tp=8, engine=engine, **options)), OPTIONS[name]
    sidebar = Sidebar(state)
    sidebar._show_more(True)
    control = lists(sidebar)[option.label]
    control.value = chosen = next(
        value for value in control.values if value not in (DEFAULT, OTHER, control.value)
    )
    assert (state.message, option.write(state.plan.chosen[name])) == ("", chosen)
    control.value = DEFAULT
    assert state.plan.chosen[name] == option.default


def test_uploads_of_one_architecture_are_told_apart_by_size_and_format():
    state = State()
    for name in ("Qwen3-32B", "Qwen3-32B-FP8"):
        state.change(ss.load_model(dict(ss.load_model(name).documents["config.json"])))
    assert list(choices(state)["model"][0])[:2] == [
        "Yours: Qwen3 33B, 16-bit",
        "Yours: Qwen3 33B, FP8 128×128",
    ]


def test_the_what_if_form_shows_the_format_that_is_applied():
    form = WhatIfCard(
        State(ss.plan(ss.load_model("Qwen3-32B", quantize="int4_group", block=(1, 64)), gpu="h100"))
    )
    form.draw()
    assert '<option value="int4_group" selected>' in form._form.html
    assert 'name="block" value="1x64"' in form._form.html
