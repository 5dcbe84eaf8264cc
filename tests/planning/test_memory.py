"""The room for the cache, and the requests that it holds."""

import pytest

import shardscope as ss
from shardscope.core.numbers import GIB
from shardscope.figures.memory import memory_scene
from shardscope.planning.verdict import capacity
from tests.planning import startups

LLAMA, R1 = "Llama-3.1-8B", "DeepSeek-R1"


def request_bytes(model, **options):
    return ss.plan(model, gpu="h200", **options).memory.tightest.request_bytes


def test_the_estimate_is_close_to_real_start_ups():
    found = [startups.errors(row) for row in startups.SCORED]
    means = startups.means(found)
    assert means["weights"] < 0.015
    assert means["cache"] < 0.02
    assert means["requests"] < 0.02
    assert max(max(each.values()) for each in found) < 0.11
    assert all(startups.plan_of(row).starts for row in startups.SCORED)


@pytest.mark.slow
def test_the_constants_hold_for_a_family_that_they_were_not_fitted_to():
    means = startups.means(startups.held_out())
    assert max(means["cache"], means["requests"]) < 0.02


def test_launches_with_a_draft_or_another_batch_are_close_to_their_logs():
    rows = [row for row in startups.ROWS.values() if {"speculative", "max_num_seqs"} & row["options"].keys()]
    started = [row for row in rows if row.get("max_concurrency")]
    assert [row["id"] for row in started if startups.plan_of(row).starts is False] == []
    found = [startups.errors(row) for row in started if startups.plan_of(row).starts]
    assert len(found) == len(started) - 2 == 8
    assert startups.means(found)["requests"] < 0.03


@pytest.mark.parametrize("name", ["kimi-k26-h200-dp8-ep", "dsv4flash-h200-tp8-mtp-015"])
def test_launches_that_found_no_room_do_not_start(name):
    plan = startups.plan_of(startups.ROWS[name])
    assert (plan.starts, plan.to_dict()["memory"]["cache_bytes"]) == (False, 0)


@pytest.mark.parametrize(
    "name", ["dsr1-h200-sglang", "qwen3-235b-h100-tp4-sglang", "qwen3-30b-fp8-h100-sglang"]
)
def test_sglang_pools_are_close_to_real_ones(name):
    row = startups.ROWS[name]
    assert startups.plan_of(row).memory.cache_tokens == pytest.approx(row["kv_tokens"], rel=0.02)


@pytest.mark.parametrize(
    ("name", "within"),
    [
        ("gemma3-27b-tp1", 0.005),
        ("gptoss20b-tp2", 0.001),
        ("qwen36-35b-h200-tp1", 0.001),
        ("dsv4flash-h200-tp2", 0.02),
    ],
)
def test_mixed_layers_are_paged_as_vllm_logged(name, within):
    row = startups.ROWS[name]
    memory = startups.plan_of(row).memory
    logged = row["kv_gib"] * GIB / row["max_concurrency"]
    assert memory.cache_bytes / memory.full_requests == pytest.approx(logged, rel=within)


@pytest.mark.parametrize(
    ("model", "options", "token_bytes"),
    [
        (LLAMA, {"tp": 2}, 32 * 4 * 256 * 2),
        (LLAMA, {"tp": 2, "kv_cache_dtype": "fp8"}, 32 * 4 * 256),
        (LLAMA, {"pp": 4}, 8 * 8 * 256 * 2),
        (LLAMA, {"tp": 16}, 32 * 256 * 2),
        (LLAMA, {"tp": 16, "dcp": 2}, 32 * 256),
        (LLAMA, {"tp": 8, "dcp": 2, "engine": "sglang"}, 32 * 256 * 2),
        ("Llama-3.1-70B-Instruct-FP8", {"tp": 8}, 80 * 256),
        (R1, {"tp": 8}, 61 * 576 * 2),
        (R1, {"tp": 8, "dcp": 8}, 61 * 576 * 2 / 8),
        ("GLM-5-FP8", {"tp": 8, "kv_cache_dtype": "fp8"}, 78 * (656 + 132)),
        ("GLM-5-FP8", {"tp": 8, "engine": "sglang"}, 78 * (1152 + 132)),
        ("gpt-oss-20b", {"engine": "sglang"}, (12 + 0.8 * 12) * 8 * 128 * 2),
    ],
)
def test_bytes_a_token(model, options, token_bytes):
    assert request_bytes(model, max_model_len=4096, **options) == pytest.approx(4096 * token_bytes)


