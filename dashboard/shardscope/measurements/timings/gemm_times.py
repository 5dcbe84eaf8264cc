"""Published timings of one linear layer, along the axis on which a weight is sliced."""

from dataclasses import dataclass
from functools import cache

import pandas as pd

from shardscope.core.files import data_folder
from shardscope.core.gpu import Gpu
from shardscope.engines.placement import Placement
from shardscope.measurements import names
from shardscope.measurements.timings import kernel_tables
from shardscope.model.weights import Parallel
from shardscope.planning.plan import Plan

TOKEN_COUNTS = (1, 8, 16, 32, 64, 128, 256, 512, 1024, 4096, 8192)
"""Every N and K was timed at these values of M."""
DEFAULT_TOKENS = 4096


@dataclass(frozen=True, slots=True)
class GemmPoint:
    engine: str
    size: int
    microseconds: float
    tflops: float
    kernel: str


@dataclass(frozen=True, slots=True)
class GemmRates:
    points: tuple[GemmPoint, ...]
    gpu: Gpu
    dtype: str
    tokens: int
    axis: str
    """The points vary this axis, 'N' or 'K', and the other is held at `fixed`."""
    fixed: int
    shard: int | None
    """The plan's shard has this size on `axis`, padding included."""
    peak_tflops: float | None
    differs: tuple[str, ...]


def gemm_rates(plan: Plan, placed: Placement, *, tokens: int = DEFAULT_TOKENS) -> GemmRates | None:
    """Return the times along the sliced axis, or None if no edition of the plan's GPU was timed."""
    gpu = kernel_tables.measured_gpu(plan.gpu)
    if gpu is None:
        return None
    weight, table = placed.weight, _table(gpu.id)
    dtype = kernel_tables.closest_dtype(weight.format, set(table["dtype"].unique()))
    table = table[(table["dtype"] == dtype) & (table["m"] == tokens)]
    shape = dict(
        zip("nk", placed.split.shape if placed.split else (weight.rows, weight.columns), strict=True)
    )
    axis, other = "kn" if weight.parallel is Parallel.ROW else "nk"
    fixed = min(
        table[other].unique().tolist(), key=lambda size: max(size / shape[other], shape[other] / size)
    )
    points = tuple(
        GemmPoint(
            engine=names.engine_label(row["framework"], row["version"]),
            size=row[axis],
            microseconds=row["latency"] * 1000,
            tflops=2 * row["m"] * row["n"] * row["k"] / row["latency"] / 1e9,
            kernel=row["kernel_source"],
        )
        for row in table[table[other] == fixed].sort_values(axis).to_dict("records")
    )
    differs = kernel_tables.differences(weight.format, dtype, plan.gpu, gpu)
    if fixed != shape[other]:
        differs += (f"{other.upper()} = {fixed}, not {shape[other]}",)
    peak = {"bfloat16": plan.gpu.bf16_tflops, "nvfp4": plan.gpu.fp4_tflops}.get(dtype, plan.gpu.fp8_tflops)
    shard = shape[axis] if placed.split else None
    return GemmRates(points, gpu, dtype, tokens, axis.upper(), fixed, shard, peak, differs)


@cache
def _table(gpu: str) -> pd.DataFrame:
    table = kernel_tables.read_table(data_folder("measurements") / "gemm.csv.gz")
    table = table[table["gpu"] == gpu]
    # The RTX PRO 6000's block-FP8 path was broken in this release, and has rows only up to 128×128.
    return table[table.groupby("dtype", observed=True)["n"].transform("max") > 128]
