"""Published timings of one expert layer on one GPU. They time no communication, and are not throughput."""

from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import pandas as pd

from shardscope.core.files import data_folder
from shardscope.core.gpu import Gpu
from shardscope.engines.placement import Placement
from shardscope.measurements import names
from shardscope.measurements.timings import kernel_tables
from shardscope.model.weights import Parallel, Role
from shardscope.planning.plan import Plan

DEFAULT_TOKENS = 8192
DEFAULT_ROUTING = "power_law_1.01"

# Kernels load and multiply 16 elements at a time, and commonly work on tiles of 128.
_TILES = ((128, "tile"), (16, "tile"))
_TILES_AND_BLOCKS = {
    "fp8_block": ((128, "block"), (16, "tile")),
    "nvfp4": ((128, "tile"), (16, "block")),
    "w4a16_mxfp4": ((128, "tile"), (32, "block")),
}


@dataclass(frozen=True, slots=True)
class LayerPoint:
    engine: str
    """The engine is named with its release, such as 'vLLM 0.24.0'."""
    tp: int
    ep: int
    width: int
    microseconds: float
    kernel: str


@dataclass(frozen=True, slots=True)
class LayerTimes:
    points: tuple[LayerPoint, ...]
    gpu: Gpu
    dtype: str
    tokens: int
    routing: str
    differs: tuple[str, ...]
    multiples: tuple[tuple[int, str], ...]
    """A width may be a multiple of these sizes, largest first, each a 'block' or a 'tile'."""
    inter_size: int
    present: tuple[int, int] | None
    """The plan splits its experts by this (tp, ep), or None if it cannot."""
    same_format: bool
    engine: str


def choices(plan: Plan) -> dict[str, tuple[str | int, ...]]:
    """List the values of `dtype`, `tokens` and `routing` that were timed, if the plan has any timings."""
    found = _find(plan)
    return _choices(found[1], found[2].id) if found else {}


def layer_times(
    plan: Plan, *, dtype: str | None = None, tokens: int = DEFAULT_TOKENS, routing: str = DEFAULT_ROUTING
) -> LayerTimes | None:
    """Give every layout's time, in the mode nearest to the plan's format unless `dtype` names one."""
    found = _find(plan)
    if found is None:
        return None
    experts, path, gpu = found
    stored, split = experts.weight.format, experts.split
    measured = [str(name) for name in _choices(path, gpu.id)["dtype"]]
    if dtype is None or dtype not in measured:
        dtype = kernel_tables.closest_dtype(stored, measured)
    return LayerTimes(
        points=_points(path, gpu.id, dtype, tokens, routing),
        gpu=gpu,
        dtype=dtype,
        tokens=tokens,
        routing=routing,
        differs=kernel_tables.differences(stored, dtype, plan.gpu, gpu),
        multiples=_TILES_AND_BLOCKS.get(dtype, _TILES),
        inter_size=experts.weight.columns,
        present=(split.tp_size, split.ep_size) if split else None,
        same_format=kernel_tables.same_format(stored, dtype),
        engine=names.engine_label(plan.release.engine),
    )


def _find(plan: Plan) -> tuple[Placement, Path, Gpu] | None:
    """Find the experts' down projection, the file for its shape, and the GPU that was timed."""
    gpu = kernel_tables.measured_gpu(plan.gpu)
    for placed in plan.weights.values():
        weight = placed.weight
        if gpu and weight.role is Role.EXPERTS and weight.parallel is Parallel.ROW:
            path = _files().get(f"{weight.rows}x{weight.columns}-{plan.model.top_k}of{weight.experts}.csv.gz")
            if path and _choices(path, gpu.id)["dtype"]:
                return placed, path, gpu
    return None


@cache
def _files() -> dict[str, Path]:
    return {path.name: path for path in (data_folder("measurements") / "moe").iterdir()}


@cache
def _table(path: Path, gpu: str) -> pd.DataFrame:
    table = kernel_tables.read_table(path)
    return table[table["gpu"] == gpu]


@cache
def _choices(path: Path, gpu: str) -> dict[str, tuple[str | int, ...]]:
    columns = {"dtype": "dtype", "tokens": "num_tokens", "routing": "distribution"}
    return {name: tuple(sorted(set(_table(path, gpu)[column].tolist()))) for name, column in columns.items()}


@lru_cache(maxsize=256)
def _points(path: Path, gpu: str, dtype: str, tokens: int, routing: str) -> tuple[LayerPoint, ...]:
    table = _table(path, gpu)
    rows = table[
        (table["dtype"] == dtype) & (table["num_tokens"] == tokens) & (table["distribution"] == routing)
    ]
    return tuple(
        LayerPoint(
            engine=names.engine_label(row["framework"], row["version"]),
            tp=row["moe_tp_size"],
            ep=row["moe_ep_size"],
            width=row["inter_size"] // row["moe_tp_size"],
            microseconds=row["latency"] * 1000,
            kernel=row["kernel_source"],
        )
        for row in rows.to_dict("records")
    )