def test_a_window_stops_growing_once_it_and_the_batches_in_flight_are_full():
    grown = request_bytes("gpt-oss-20b", max_model_len=65536) - request_bytes(
        "gpt-oss-20b", max_model_len=32768
    )
    assert grown == pytest.approx(32768 * 12 * 8 * 128 * 2)


def test_sglang_runs_out_of_recurrent_states_before_tokens():
    short, shorter = (
        ss.plan("Qwen3.5-35B-A3B", gpu="h200", engine="sglang", max_model_len=length).memory
        for length in (512, 256)
    )
    assert short.full_requests == shorter.full_requests


@pytest.mark.parametrize(("release", "pp", "states"), [("0.5.13", 1, 3), ("1.0.1", 1, 5), ("1.0.1", 2, 3)])
def test_sglang_keeps_two_more_states_where_steps_overlap(release, pp, states):
    state = 30 // pp * (32 * 128 * 128 * 4 + 3 * 8192 * 2)
    size = request_bytes("Qwen3.5-35B-A3B", engine=f"sglang=={release}", pp=pp, max_model_len=256)
    assert size == pytest.approx(states * state * 1.9 / 0.9)


def test_the_communicators_and_graphs_come_out_of_a_whole_gpu():
    """On 0.19 this launch logged 1.53 GiB gone at the start, 2.09 outside torch and 1.85 of graphs."""
    reserve = ss.plan("Qwen2.5-72B", gpu="h100", tp=2).memory.tightest.reserve
    assert reserve.outside_torch / GIB == pytest.approx(1.53 + 2.09, abs=0.05)
    assert reserve.graphs / GIB == pytest.approx(1.85, abs=0.15)


def test_each_batch_option_frees_its_own_part():
    usual = ss.plan("Qwen3.5-35B-A3B", gpu="h200", max_model_len=8192)
    parts = usual.memory.tightest.reserve.parts

    def freed(**options):
        other = usual.replace(**options).memory.tightest.reserve.parts
        assert all(other[name] <= size for name, size in parts.items())
        return {name for name, size in parts.items() if other[name] < size}

    assert freed(enforce_eager=True) == {"CUDA graphs"}
    assert freed(max_num_seqs=32) == {"activations", "CUDA graphs", "margin"}
    assert "workspace" in freed(max_num_batched_tokens=2048)
    tower = usual.weight_bytes - usual.replace(language_model_only=True).weight_bytes
    assert tower / GIB == pytest.approx(0.83, abs=0.03)


@pytest.mark.parametrize("copies", [{"replicas": 3}, {"dp": 3}, {"dp": 3, "engine": "sglang"}])
def test_each_copy_has_its_own_cache(copies):
    many = ss.plan(LLAMA, gpu="h100", **copies)
    one = many.replace(dp=1, replicas=1)
    assert many.memory.cache_bytes == one.memory.cache_bytes
    assert many.memory.cache_tokens == 3 * one.memory.cache_tokens


def test_no_request_spans_two_caches():
    plan = ss.plan("Llama-3.3-70B-Instruct-FP8", gpu="h100", replicas=8, max_model_len=65536)
    assert plan.memory.cache_tokens > 65536
    assert (plan.memory.full_requests, plan.starts) == (0, False)


def test_the_count_of_requests_is_the_one_in_the_verdict():
    options = {"dp": 8, "ep": 8, "max_model_len": 131072, "requests": 16}
    plan = ss.plan("Qwen3-Coder-480B-A35B-Instruct-FP8", gpu="h200", **options)
    assert "holds 8 of the 16" in plan.verdict
    assert plan.to_dict()["memory"]["full_requests"] == 8
    assert capacity(plan.memory).startswith("8 requests")


