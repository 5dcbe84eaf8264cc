from itertools import pairwise
from pathlib import Path

import pytest

import shardscope as ss
from shardscope.advice.cost import cost_of
from shardscope.advice.ranking import TIE, Tier, reasons
from shardscope.measurements.serving.published import published_runs
from tests.advice.published_pairs import pairs, table


def order(model, gpu, gpus=8, tokens=2048, **options):
    return [plan.layout.label for plan in ss.layouts(model, gpu=gpu, gpus=gpus, tokens=tokens, **options)]


@pytest.mark.parametrize(("model", "gpu"), [("MiniMax-M2.5", "rtx-pro-6000"), ("Qwen3-32B", "h100")])
def test_the_order_follows_the_stated_criteria(model, gpu):
    for one, following in pairwise(ss.layouts(model, gpu=gpu, gpus=8)):
        tiers = [Tier.of(plan) for plan in (one, following)]
        assert tiers[0] <= tiers[1]
        if tiers[0] == tiers[1]:
            assert cost_of(one, 2048).total <= cost_of(following, 2048).total * (1 + TIE)


def test_experts_are_read_even_if_the_config_does_not_say_how_many_a_token_picks():
    config = ss.load_model("Qwen3-30B-A3B").documents["config.json"]
    stated, unstated = (
        ss.plan(each, gpu="h100", tp=2) for each in (config, config | {"num_experts_per_tok": None})
    )
    assert cost_of(unstated, 2048).weights == pytest.approx(cost_of(stated, 2048).weights, rel=0.01)


def test_padding_counts_by_its_size():
    assert ss.plan("GLM-4.5-Air-FP8", gpu="h100", tp=8).status == "padded"
    assert order("GLM-4.5-Air-FP8", "h100").index("TP8") < 6
    refined = ss.plan("MiniMax-M2.5", gpu="h100", tp=8)
    padded = refined.replace(moe_backend="deep_gemm")
    assert cost_of(padded, 2048).weights == pytest.approx(cost_of(refined, 2048).weights * 4 / 3, rel=0.02)


@pytest.mark.parametrize("gpu", ["h100", "rtx-pro-6000"])
def test_refined_tp_stands_below_its_aligned_twin_and_above_pipelines(gpu):
    found = order("MiniMax-M2.5", gpu)
    assert found.index("TP8 EP8") < found.index("TP8") < min(map(found.index, ("TP1 PP8", "TP4 PP2")))
    assert (
        "a pipeline within a node"
        in list(reasons(ss.layouts("MiniMax-M2.5", gpu=gpu, gpus=8)))[found.index("TP1 PP8")]
    )


def test_a_pipeline_between_nodes_is_not_held_back():
    assert order("DeepSeek-R1", "h100", gpus=16)[0] == "TP8 PP2"


@pytest.mark.parametrize(
    "gpu", ["rtx-pro-6000", "l40s", "h100-pcie", {"name": "A card of mine", "sm": 89, "memory_mib": 49140}]
)
def test_a_small_model_on_pcie_is_replicated_before_it_is_sliced(gpu):
    found = order("Llama-3.1-8B", gpu)
    assert found[0] == "8× TP1"
    assert found.index("4× TP2") < found.index("2× TP4") < found.index("TP8")


def test_a_light_load_on_nvlink_is_better_sliced():
    assert order("Llama-3.3-70B-Instruct-FP8", "h100", tokens=8)[0] == "TP8"
    assert order("Llama-3.3-70B-Instruct-FP8", "h100", tokens=8192)[0] == "4× TP2"


def test_many_long_requests_favour_a_cache_that_is_not_copied():
    found = {
        requests: order("DeepSeek-R1", "b200", tokens=8, max_model_len=length, requests=requests, dcp=1)
        for length, requests in ((4096, 1), (131072, 8))
    }
    assert found[1].index("TP8") < found[1].index("TP2 DP4 EP8")
    assert found[8].index("TP8") > found[8].index("TP2 DP4 EP8")


def test_a_cache_too_small_for_the_step_costs_turns():
    plan = ss.plan("Llama-3.3-70B-Instruct-FP8", gpu="h100", replicas=8, max_model_len=4096)
    assert cost_of(plan, 64).turns == 1
    cost = cost_of(plan, 16384)
    assert cost.weights == pytest.approx(cost_of(plan, 64).weights * cost.turns)
    assert "turns for want of cache" in cost.parts


@pytest.mark.slow
def test_the_manual_gives_the_agreement_with_every_published_pair():
    found = list(pairs(published_runs()))
    assert [pair.setup for pair in found if pair.agrees is None] == []
    assert table(found) in (Path(__file__).parents[2] / "docs" / "evidence.md").read_text(encoding="utf-8")
