"""The Live kernels tab without a browser."""

import asyncio
import re
import subprocess
import sys

import pytest
import torch
from safetensors.torch import save

pytest.importorskip("panel_material_ui")

import shardscope as ss
from shardscope.app.selection import Selection
from shardscope.app.tabs.live.layouts import WAYS_OUT, ScaleLayouts
from shardscope.app.tabs.live.proof import proof_code
from shardscope.app.tabs.live.quantize import FORMAT_CHOICES
from shardscope.app.tabs.live.tab import LiveKernels
from shardscope.installed.connection import COMMAND_VARIABLE
from shardscope.kernels.live import shard_run
from shardscope.kernels.quantize.scale_layouts import PADDED_N_REFUSAL
from tests.checkpoints.stand_in import stand_in_hub
from tests.kernels.plans import minimax, small_moe


def opened(section="quantize", weight="experts.gate_up_proj", **options):
    selection = Selection(plan=small_moe(**options), weight=weight)
    live = LiveKernels(selection, section=section)
    return selection, live, live._sections[section]


def test_every_section_opens_without_torch(request):
    code = (
        "import sys; from tests.kernels.plans import minimax;"
        "from shardscope.app.tabs.live.tab import *; live = LiveKernels(Selection(plan=minimax()));"
        "[(live.param.update(section=name), live.__panel__().get_root()) for name in SECTIONS.values()];"
        "assert len(live._sections) == 5 and 'torch' not in sys.modules"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=request.config.rootpath, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_each_run_adds_its_timing_and_a_new_plan_clears_the_result():
    selection, _, section = opened()
    asyncio.run(section.run())
    section._format.value = "NVFP4 1×16"
    assert "Not run yet" in section._facts.html
    asyncio.run(section.run())
    assert selection.timings["format"].tolist() == ["FP8 64×64", "NVFP4 1×16"]
    selection.dark = True
    assert "GB/s" in section._facts.html
    section._rank.value = 7
    selection.plan = small_moe(tp=4)
    assert "Not run yet" in section._facts.html
    assert "rank 0" in section._status.html


def test_the_error_map_starts_at_zero_and_shows_a_row_of_large_weights(monkeypatch):
    _, _, section = opened()
    weights = shard_run.synthetic_weights
    gains = torch.ones(384, 1, dtype=torch.bfloat16).index_fill(0, torch.tensor(70), 6)
    monkeypatch.setattr(shard_run, "synthetic_weights", lambda *arguments: weights(*arguments) * gains)
    asyncio.run(section.run())
    plot = section.__panel__().get_root().select_one({"name": "live.errors"})
    images = [one for one in plot.renderers if "image" in one.data_source.data]
    assert {one.glyph.color_mapper.low for one in images} == {0}
    by_row = images[0].data_source.data["image"][0].mean(1)[:192]
    assert by_row.argmax() == 70
    assert by_row[70] > 3 * by_row.mean()


@pytest.mark.slow
@pytest.mark.parametrize("label", FORMAT_CHOICES)
def test_every_formats_maps_cover_the_padded_shard(label):
    _, _, section = opened()
    section._format.value = label
    asyncio.run(section.run())
    root, (rows, columns) = section.__panel__().get_root(), section._result.job.spec.shape[-2:]
    for name in ("live.scales", "live.errors"):
        plot = root.select_one({"name": name})
        assert (plot.x_range.start, plot.x_range.end, plot.y_range.start, plot.y_range.end) == (
            0,
            columns,
            rows,
            0,
        )


def test_a_hidden_tab_catches_up_when_it_is_shown():
    selection, live, section = opened()
    live.shown = False
    selection.weight = "experts.down_proj"
    assert "gate_up_proj" in section._status.html
    live.shown = True
    assert "down_proj" in section._status.html


def test_a_run_for_an_earlier_plan_is_dropped():
    selection, _, section = opened("proof")

    async def change_midway():
        running = asyncio.create_task(section.run())
        await asyncio.sleep(0)
        selection.plan = small_moe(tp=4)
        await running

    asyncio.run(change_midway())
    assert (section._result, section._run_button.disabled) == (None, False)
    assert "TP4" in section._status.html


def test_running_out_of_memory_leaves_the_section_working(monkeypatch):
    _, _, section = opened()
    with monkeypatch.context() as patch:
        patch.setattr(shard_run, "synthetic_weights", lambda *_: bytearray(2**60))
        asyncio.run(section.run())
    assert "ran out of memory" in section._status.html
    asyncio.run(section.run())
    assert "GB/s" in section._facts.html


@pytest.mark.parametrize("name", ["quantize", "proof", "products"])
def test_a_weight_without_a_split_says_so_and_cannot_be_run(name):
    selection, _, section = opened(name, "self_attn.qkv_proj", tp=6)
    assert "cannot be split at TP6" in section._status.html
    assert section._run_button.disabled
    selection.plan = small_moe()
    assert not section._run_button.disabled


def test_a_visitors_text_stays_text_and_reaches_no_path():
    _, _, section = opened()
    section._source.value, section._checkpoint.value = "stored", "/tmp/<img src=x>"
    asyncio.run(section.run())
    assert "reads no local paths" in section._status.html
    assert "<img" not in section._status.html


def test_a_tensor_on_the_hub_is_downloaded_only_after_its_size_is_shown(tmp_path):
    _, _, section = opened()
    section._source.value, section._checkpoint.value, section._tensor.value = "stored", "org/open", "big"
    with stand_in_hub(tmp_path / "cache") as hub:
        hub.files["org/open", "main", "model.safetensors"] = save({"big": torch.randn(1024, 256)})
        asyncio.run(section.run())
        assert "big takes 1.0 MiB on the Hub" in section._status.html
        assert section._run_button.label == "Download and run"
        assert sum(request.sent for request in hub.requests) < 1000
        asyncio.run(section.run())
    assert "GB/s" in section._facts.html
    assert section._run_button.label == "Run kernel"


def test_a_failed_run_leaves_nothing_of_the_one_before(monkeypatch):
    _, _, section = opened()
    asyncio.run(section.run())
    monkeypatch.setattr(shard_run, "synthetic_weights", lambda *_: bytearray(2**60))
    asyncio.run(section.run())
    assert "ran out of memory" in section._status.html
    assert "Not run yet" in section._facts.html
    assert section.__panel__().get_root().select_one({"name": "live.errors"}) is None


def test_a_nan_is_named_and_not_printed_as_a_percentage(monkeypatch):
    _, _, section = opened()
    weights = shard_run.synthetic_weights
    monkeypatch.setattr(
        shard_run, "synthetic_weights", lambda *a: weights(*a).index_fill(-1, torch.tensor(0), torch.nan)
    )
    asyncio.run(section.run())
    assert "holds NaN" in section._facts.html
    assert "nan%" not in section._facts.html + section._footer.html


@pytest.mark.parametrize("name", ["quantize", "products"])
def test_a_16_bit_weight_says_what_it_is_run_as(name):
    _, _, section = opened(name, quantization=None)
    assert "is 16-bit, so it is run as FP8 128×128" in section._status.html


def test_under_pure_ep_a_checkpoints_tensor_is_run_whole():
    _, _, section = opened(ep=8)
    section._source.value = "stored"
    assert "runs it whole" in section._status.html


def test_without_an_engine_the_button_says_how_to_attach_one(monkeypatch):
    monkeypatch.delenv(COMMAND_VARIABLE, raising=False)
    _, _, section = opened()
    asyncio.run(section._engine.run())
    assert f"{COMMAND_VARIABLE}=" in section._engine._status.html
    assert not section._engine._run_button.disabled
    section._rank.value = 1
    assert not section._engine._status.html


@pytest.mark.slow
def test_product_times_reach_the_throughput_tab_as_float32():
    selection, _, section = opened("products", engine="vllm==0.16.0")
    asyncio.run(section.run())
    assert "in float32 on" in section._status.html
    assert "cut scale blocks" in section._table.html
    assert set(selection.timings["format"]) == {"float32"}
    assert selection.timings["m"].tolist() == [16] * 4 + [512] * 4


@pytest.mark.slow
def test_the_proof_of_a_crash_opens_with_the_verdict_and_gives_no_tick():
    model = ss.load_model("nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-FP8")
    plan = ss.plan(model, gpu="h100", tp=4, moe_backend="marlin")
    section = LiveKernels(Selection(plan=plan, weight="experts.up_proj"), section="proof")._sections["proof"]
    section._experts.value = 1
    asyncio.run(section.run())
    heads, _, outcomes = section._card.objects
    assert "refuses to start" in section._warning.html
    assert "does this" not in heads.html
    assert "Matches" in outcomes.html
    assert "✓" not in outcomes.html


def test_the_proofs_code_rebuilds_the_plan():
    plan, names = minimax(moe_backend="deep_gemm"), {}
    exec(proof_code(plan, "experts.down_proj", 32, 1).partition("proof =")[0], names)
    assert names["plan"].to_dict() == plan.to_dict()


@pytest.mark.parametrize("way_out", WAYS_OUT)
def test_each_way_out_lifts_the_refusal_and_the_code_agrees_with_the_picture(way_out):
    layouts = ScaleLayouts()
    assert PADDED_N_REFUSAL in layouts._call.html
    layouts._take_way_out(way_out)
    assert PADDED_N_REFUSAL not in layouts._call.html
    names = {}
    exec(layouts._code(128), names)
    picked, size = re.search(
        r"(\w+) in memory: vLLM picks this.*?>(\d+) bytes", layouts._picture.html
    ).groups()
    assert (names["q"].scale_layout, names["q"].scales.numel()) == (picked, int(size))
