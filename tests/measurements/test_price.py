import json

import pytest
from click.testing import CliRunner

import shardscope as ss
from shardscope.cli import app
from shardscope.measurements.price import price_of
from shardscope.measurements.schema import timings_frame
from shardscope.planning.collective_times import estimated_time
from tests.measurements.samples import TIMING


def price(model="MiniMax-M2.5", tokens=64, gpu="rtx-pro-6000", timings=None, **options):
    return price_of(ss.plan(model, gpu=gpu, **{"tp": 8, **options}), tokens, timings)


@pytest.mark.parametrize(
    ("gpu", "tp", "each"), [("h100", 8, 12), ("rtx-pro-6000", 8, 156), ("rtx-pro-6000", 4, 76)]
)
def test_an_all_reduce_of_64_tokens_of_4096_takes_what_was_published(gpu, tp, each):
    assert [str(time) for time in price("Llama-3.1-8B", gpu=gpu, tp=tp).times] == [f"{each} µs"] * 2


def test_between_two_timed_sizes_both_ends_are_given_and_the_estimate_lies_between():
    found = price()
    (low, high), collective = found.times[0], found.traffic.collectives[0]
    assert (round(low), round(high)) == (84, 156)
    assert estimated_time(collective, found.plan.gpu, "vllm") == pytest.approx((low + high) / 2)


@pytest.mark.parametrize(
    "options",
    [
        {"gpu": "h100-pcie"},
        {"gpu": "h100", "tp": 16, "ep": 16},
        {"gpu": "h100", "tp": 1, "dp": 8, "ep": 8, "a2a_backend": "deepep_low_latency"},
        {"tokens": 2**20},
    ],
)
def test_what_was_not_timed_gets_no_figure(options):
    assert price(**options).figures[1].text == "not timed"


def test_another_edition_or_engine_is_marked():
    assert price(gpu="rtx-pro-6000-workstation").figures[1].text == "169–313 µs*"
    assert price(ep=8).figures[0][:3] == ("Experts", "published", "313 µs*")
    assert price(ep=8, gpu="h100").figures[0].text == "164 µs"
    assert price(ep=8, gpu="h100", moe_backend="marlin").figures[0].text == "164 µs*"
    assert price().figures[0].text == "not timed"


def test_replicas_share_the_tokens_and_dp_ranks_pool_them_again():
    assert price(tokens=128, gpu="h100", tp=4, replicas=2).figures[0].text == "289 µs"
    assert price(gpu="h100", tp=1, dp=8, ep=8).figures[0].text == "164 µs"


def test_one_token_reads_only_its_own_experts():
    expert, attention = 3 * 3072 * 1536, 3072 * (2 * 48 + 2 * 8) * 128
    for tokens, experts in ((1, 8), (16384, 256)):
        read = price(tokens=tokens, gpu="h100", tp=4).traffic.read_bytes
        assert read == pytest.approx((experts * expert + attention) / 4, rel=0.005)


def test_the_share_of_padding():
    assert price(tokens=16384, moe_backend="deep_gemm").padding_share == pytest.approx(0.25, abs=0.01)
    assert price().padding == "no padding"


def test_products_that_were_timed_here_stand_in_for_a_missing_figure():
    shards = {"experts.gate_up_proj": (384, 3072, 100.0), "experts.down_proj": (3072, 192, 60.0)}
    timings = timings_frame(
        TIMING
        | {"op": "scaled_mm", "label": f"{name} (TP8)", "m": 2, "experts": 256}
        | {"padded_n": n, "padded_k": k, "median_us": time}
        for name, (n, k, time) in shards.items()
    )
    assert price(timings=timings).figures[0][1:3] == ("measured here", "160 µs*")
    assert price(timings=timings, tp=4).figures[0].kind == "published"


def test_a_plan_that_does_not_start_has_no_price():
    assert price(tp=2) is price(tp=6) is None


def test_experts_have_no_price_unless_the_config_says_how_many_a_token_reads():
    config = ss.load_model("Qwen3-30B-A3B").documents["config.json"]
    assert price(config, tp=2)
    assert price(config | {"num_experts_per_tok": None}, tp=2) is None


def test_the_command_line_prices_and_ranks_at_the_tokens_asked_for():
    def run(*more):
        return CliRunner().invoke(app, ["layouts", "Llama-3.1-8B", "--gpu", "h100", "--gpus", "8", *more])

    assert "Communication: 24 µs (2 × all-reduce of 512 KiB over 8 GPUs" in run("--tokens", "64").output
    first = json.loads(run("--tokens", "1", "--json").output)[0]
    assert (first["options"]["tp"], first["price"]["tokens"]) == (8, 1)
    assert "tokens must be" in str(run("--tokens", "0").exception)
