import inspect
import json
from urllib.parse import quote

import pytest

import shardscope as ss
from shardscope.advice.examples import EXAMPLES
from shardscope.app.state import State
from shardscope.app.url import PARAMETERS, model_to_fetch, read_query, write_query
from shardscope.figures.place import PLACE_READERS
from tests.review.samples import pasted_review


def opened(query, fetched=None):
    state = State()
    read_query(state, query, fetched)
    return state


def view(state):
    return (
        state.plan.model.name,
        state.plan.model.documents,
        state.plan.options,
        state.gpus,
        state.weight,
        state.tab,
        state.dark,
        state.example,
        state.step,
        state.presenting,
        state.tokens,
    )


def test_the_public_names_are_those_of_plan_and_load_model_and_the_pages_own():
    assert {*PARAMETERS, "tensors", "ask"} == {
        *list(inspect.signature(ss.load_model).parameters)[1:],
        *inspect.signature(ss.plan).parameters,
        *PLACE_READERS,
        "launch",
        "gpus",
        "tokens",
        "weight",
        "tab",
        "theme",
        "example",
        "step",
        "present",
    }


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.id)
def test_an_example_opens_from_its_id_and_from_its_full_link(example):
    state = State()
    state.open_example(example)
    assert view(opened(f"?example={example.id}")) == view(opened(write_query(state))) == view(state)


def test_every_option_survives_the_round_trip():
    options = {"tp": 8, "ep": 8, "pp": 2, "attention_dp": 4, "replicas": 2, "memory_fraction": 0.83}
    options |= {"max_model_len": 4096, "kv_cache_dtype": "fp8", "dcp": 2, "requests": 4}
    backends = {
        "moe_backend": "triton",
        "linear_backend": "cutlass",
        "a2a_backend": "deepep",
        "dispatch_dtype": "bf16",
    }
    state = State(ss.plan("deepseek-ai/DeepSeek-R1", gpu="h200", engine="sglang", **options, **backends))
    state.param.update(gpus=64, weight="mlp.down_proj", tab="learn", step=3, presenting=True, dark=True)
    link = write_query(state)
    assert "engine=sglang%3D%3D1.0.1" in link
    assert view(opened(link)) == view(state)
    assert opened(link).message == ""


@pytest.mark.parametrize(
    ("name", "what_if"),
    [
        ("Qwen2.5-72B", {"quantize": "int4_group", "block": (1, 64), "edit": {"intermediate_size": 29696}}),
        ("Qwen3-30B-A3B", {"quantize": "mxfp8", "at_load": True}),
        ("MiniMax-M2.5", {"block": (64, 64)}),
        ("Qwen3-32B", {"like": "LlamaForCausalLM", "quantize": "fp8_block"}),
        ("MiniMax-M2.5", {"edit": {"intermediate_size": 2048, "num_key_value_heads": 4}}),
    ],
)
def test_a_what_if_survives_the_round_trip(name, what_if):
    state = State(ss.plan(ss.load_model(name, **what_if), gpu="h100", tp=8))
    reopened = opened(write_query(state))
    assert (view(reopened), reopened.message) == (view(state), "")
    assert reopened.plan.model.documents != ss.load_model(name).documents


def test_an_edited_example_is_no_longer_called_the_example():
    state = opened("?example=cut-blocks&edit=intermediate_size:2048")
    assert (state.example, state.plan.status) == (None, "aligned")


@pytest.mark.parametrize(
    "bad",
    [
        *(
            "tp=three",
            "tp=0",
            "tp=",
            "ep=3",
            "gpu=abacus",
            "engine=tgi",
            "moe_backend=fast",
            "memory_fraction=nan",
        ),
        *("quantize=fp3", "quantize=nvfp4", "block=big", "block=0x0", "at_load=yes", "at_load=true"),
        *("edit=width", "edit=nope:1", "edit=intermediate_size:0"),
        *(
            "gpus=2",
            "weight=nope",
            "tab=nope",
            "theme=pink",
            "example=nope",
            "tp_size=4",
            "model=own",
            "gpu=own",
            "step=6",
            "present=yes",
            "like=Nope",
        ),
    ],
)
def test_an_invalid_value_is_named_and_the_rest_is_used(bad):
    state = opened(f"?{bad}&pp=2")
    assert state.message.startswith(f"The link's {bad} was not used. ")
    assert "\n" not in state.message
    assert state.plan.layout.pp == 2


def test_a_link_cannot_name_a_gpu_profile_on_the_server(tmp_path):
    profile = tmp_path / "gpu.json"
    profile.write_text(json.dumps({"name": "Private", "sm": 90, "memory_mib": 1000}))
    state = opened(f"?gpu={quote(str(profile))}")
    assert "was not used" in state.message
    assert state.plan.gpu.shipped


def test_an_own_config_is_not_mistaken_for_the_preset_of_the_same_name():
    model = ss.load_model(ss.load_model("MiniMax-M2.5").documents["config.json"])
    state = State(ss.plan(model, gpu="h100", tp=4))
    link = write_query(state)
    assert "review file" in opened(link).message

    state.change(tp=8)
    read_query(state, link)
    assert (state.plan.model, state.plan.layout.tp, state.message) == (model, 4, "")


def test_back_returns_to_the_upload_that_a_link_was_made_with():
    config = ss.load_model("MiniMax-M2.5").documents["config.json"]
    first, second = ss.load_model(config), ss.load_model({**config, "intermediate_size": 2048})
    state = State(ss.plan(first, gpu={"name": "Card", "sm": 90, "memory_mib": 4096}, tp=4))
    link, before = write_query(state), view(state)
    for later in (second, ss.load_model("Qwen3-32B")):
        state.change(later, gpu="h100")
        read_query(state, link)
        assert (view(state), state.message) == (before, "")


def test_only_models_that_are_not_shipped_are_fetched():
    assert model_to_fetch("?model=MiniMaxAI/MiniMax-M2.5") is None
    assert model_to_fetch("?model=someone/new") == "someone/new"


def test_a_pasted_launch_follows_its_link_in_the_browser_that_keeps_it():
    failed = pasted_review().view.plan
    state = State(failed)
    query = write_query(state)
    assert "hunter2" not in query
    state.open(failed.fixes()[0].plan)
    read_query(state, query)
    assert (state.plan.command, state.plan.verdict, state.message) == (failed.command, failed.verdict, "")
    read_query(stranger := State(), query)
    assert "made with a pasted command" in stranger.message


def test_pasted_launches_never_push_out_an_uploaded_config():
    state = State(
        ss.plan(ss.load_model(dict(ss.load_model("Qwen3-32B").documents["config.json"])), gpu="h100")
    )
    (config,) = state.uploads
    for port in range(25):
        state.open(ss.explain(f"vllm serve Qwen/Qwen3-32B-FP8 --port {port}").plan)
    assert config in state.uploads
