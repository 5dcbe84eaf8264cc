"""Matched runs as series to plot. A figure is only ever converted by the run's own GPU count or TPOT."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pandas as pd

from shardscope.core.numbers import ceil_div
from shardscope.measurements.serving.matching import OTHER
from shardscope.measurements.serving.overlay import Result, results_of
from shardscope.sharding.layout import Layout

MAX_SERIES = 32
MAX_POINTS = 1200


@dataclass(frozen=True, slots=True)
class ChartView:
    """A ChartView is one pair of axes. Only `speed` has anything but concurrency across."""

    label: str
    axis: str
    unit: str
    metrics: tuple[str, ...]
    values: Callable[[pd.DataFrame], pd.Series]


def _together(table: pd.DataFrame) -> pd.Series:
    summed = table["output_tok_s_per_gpu"] * table["gpu_count"]
    return table["output_tok_s"].fillna(summed).fillna(table["unspecified_tok_s"])


def _per_gpu(table: pd.DataFrame) -> pd.Series:
    return table["output_tok_s_per_gpu"].fillna(_together(table) / table["gpu_count"])


def _per_gpu_with_tpot(table: pd.DataFrame) -> pd.Series:
    # Concurrency over throughput is no stand-in for TPOT: it counts prefill and queueing.
    return _per_gpu(table).where(table["tpot_ms"] >= 0.001)


_RATES = ("output_tok_s", "output_tok_s_per_gpu", "unspecified_tok_s")
VIEWS: Mapping[str, ChartView] = {
    "total": ChartView("Total", "Output tok/s, all GPUs", "tok/s", _RATES, _together),
    "per_gpu": ChartView("Per GPU", "Output tok/s per GPU", "tok/s per GPU", _RATES, _per_gpu),
    "speed": ChartView("GPU vs user", "Output tok/s per GPU", "tok/s per GPU", _RATES, _per_gpu_with_tpot),
    "tpot": ChartView(
        "Time per token", "ms per output token", "ms/token", ("tpot_ms",), lambda t: t["tpot_ms"]
    ),
    "in_out": ChartView(
        "In + out", "Input plus output tok/s", "tok/s in+out", ("total_tok_s",), lambda t: t["total_tok_s"]
    ),
}


@dataclass(frozen=True, slots=True)
class Point:
    x: float | None
    """`x` is the concurrency, or None if the run states none. In the `speed` view it is tok/s for one user."""
    y: float
    bound: str
    result: Result


@dataclass(frozen=True, slots=True)
class Series:
    points: tuple[Point, ...]
    match: str
    workload: str
    present: bool
    runs: int
    """A series has more runs than points if it was thinned."""

    @property
    def first(self) -> Result:
        return self.points[0].result


def view_counts(matched: pd.DataFrame) -> dict[str, int]:
    counts = {name: int(view.values(matched).notna().sum()) for name, view in VIEWS.items()}
    return {name: count for name, count in counts.items() if count}


def series_of(matched: pd.DataFrame, view_name: str, layout: Layout) -> tuple[list[Series], int]:
    """Return the first MAX_SERIES series, those with `layout` and the closest first, and how many exist."""
    view = VIEWS[view_name]
    across = 1000 / matched["tpot_ms"] if view_name == "speed" else matched["concurrency"].astype(float)
    table = pd.DataFrame({"x": across, "y": view.values(matched), "line": matched["line"]}).dropna(subset="y")
    firsts = matched.loc[table.drop_duplicates("line").index]
    firsts = firsts.assign(elsewhere=(firsts["layout_label"] != layout.label) | (firsts["match"] == OTHER))
    chosen = firsts.sort_values(["elsewhere", "distance"], kind="stable").head(MAX_SERIES)
    series = []
    for first in chosen.to_dict("records"):
        rows = table[table["line"] == first["line"]].sort_values("x", kind="stable")
        kept = rows.iloc[:: ceil_div(len(rows), MAX_POINTS // len(chosen))]
        points = tuple(
            Point(None if pd.isna(x) else x, y, result.bound if result.metric in view.metrics else "", result)
            for x, y, result in zip(kept["x"], kept["y"], results_of(matched.loc[kept.index]), strict=True)
        )
        series.append(
            Series(points, first["match"], first["workload_group"], not first["elsewhere"], len(rows))
        )
    return series, len(firsts)
