"""The tensor-core path without a GPU: torch's own checks on meta tensors, and the layouts decoded by hand."""

from dataclasses import replace

import pytest
import torch
from torch.nn import functional
from torch.nn.functional import ScalingType

import shardscope as ss
from shardscope.core.formats import Format
from shardscope.kernels.bench import benchmark
from shardscope.kernels.products import timing
from shardscope.kernels.products.alternatives import (
    MOST_ERROR,
    PRODUCT_FORMATS,
    TimedShard,
    alternatives,
    sampled,
)
from tests.kernels.plans import minimax, small_moe

CPU = torch.device("cpu")
TORCHS_OWN = functional.scaled_mm
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def on_meta(value):
    if isinstance(value, list):
        return [on_meta(item) for item in value]
    if isinstance(value, torch.Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    return value


def decoded(data, scales, recipe):
    """One operand [rows, K], reading its scales' memory as cuBLAS documents it."""
    if isinstance(recipe, list):
        return decoded(data, scales[0], recipe[0]) * scales[1]
    if data.dtype == torch.float4_e2m1fn_x2:
        data = data.view(torch.uint8).long()
        data = E2M1[torch.stack([data & 15, data >> 4], -1).flatten(1)]
    rows, columns = data.shape
    row, column = torch.arange(rows)[:, None], torch.arange(columns)
    if recipe in (ScalingType.BlockWise1x16, ScalingType.BlockWise1x32):
        group = 16 if recipe == ScalingType.BlockWise1x16 else 32
        tile = row // 128 * -(-columns // (4 * group)) + column // group // 4
        place = 512 * tile + row % 32 * 16 + row % 128 // 32 * 4 + column // group % 4
    elif recipe == ScalingType.BlockWise128x128:
        place = row // 128 * -(-columns // 512) * 4 + column // 128
    elif recipe == ScalingType.BlockWise1x128:
        place = column // 128 * rows + row
    else:
        place = row if recipe == ScalingType.RowWise else 0
    return data.float() * scales.as_strided([scales.numel()], [1]).float()[place]


def stand_in(a, b, **keywords):
    shape = TORCHS_OWN(
        on_meta(a), on_meta(b), **{key: on_meta(value) for key, value in keywords.items()}
    ).shape
    left = decoded(a, keywords["scale_a"], keywords["scale_recipe_a"])
    right = decoded(b.T, keywords["scale_b"], keywords["scale_recipe_b"])
    return (left @ right.T).bfloat16().view(shape)


@pytest.fixture
def tensor_cores(monkeypatch):
    time_in_turns = timing.time_in_turns
    monkeypatch.setattr(timing, "on_tensor_cores", lambda device: True)
    monkeypatch.setattr(timing, "time_in_turns", lambda *a, **k: time_in_turns(*a, **k | {"rounds": 2}))
    monkeypatch.setattr(functional, "scaled_mm", stand_in)
    return lambda format, *shards: list(timing.time_products(shards, Format.of(format), [16], CPU, "w"))


@pytest.mark.parametrize("format", PRODUCT_FORMATS)
@pytest.mark.parametrize(
    ("size", "padded", "parts"),
    [
        ((192, 640), (256, 640), 2),
        ((192, 256), (192, 256), 2),
        ((128, 232), (128, 256), 1),
        ((464, 128), (464, 128), 1),
    ],
)
def test_torch_accepts_our_operands_and_they_mean_the_decoded_product(
    tensor_cores, format, size, padded, parts
):
    (product,) = tensor_cores(format, TimedShard("Shard", size, padded, parts, experts=3))
    assert product.refusal == ""
    assert 0 < product.error < MOST_ERROR / 3
    assert (product.timing.op, product.timing.padded_n) == ("scaled_mm", parts * padded[0])


@pytest.mark.parametrize(
    ("format", "size"), [("fp8_tensor", (232, 256)), ("fp8_channel", (256, 232)), ("nvfp4", (256, 464))]
)
def test_a_refused_shape_is_a_result_beside_its_padded_twin(tensor_cores, format, size):
    # Two experts of 232 rows would pass as 464, so the shape must be tried on one.
    plain, padded = tensor_cores(
        format, *(TimedShard(str(to), size, to, experts=2) for to in (size, (256, 512)))
    )
    assert (plain.timing, "divisible by 16" in plain.refusal) == (None, True)
    assert padded.timing.median_us > 0


def test_scales_refined_along_n_run_and_those_refined_along_k_are_refused(tensor_cores):
    (rows,), (columns,) = (
        tensor_cores("fp8_block", alternatives(small_moe(), f"experts.{name}")[0])
        for name in ("gate_up_proj", "down_proj")
    )
    assert rows.error < MOST_ERROR
    assert "blockwise scaling" in columns.refusal


def test_the_benchmark_reports_refusals_and_wrong_products(tensor_cores, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 9))
    monkeypatch.setattr(benchmark, "SHARDS", {"TP8": ((232, 128), (256, 128))})
    sizes = replace(benchmark.SIZES["cpu"], experts=2)
    groups = list(benchmark.time_scaled_products(CPU, sizes))
    assert [(len(one.timings), len(one.refusals), one.failures) for one in groups] == [(2, 2, ())] * 2
    monkeypatch.setattr(functional, "scaled_mm", lambda *a, **k: stand_in(*a, **k) * 1.5)
    assert "% off the decoded product" in next(benchmark.time_scaled_products(CPU, sizes)).failures[0]
    monkeypatch.setattr(functional, "scaled_mm", lambda a, b, **k: stand_in(a, b.contiguous(), **k))
    assert "TP8, padded" in next(benchmark.time_scaled_products(CPU, sizes)).failures[0]


def test_the_alternatives_to_minimaxs_refined_shard():
    shards = alternatives(minimax(), "experts.down_proj")
    assert [(one.title, one.experts, one.size[1], one.padded[1], one.refined) for one in shards] == [
        ("The plan's shard", 256, 192, 192, (64, 64)),
        ("Padded on each rank", 256, 192, 256, (64, 64)),
        ("Cut anew and padded", 256, 192, 256, None),
        ("Expert parallel", 32, 1536, 1536, None),
    ]
    assert [one.experts for one in sampled(shards)] == [8, 8, 8, 1]
    assert not any(one.refined for one in alternatives(minimax(), "experts.down_proj", Format.of("nvfp4")))


@pytest.mark.parametrize(("cuda", "has_it"), [("12.8", False), ("12.9", True), ("13.0", True)])
def test_block_fp8_needs_a_torch_built_for_cuda_12_9(monkeypatch, cuda, has_it):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(torch.version, "cuda", cuda)
    assert ("fp8_block" in timing.formats_on(torch.device("cuda"))) == has_it


def test_a_gpu_without_the_weights_format_runs_another_and_says_so(monkeypatch):
    monkeypatch.setattr(timing, "device_name", lambda device: "GPU")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (12, 0))
    assert timing.formats_on(torch.device("cuda")) == ("fp8_tensor", "fp8_channel", "mxfp8", "nvfp4")
    format, method = timing._format_on(torch.device("cuda"), Format.of("fp8_block"))
    assert (format.kind, "no product in FP8 128×128" in method) == ("fp8_channel", True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 0))
    with pytest.raises(ss.ShardscopeError, match="no FP8 or FP4 tensor cores"):
        timing._format_on(torch.device("cuda"), Format.of("fp8_block"))