@pytest.mark.parametrize(
    ("model", "options", "fraction"),
    [
        (LLAMA, {"engine": "vllm==0.19.1"}, 0.9),
        (LLAMA, {"engine": "vllm==0.20.0"}, 0.92),
        (LLAMA, {"engine": "vllm==0.33.0"}, 0.92),
        (LLAMA, {"engine": "vllm==0.34.0"}, 1),
        (LLAMA, {"engine": "sglang==0.5.9"}, 0.835),
        (LLAMA, {"engine": "sglang"}, 0.83),
        (R1, {"engine": "sglang==0.5.9", "tp": 8, "attention_dp": 8}, 0.592),
        ("gemma-3-27b-it", {"engine": "sglang"}, 0.83),
        ("Qwen3.5-35B-A3B", {"engine": "sglang", "tp": 2}, 0.7657),
        ("Qwen3-32B", {"engine": "sglang", "tp": 8, "pp": 2}, 0.805),
        ("Qwen3-30B-A3B-FP8", {"engine": "sglang", "tp": 2, "attention_dp": 2}, 0.81),
        ("Qwen3-30B-A3B-FP8", {"engine": "sglang", "tp": 8, "ep": 8, "attention_dp": 8}, 0.588),
        (R1, {"engine": "sglang", "tp": 16}, 0.787),
        (R1, {"engine": "sglang", "tp": 16, "dcp": 8}, 0.805),
    ],
)
def test_the_default_fraction_is_the_releases_own(model, options, fraction):
    """Those of SGLang 1.0.1 are what its own code resolved; the others are read from the source."""
    plan = ss.plan(model, gpu="h100", **options)
    assert plan.memory_fraction == plan.options["memory_fraction"] == pytest.approx(fraction, abs=0.0001)
    again = ss.plan(model, **plan.options)
    assert again.to_dict() == plan.to_dict()
    assert "-mem" not in plan.command
    assert ("0.9" in plan.replace(memory_fraction=0.9).command) == (fraction != 0.9)


def test_sglang_leaves_more_for_deepep():
    """SGLang 1.0.1 resolves 0.783: it captures fewer prefill graphs with DeepEP than we count."""
    plan = ss.plan("Qwen3-30B-A3B-FP8", gpu="h100", engine="sglang", tp=4, a2a_backend="deepep")
    assert plan.memory_fraction == pytest.approx(0.783, abs=0.003)


def test_only_a_fraction_left_to_the_release_follows_it():
    old = ss.plan(LLAMA, gpu="h100", engine="vllm==0.19.1")
    assert old.replace(engine="vllm").memory_fraction == 1
    assert old.replace(memory_fraction=0.9).replace(engine="vllm").memory_fraction == 0.9


def test_the_bar_fills_the_budget_and_says_what_is_estimated():
    plan = ss.plan(LLAMA, gpu="h100", memory_fraction=0.8)
    tips = {tip.title.partition(":")[0]: tip for tip in memory_scene(plan, width=600, dark=False).tips}
    gpu, weights, cache = (tips[name].area for name in (plan.gpu.name, "weights", "KV cache"))
    assert (cache.right - weights.left) / (gpu.right - weights.left) == pytest.approx(
        plan.memory.budget_bytes / plan.gpu.memory_bytes
    )
    assert [name for name, tip in tips.items() if "(estimated)" in tip.title] == ["set aside", "KV cache"]


def test_a_vision_tower_in_data_mode_is_held_whole_where_vllm_can():
    def held(model, flag=""):
        command = f"vllm serve {model} -tp 8 --max-model-len 8192 {flag}"
        plan = ss.explain(command, gpu="h200", engine="vllm==0.35.0").plan
        assert plan.starts
        return plan.weight_bytes / 2**30

    data, qwen, gemma = "--mm-encoder-tp-mode data", "Qwen/Qwen3.5-35B-A3B", "google/gemma-3-27b-it"
    assert held(qwen, data) - held(qwen) == pytest.approx(0.72, abs=0.02)
    assert held(gemma, data) == held(gemma, "--no-disable-hybrid-kv-cache-manager")


@pytest.mark.parametrize(
    ("dp", "labels"), [(1, ["Ranks 0–1", "Ranks 2–3"]), (2, ["Stage 0", "Stage 1"])], ids=["pp", "dp-and-pp"]
)
def test_a_bar_names_ranks_only_where_those_of_its_stage_are_neighbours(dp, labels):
    scene = memory_scene(ss.plan(LLAMA, gpu="h100", tp=2, pp=2, dp=dp), width=600, dark=False)
    assert [words.text for words in scene.words if words.x == 0] == labels
