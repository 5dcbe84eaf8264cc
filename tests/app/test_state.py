import asyncio
import json
import threading

import pytest

import shardscope as ss
from shardscope.advice.examples import EXAMPLES
from shardscope.app.own_files import open_files, open_model, open_text
from shardscope.app.state import State
from shardscope.app.tabs.layout.verdict import Verdict


def test_it_opens_on_the_first_example_until_something_changes():
    state = State()
    assert state.example is EXAMPLES[0]
    state.change(tp=4)
    assert (state.example, state.plan.status) == (None, "aligned")


def test_opening_a_plan_is_one_update():
    state, updates = State(), []
    state.param.watch(
        lambda *events: updates.append({event.name for event in events}), ["plan", "weight", "gpus"]
    )
    state.open(ss.plan("deepseek-ai/DeepSeek-R1", gpu="h200", tp=16), weight="mlp.down_proj")
    assert updates == [{"plan", "weight", "gpus"}]
    assert state.gpus == 16


@pytest.mark.parametrize(
    ("start", "change", "layout"),
    [
        ({"ep": 8}, {"tp": 4}, "TP4 EP4"),
        ({"tp": 4, "ep": 4}, {"dp": 2}, "TP4 DP2 EP8"),
        ({"engine": "sglang", "ep": 2}, {"tp": 4}, "TP4 EP2"),
        ({"engine": "sglang", "ep": 2}, {"engine": "vllm"}, "TP8 EP8"),
        ({"engine": "sglang", "attention_dp": 8}, {"tp": 4}, "TP4"),
        (
            {"engine": "sglang", "a2a_backend": "deepep", "dispatch_dtype": "fp8"},
            {"engine": "vllm"},
            "TP8 EP8",
        ),
        ({"tp": 1, "ep": 1}, {"tp": 2}, "TP2"),
    ],
)
def test_dependent_options_follow(start, change, layout):
    state = State()
    state.change(**start)
    state.change(**change)
    assert (state.message, state.plan.layout.label) == ("", layout)


def test_a_dense_model_turns_expert_parallelism_off():
    state = State()
    state.change(ep=8)
    state.change(ss.load_model("Qwen/Qwen3-32B-FP8"))
    assert (state.plan.layout.label, state.weight) == ("TP8", "")


def test_marlin_can_be_turned_off_where_one_variable_forces_it_everywhere():
    state = State()
    state.change(moe_backend="marlin")
    assert state.plan.backends.linear == "marlin"
    state.change(moe_backend="auto")
    assert (state.plan.backends.moe, state.plan.backends.linear) == ("auto", "auto")


def test_the_weight_on_screen_gives_way_to_one_that_stops_the_launch():
    state = State()
    state.change(tp=4)
    assert state.weight == "experts.gate_up_proj"
    state.change(tp=6)
    assert state.weight_plan.weight.name == "self_attn.qkv_proj"


def test_fewer_gpus_shrink_the_layout():
    state = State()
    state.change_gpus(4)
    assert (state.gpus, state.plan.layout.label) == (4, "TP4")


def test_gpus_that_a_layout_needed_are_given_back():
    state = State()
    state.change(dp=8)
    assert (state.gpus, state.gpus_at_hand) == (64, 8)
    state.change(dp=1)
    assert state.gpus == 8
    state.change(dp=2)
    state.change_gpus(32)
    state.change(dp=1)
    assert state.gpus == 32


@pytest.mark.parametrize(
    ("files", "cause"),
    [([("config.json", b"")], "config.json is empty"), ([("config.json", b"{}")] * 2, "the same name")],
)
def test_bad_uploads_name_their_cause(files, cause):
    state = State()
    asyncio.run(open_files(state, files))
    assert cause in state.message


