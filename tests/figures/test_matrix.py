import itertools
import re

import pytest

import shardscope as ss
from shardscope.advice.examples import EXAMPLES
from shardscope.figures.picture import picture_scene
from shardscope.figures.place import Cell, Place, View, Zoom
from shardscope.figures.sight import sight_of
from shardscope.model.presets import presets
from tests.figures.looking import assert_legible, boxes, matrix_scene, words

MINIMAX = "MiniMaxAI/MiniMax-M2.5"
NANO = "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B"


def draw(model, weight=None, width=1150, place=None, **options):
    plan = ss.plan(model, **{"gpu": "rtx-pro-6000", **options})
    return picture_scene(sight_of(plan, weight, place or Place()), width=width, height=520, dark=False)


def test_192_rows_cut_four_of_twelve_blocks():
    scene = draw(MINIMAX, tp=8, engine="vllm==0.16.0")
    assert "1536 rows ÷ 8 GPUs = 192 each" in words(scene)
    assert (len(boxes(scene, "unit")), len(boxes(scene, "cut unit")), len(boxes(scene, "share"))) == (8, 4, 8)
    cut = [tip.title for tip in scene.tips if tip.title.startswith("Block") and "64 + 64" in tip.text]
    assert cut == ["Block 1", "Block 4", "Block 7", "Block 10"]


@pytest.mark.parametrize(
    ("projection", "index", "part"), [("gate_up", 0, "gate"), ("gate_up", 1, "up"), ("down", 0, "down")]
)
def test_every_part_shows_who_shares_each_cut_block(projection, index, part):
    scene = draw(
        MINIMAX, f"experts.{projection}_proj", place=Place(at=Cell(index, 0, 0)), tp=8, engine="vllm==0.16.0"
    )
    owners = {tip.text for tip in scene.tips if tip.title == f"{part}: a cut block"}
    assert owners == {f"Shared by GPUs {rank} and {rank + 1}" for rank in (0, 2, 4, 6)}


def test_refined_scales_draw_the_finer_grid_and_leave_no_cut_on_the_gpus():
    stored, held = (draw(MINIMAX, tp=8, place=Place(view=view)) for view in View)
    assert "24 blocks of 64" in words(stored)
    assert [{tip.grid[4:] for tip in scene.tips if tip.grid} for scene in (stored, held)] == [
        {(128, 128)},
        {(64, 64)},
    ]
    assert (len(boxes(stored, "cut")), len(boxes(held, "cut"))) == (8, 0)


def test_a_matrix_cut_anew_leaves_two_gpus_with_only_zeros():
    scene = draw(MINIMAX, tp=8, moe_backend="deep_gemm")
    assert "GPUs 6 and 7 hold only zeros" in words(scene)
    assert not boxes(scene, "cut")
    padding = {tip.text for tip in scene.tips if tip.title == "gate: padding"}
    assert padding == {"256 rows of zeros\nOn GPU 6", "256 rows of zeros\nOn GPU 7"}


def test_one_projection_is_padded_on_every_gpu():
    scene = draw(f"{NANO}-FP8", "experts.up_proj", gpu="h100", tp=4)
    assert [word.text for word in scene.words].count("464 + 48 rows") == 4
    assert "gate" not in words(scene)


def test_it_is_the_gate_that_is_missing():
    scene = draw(f"{NANO}-FP8", gpu="h100", tp=4, moe_backend="marlin")
    (missing,) = boxes(scene, "cut unit")
    label = next(word for word in scene.words if missing.area.holds(word.x, word.y))
    assert label.text == "gate: 464 rows that are not there"
    assert boxes(scene, "share")[0].area.left >= missing.area.right


def test_what_is_missing_or_left_over_is_drawn_on_each_gpu():
    no_gate, ragged = (
        picture_scene(sight_of(e.plan(), None, Place()), width=900, height=620, dark=False)
        for e in EXAMPLES[1:4:2]
    )
    assert len(boxes(no_gate, "missing gate")) == 4
    pairs = zip(boxes(ragged, "left over"), boxes(ragged, "piece"), strict=True)
    assert [round(704 * rest.area.width / piece.area.width) for rest, piece in pairs] == [64] * 4


