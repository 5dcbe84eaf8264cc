"""Each level of zoom is held against the plan, and the scales against those that our kernels' shards carry."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch

import shardscope as ss
from shardscope.advice.examples import EXAMPLES
from shardscope.figures.elements import matrix_figure, memory_figure, model_figure
from shardscope.figures.matrix.heat import heat_of, regions_of
from shardscope.figures.matrix.value import decodings
from shardscope.figures.picture import picture_scene
from shardscope.figures.place import PLACE_READERS, Cell, Colour, Place, View, Zoom
from shardscope.figures.sight import MOST_VALUES, sight_of
from shardscope.figures.svg import svg
from shardscope.figures.theme import LIGHT
from shardscope.kernels.live.tile_values import SyntheticValues
from shardscope.kernels.quantize.regrid import cut_out
from shardscope.sharding.scales import scale_source
from tests.figures.looking import assert_legible, boxes, words

CUT = EXAMPLES[0].plan()
NANO = "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-NVFP4"
KIMI = {
    "model": "moonshotai/Kimi-K2.5",
    "gpu": "rtx-pro-6000",
    "tp": 8,
    "requests": 32,
    "max_model_len": 65536,
}


def heat_at(sight):
    return heat_of(sight, SyntheticValues(), LIGHT) if regions_of(sight) else None


def draw(plan, place, weight=None, size=(900, 620)):
    sight = sight_of(plan, weight, place)
    return picture_scene(sight, heat_at(sight), width=size[0], height=size[1], dark=False)


@pytest.mark.parametrize("tp", [3, 6, 8, 16, 32])
def test_the_scale_said_to_be_given_is_the_one_that_a_cut_shard_carries(tp):
    split = replace(CUT.weights["experts.down_proj"].split, tp_size=tp)
    split = replace(split, columns=replace(split.columns, step=1536 // tp))
    # Each block's values are its own number, so a decoded value names the block whose scale it met.
    whole = ss.quantize((torch.arange(1536) // 128 + 1.0).expand(128, -1).contiguous(), "fp8_block")
    shards = (
        cut_out(whole, range(128), range(start, start + 1536 // tp)) for start in range(0, 1536, 1536 // tp)
    )
    met = torch.cat([shard.dequantize()[0] for shard in shards]).round() - 1
    assert met.tolist() == [scale_source(split, 0, column) // 128 for column in range(1536)]


def test_the_model_level_marks_the_layers_that_hold_each_weight():
    plan = ss.plan(NANO, gpu="rtx-pro-6000", tp=8)
    scene = draw(plan, Place(Zoom.MODEL))
    for name, placed in plan.weights.items():
        runs = [scene.axes.inverse.over(box.area) for box in boxes(scene, f"{name}|{placed.status}")]
        layers = [layer for run in runs for layer in range(round(run.left), round(run.right))]
        assert runs
        assert not placed.weight.layers or tuple(layers) == placed.weight.layers
    assert {box.fill for box in boxes(scene, "experts.down_proj|unsafe")} == {LIGHT.status["unsafe"]}
    assert {box.fill for box in boxes(scene, "embed_tokens|aligned")} == {LIGHT.line}


def test_the_model_level_names_each_stages_gpus_and_the_bytes():
    said = words(draw(CUT.replace(tp=4, pp=2), Place(Zoom.MODEL)))
    assert re.findall(r"Stage \d: GPUs \S+", said) == ["Stage 0: GPUs 0–3", "Stage 1: GPUs 4–7"]
    assert f"{62 * 256 * 3072 * 1536 * (1 + 4 / 128**2) / 2**30:.1f} GiB · FP8 128×128" in said


def test_a_lack_of_memory_opens_on_the_copies_of_the_cache_and_dcp_makes_them_one():
    plan = ss.plan(**KIMI)
    copied, dealt = draw(plan, Place()), draw(plan.replace(dcp=8), Place(Zoom.MEMORY))
    assert len(boxes(copied, "overflow")) == 8
    assert [len({box.fill for box in boxes(scene, "cache")}) for scene in (copied, dealt)] == [1, 8]
    assert "copy 8 of 8" in words(copied)
    (weights, *_), (cache, *_) = boxes(dealt, "weights"), boxes(dealt, "cache")
    assert -dealt.axes.inverse.over(weights.area).height == pytest.approx(plan.weight_bytes / 2**30)
    assert -dealt.axes.inverse.over(cache.area).height == pytest.approx(
        plan.memory.tightest.needed / 8 / 2**30, 0.01
    )


def test_a_log_of_a_lack_of_memory_opens_on_the_memory_and_outranks_the_estimate():
    plan = ss.explain("vllm serve Qwen/Qwen3-32B-FP8 -tp 2\ntorch.OutOfMemoryError: CUDA out of memory.").plan
    scene = draw(plan, Place())
    assert len(boxes(scene, "weights")) == 2
    assert "The log shows that a GPU ran out of memory" in words(scene)


def test_the_block_level_shows_who_gets_which_scale():
    scene = draw(CUT, Place(Zoom.BLOCK))
    assert "GPU 1 would give rows 256–319 the scale of block 1" in words(scene)
    spans = {
        role: [
            (round(a.top, -1), round(a.bottom, -1))
            for box in boxes(scene, role)
            for a in [scene.axes.inverse.over(box.area)]
        ]
        for role in ("block", "holder", "wrong scale")
    }
    assert spans == {
        "block": [(130, 260), (260, 380)],
        "holder": [(130, 190), (190, 380)],
        "wrong scale": [(260, 320)],
    }
    assert "Synthetic" in words(scene)


@pytest.mark.parametrize("options", [{"tp": 4}, {"ep": 8}, {"engine": "vllm", "moe_backend": "deep_gemm"}])
def test_no_scale_is_wrong_where_no_block_is_cut(options):
    scene = draw(CUT.replace(**options), Place(Zoom.BLOCK, Cell(0, 256, 0)), "experts.gate_up_proj")
    assert "Block 2 lies whole on GPU" in words(scene)
    assert not boxes(scene, "wrong scale")


def test_the_value_level_multiplies_the_bits_that_it_shows():
    sight = sight_of(CUT.replace(engine="vllm"), None, Place(Zoom.VALUE, Cell(1, 300, 140)))
    heat = heat_at(sight)
    scene, tile = picture_scene(sight, heat, width=900, height=620, dark=False), heat.tile
    bits = "".join(
        word.text for box in boxes(scene, "bit") for word in scene.words if box.area.holds(word.x, word.y)
    )
    code = torch.tensor(int(bits, 2), dtype=torch.uint8).view(torch.float8_e4m3fn).item()
    own, before = tile.scales[tile.index(300, 140)], tile.scales[tile.index(255, 140)]
    found = {each.title: each for each in decodings(sight, tile)}
    assert own != before
    assert found["Split naively"].weight == pytest.approx(code * before)
    for title in ("As stored", "Scales refined", "Cut anew and padded", "Expert parallel"):
        assert found[title].weight == pytest.approx(code * own)
    assert [title for title, each in found.items() if "does this" in each.note] == ["Scales refined"]


def test_the_error_is_large_only_in_the_rows_that_meet_a_wrong_scale():
    heat = heat_at(sight_of(CUT, None, Place(colour=Colour.ERROR)))
    rows = 255 - heat.pixels[0][..., 1].mean(1)
    worst = np.argsort(rows)[-256 // heat.thinning[0] :] * heat.thinning[0]
    assert {int(row) // 64 for row in worst} == {4, 10, 16, 22}


def test_zooming_keeps_the_spot_under_the_pointer_and_never_draws_more():
    plan, at = ss.plan("nvidia/DeepSeek-V3.1-NVFP4", gpu="b200", tp=8), Cell(0, 5000, 13000)
    sight, places, spots = sight_of(plan, "mlp.down_proj", Place()), [], []
    while sight.zoom is Zoom.MATRIX:
        scene = picture_scene(sight, width=900, height=620, dark=False)
        spots.append((scene.axes.x(at.column), scene.axes.y(at.row)))
        assert len(svg(scene)) < 40_000
        places.append(sight.place.magnify)
        sight = replace(sight, place=sight.zoomed_in(at))
    assert places == [1, 4, 16, 64]
    assert np.ptp(spots, axis=0).max() < 4
    assert sum(len(each.rows) * len(each.columns) for each in regions_of(sight)) < 1000
    outward = []
    while sight.zoom is not Zoom.MODEL:
        sight = replace(sight, place=sight.zoomed_out())
        outward.append(sight.magnify)
    assert outward == [64, 16, 4, 1, 1]


def test_too_many_values_are_refused_before_any_is_read():
    sight = sight_of(CUT, "lm_head", Place(colour=Colour.WEIGHT))
    with pytest.raises(ss.ShardscopeError, match=f"{MOST_VALUES:,}"):
        regions_of(sight) and heat_of(sight, None, LIGHT)


def test_the_arrows_cross_parts_and_stop_at_the_edges():
    sight = sight_of(CUT, None, Place(Zoom.VALUE, Cell(0, 1535, 0)))
    assert [sight.moved(arrow)[1].at for arrow in ("down", "left")] == [Cell(1, 0, 0), Cell(0, 1535, 0)]
    assert replace(sight, place=Place(Zoom.MODEL)).moved("down")[0] == "experts.down_proj"


def test_a_place_goes_through_a_link():
    place = Place(Zoom.BLOCK, Cell(1, 2, 3), 4, View.SHARDS, Colour.ERROR, 0, 7)
    assert Place(**{name: PLACE_READERS[name](text) for name, text in place.link().items()}) == place
    assert Place().link() == {}


PLANS = [
    *(example.plan() for example in EXAMPLES),
    CUT.replace(tp=7),
    CUT.replace(tp=2, pp=4),
    ss.plan(NANO, gpu="rtx-pro-6000", tp=8),
    ss.plan("Qwen/Qwen2.5-72B-Instruct-AWQ", gpu="h100", tp=8),
    ss.plan("Qwen/Qwen3-32B", gpu="h100", tp=2),
    ss.plan("Qwen/Qwen3-Next-80B-A3B-Instruct-FP8", gpu="h100", tp=8),
    ss.plan(ss.load_model("Qwen/Qwen3-32B", quantize="fp8_block", at_load=True), gpu="h100", tp=8),
    ss.plan(**KIMI),
]


@pytest.mark.slow
@pytest.mark.parametrize("plan", PLANS, ids=lambda plan: f"{plan.model.name} {plan.layout.label}")
def test_every_level_of_every_weight_is_legible_from_any_link(plan):
    far = Place(at=Cell(99, 10**8, 10**8), magnify=10**8, layer=10**8, expert=10**8)
    for zoom in Zoom:
        for size in ((740, 450), (480, 620)):
            assert_legible(draw(plan, Place(zoom), size=size))
        for weight in plan.weights:
            assert_legible(draw(plan, replace(far, zoom=zoom), weight))


def test_the_notebooks_figures_are_in_the_datas_coordinates():
    def drawn(figure, role):
        rectangles = figure.get(0).dframe()
        return rectangles[rectangles["role"] == role].iloc[:, :4].round().to_numpy().tolist()

    assert [row for _, row, *_ in drawn(matrix_figure(CUT, None, dark=False), "cut")][:3] == [128, 192, 512]
    assert max(bottom for *_, bottom in drawn(matrix_figure(CUT, None, dark=False), "piece")) == 3072
    assert [
        (left, right)
        for left, _, right, _ in drawn(model_figure(CUT, dark=False), "experts.down_proj|refused")
    ] == [(0, 62)]
    assert {top for _, top, *_ in drawn(memory_figure(CUT, dark=False), "weights")} == {
        round(CUT.weight_bytes / 2**30)
    }


def test_a_name_stays_text():
    plan = CUT.replace(model=replace(CUT.model, name='<img src=x onerror="1">'))
    assert "<img" not in svg(draw(plan, Place(Zoom.MODEL)))