def test_a_side_file_that_is_broken_or_absent_is_pointed_out():
    config = json.dumps(
        ss.load_model("NVIDIA-Nemotron-3-Nano-30B-A3B-NVFP4").documents["config.json"]
    ).encode()
    for side_file in (b"", b"{}", b'{"quantisation": {"quant_algo": "NVFP4"}}'):
        state = State()
        asyncio.run(open_files(state, [("config.json", config), ("hf_quant_config.json", side_file)]))
        assert "hf_quant_config.json" in (state.message or state.plan.verdict)
        assert not state.plan.status.loads
    asyncio.run(open_files(state, [("config.json", config)]))
    assert "hf_quant_config.json" in Verdict(state).__panel__().html


def test_the_busy_sign_stays_until_the_last_wait_is_over():
    state, seen = State(), []
    state.param.watch(lambda event: seen.append(event.new), "busy")

    async def overlapping():
        release = threading.Event()
        slow = asyncio.create_task(state.wait_for("slow", release.wait))
        await asyncio.sleep(0)
        await state.wait_for("quick", int)
        release.set()
        await slow

    asyncio.run(overlapping())
    assert seen == ["slow", "quick", "slow", ""]


def test_bad_input_keeps_the_last_view_until_good_input_clears_the_message():
    state = State()
    before = state.plan
    state.change(tp=0)
    assert "tp must be" in state.message
    assert state.plan is before
    state.change(tp=2)
    assert state.message == ""


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "Paste the text"), ("{broken", "not valid JSON"), ("<html></html>", "HTML page")],
)
def test_bad_text_names_its_cause(text, cause):
    state = State()
    asyncio.run(open_text(state, text))
    assert cause in state.message
    assert (state.busy, state.example) == ("", EXAMPLES[0])


def test_a_visitor_cannot_name_a_path_on_the_server(tmp_path, monkeypatch):
    monkeypatch.delenv("SHARDSCOPE_MODELS_DIR", raising=False)
    (tmp_path / "config.json").write_text(json.dumps(ss.load_model("Qwen3-32B").documents["config.json"]))
    state = State()
    asyncio.run(open_text(state, str(tmp_path)))
    assert "reads no local paths" in state.message

    monkeypatch.setenv("SHARDSCOPE_MODELS_DIR", str(tmp_path))
    state = State()
    asyncio.run(open_text(state, str(tmp_path)))
    assert state.plan.model.architecture == "Qwen3ForCausalLM"


@pytest.mark.parametrize(
    ("meanwhile", "shown"),
    [
        (lambda state: state.change(ss.load_model("Qwen3-32B-FP8")), ("Qwen/Qwen3-32B-FP8", 8)),
        (lambda state: state.open_example(EXAMPLES[0]), ("MiniMaxAI/MiniMax-M2.5", 8)),
        (lambda state: state.change(tp=4), ("deepseek-ai/DeepSeek-R1", 4)),
    ],
    ids=["a preset", "an example", "no model"],
)
def test_a_slow_model_gives_way_to_one_chosen_since(meanwhile, shown):
    state, release = State(), threading.Event()

    async def visit():
        loading = asyncio.create_task(
            open_model(state, lambda: release.wait() and ss.load_model("DeepSeek-R1"), "…")
        )
        await asyncio.sleep(0.01)
        meanwhile(state)
        release.set()
        await asyncio.wait([loading])

    asyncio.run(visit())
    assert (state.plan.model.name, state.plan.layout.tp, state.busy) == (*shown, "")


def test_at_a_size_that_the_heads_refuse_the_picture_is_about_the_heads():
    state = State()
    state.change(tp=7)
    assert state.weight_plan.weight.section == "self_attn"


def test_leaving_a_pasted_launch_is_said():
    state = State(ss.explain("vllm serve Qwen/Qwen3-32B-FP8 -tp 2 --port 9000", gpu="h100").plan)
    state.change(tp=4)
    assert (state.message, "--port 9000" in state.plan.command) == ("", True)
    state.change(engine="sglang")
    assert "no longer shown" in state.message