def test_zeros_after_the_last_part_are_counted_once():
    scene = draw("Qwen/Qwen3-235B-A22B-GPTQ-Int4", gpu="h100", tp=8)
    assert "384 rows of gate and up are padded with 128 zeros to 512" in words(scene)
    assert [word.text for word in scene.words].count("2 × 192 + 128 rows") == 8


def test_experts_that_are_both_dealt_and_sliced_show_every_gpu():
    scene = draw(f"{NANO}-NVFP4", "experts.up_proj", width=760, tp=8, ep=4, engine="sglang")
    assert {f"GPU {rank}" for rank in range(8)} <= {word.text for word in scene.words}
    assert "GPUs 1, 3, 5 and 7" in words(scene)
    assert any(tip.text.startswith("On GPU 7, for experts 96–127: rows 928–1855") for tip in scene.tips)


def test_small_groups_zoom_to_the_cut():
    scene = draw(f"{NANO}-NVFP4", tp=8)
    assert "Zoomed to the cut" in words(scene)
    assert "14.5 groups of 16" in words(scene)
    assert min(box.area.width for box in boxes(scene, "cut unit")) > 25


def test_a_zoomed_ruler_starts_at_the_first_head_if_the_cut_is_then_in_view():
    titles = [tip.title for tip in draw("Qwen/Qwen3-32B", tp=7).tips if tip.title.startswith("Head ")]
    assert (titles[0], "Head 9" in titles) == ("Head 0", True)


def test_copied_kv_heads_name_both_owners():
    scene = draw("Qwen/Qwen3-235B-A22B-FP8", "self_attn.qkv_proj", tp=8)
    assert "4 KV heads for 8 GPUs" in words(scene)
    assert any(tip.text.startswith("On GPUs 6 and 7: rows 384–511") for tip in scene.tips)


def test_mamba_labels_its_five_parts():
    plan = ss.plan(f"{NANO}-FP8", gpu="h100", tp=4)
    parts = {part.name for part in plan.weights["mamba.in_proj"].weight.parts}
    assert len(parts) == 5
    assert parts <= {word.text for word in draw(f"{NANO}-FP8", "mamba.in_proj", gpu="h100", tp=4).words}


def test_expert_parallelism_deals_whole_experts():
    scene = draw(MINIMAX, tp=8, ep=8)
    assert "32 whole experts each" in words(scene)
    assert "224–255" in words(scene)
    assert not boxes(scene, "cut")


def test_a_weight_with_no_split_shows_the_heads_that_would_be_cut():
    scene = draw(MINIMAX, tp=6)
    assert "8 KV heads ÷ 6 GPUs" in words(scene)
    assert re.findall(r"KV head (\d) would be cut", words(scene)) == ["1", "2", "5", "6"]
    assert len(boxes(scene, "cut head")) == 4
    assert len(boxes(scene, "cut unit")) == 4


def test_a_million_blocks_take_no_more_marks_than_a_thousand():
    def marks(scene):
        return len(scene.boxes) + sum(map(len, scene.lines.values()))

    huge = draw("nvidia/DeepSeek-V3.1-NVFP4", "mlp.down_proj", tp=8)
    assert "NVFP4 1×16" in words(huge)
    assert marks(huge) <= marks(draw(MINIMAX, tp=8))


@pytest.mark.slow
@pytest.mark.parametrize("model", presets())
def test_no_labels_overlap_for_any_preset(model):
    layouts = [{"tp": 8}, {"tp": 6}, {"tp": 16, "ep": 16 if ss.load_model(model).experts else 1}]
    for options, width in zip(layouts, itertools.cycle([1150, 520, 880])):
        plan = ss.plan(model, gpu="h100", **options)
        for weight, view in zip(plan.weights, itertools.cycle(View)):
            sight = sight_of(plan, weight, Place(Zoom.MATRIX, view=view))
            assert_legible(picture_scene(sight, width=width, height=480, dark=False))
        for zoom in (Zoom.MODEL, Zoom.MEMORY, Zoom.BLOCK):
            sight = sight_of(plan, None, Place(zoom))
            assert_legible(picture_scene(sight, width=width, height=480, dark=False))


def test_an_unknown_weight_is_named():
    with pytest.raises(ss.ShardscopeError, match=r"no weight 'nope'.*experts\.down_proj"):
        matrix_scene(ss.plan(MINIMAX, gpu="h100"), "nope", width=520, height=400, dark=False)
