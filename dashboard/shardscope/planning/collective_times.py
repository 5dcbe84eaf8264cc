"""Published timings of collectives among the GPUs of one node."""

import csv
import gzip
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from functools import cache
from typing import NamedTuple

from shardscope.core.files import data_folder
from shardscope.core.gpu import Gpu, shipped_gpus
from shardscope.engines.collectives import Collective, Operation, has_nvlink
from shardscope.engines.engine import ENGINE_RULES

_PROFILES = {
    "NVIDIA H100 80GB HBM3": "h100",
    "NVIDIA H200": "h200",
    "NVIDIA B200": "b200",
    "NVIDIA RTX PRO 6000 Blackwell Server Edition": "rtx-pro-6000",
}
_RANKS = (2, 4, 8)
# All-to-all back ends bring kernels of their own, so NCCL's all-to-all says nothing about them.
_NCCL_NAMES = {Operation.ALL_GATHER: "all_gather", Operation.REDUCE_SCATTER: "reduce_scatter"}


class TimeRange(NamedTuple):
    """A span holds the microseconds measured at the two ends of a gap, or one time twice if there is no gap."""

    low: float
    high: float

    @classmethod
    def around(cls, size: float, times: Mapping[int, float]) -> "TimeRange | None":
        """Return the times on either side of `size`, or None outside the sizes that were measured."""
        below, above = [n for n in times if n <= size], [n for n in times if n >= size]
        return cls(*sorted((times[max(below)], times[min(above)]))) if below and above else None

    @classmethod
    def total(cls, spans: Iterable["TimeRange"]) -> "TimeRange":
        spans = list(spans)
        return cls(sum(span.low for span in spans), sum(span.high for span in spans))

    def __str__(self) -> str:
        ends = dict.fromkeys(f"{end:,.0f}" if end >= 9.95 else f"{end:.2g}" for end in self)
        return f"{'–'.join(ends)} µs"


def timed_gpu(gpu: Gpu) -> Gpu | None:
    """Return an edition of `gpu` with the same interconnect on which collectives were timed, if there is one."""
    profiles = (shipped_gpus()[profile] for profile in _PROFILES.values())
    wanted = gpu.family, gpu.interconnect
    return next((each for each in profiles if (each.family, each.interconnect) == wanted), None)


def collective_time(collective: Collective, gpu: Gpu, engine: str) -> TimeRange | None:
    timed = timed_gpu(gpu)
    if timed is None or collective.crosses_nodes:
        return None
    return TimeRange.around(collective.values, _times(timed, engine, collective.operation, collective.ranks))


def estimated_time(collective: Collective, gpu: Gpu, engine: str) -> float:
    """Estimate microseconds, for ranking only, on a straight line between the published sizes.

    A GPU that was not timed borrows the times of one with its kind of link, scaled by the links' speeds.
    The network between nodes is unknown, and is taken to be no faster than PCIe.
    """
    linked = has_nvlink(gpu) and not collective.crosses_nodes
    stand_in = shipped_gpus()["h100" if linked else "rtx-pro-6000"]
    timed = stand_in if collective.crosses_nodes else timed_gpu(gpu) or stand_in
    slower = (timed.interconnect_gb_s or 1) / (gpu.interconnect_gb_s or timed.interconnect_gb_s or 1)
    values = collective.values * (max(1, slower) if collective.crosses_nodes else slower)
    operation = Operation.ALL_GATHER if collective.operation is Operation.ALL_TO_ALL else collective.operation
    ranks = next((count for count in _RANKS if count >= collective.ranks), _RANKS[-1])
    times = _times(timed, engine, operation, ranks)
    sizes = sorted(times)
    index = min(max(1, bisect_left(sizes, values)), len(sizes) - 1)
    below, above = sizes[index - 1 : index + 1]
    share = max(0, (values - below) / (above - below))
    return times[below] + share * (times[above] - times[below])


def _times(timed: Gpu, engine: str, operation: Operation, ranks: int) -> dict[int, float]:
    if operation is Operation.ALL_REDUCE:
        kernel = ENGINE_RULES[engine].all_reduce, "all_reduce"
    else:
        kernel = "NCCL", _NCCL_NAMES.get(operation, "")
    return _table().get((timed.id, *kernel, ranks), {})


@cache
def _table() -> dict[tuple[str, str, str, int], dict[int, float]]:
    """Return the microseconds for each number of 16-bit values, by GPU, kernel, operation and ranks."""
    table: dict[tuple[str, str, str, int], dict[int, float]] = {}
    with gzip.open(data_folder("measurements") / "collectives.csv.gz", "rt", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if row["dtype"] != "int8":
                key = _PROFILES[row["device"]], row["kernel_source"], row["op_name"], int(row["num_gpus"])
                table.setdefault(key, {})[int(row["message_size"])] = float(row["latency"]) * 1000
    return table
