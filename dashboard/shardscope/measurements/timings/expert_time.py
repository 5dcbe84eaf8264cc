"""The time of one layout's experts: published for the whole layer, or measured here for its products."""

import re
from dataclasses import dataclass

import pandas as pd

from shardscope.core.numbers import listed
from shardscope.engines.backends import AUTO
from shardscope.engines.placement import Placement
from shardscope.measurements import names
from shardscope.measurements.schema import to_records
from shardscope.measurements.timings.layer_times import choices, layer_times
from shardscope.planning.collective_times import TimeRange
from shardscope.planning.plan import Plan


@dataclass(frozen=True, slots=True)
class ExpertTime:
    span: TimeRange
    kind: str
    conditions: str
    near: bool
    """A near time is of another engine, back end or GPU than the plan's, or of only a part of the layer's work."""


def published_time(plan: Plan, tokens: int) -> ExpertTime | None:
    """Return the time in the plan's own format, on the plan's engine if that was timed, or else on the other."""
    counts = [int(count) for count in choices(plan).get("tokens", ())]
    ends = {
        max((n for n in counts if n <= tokens), default=0),
        min((n for n in counts if n >= tokens), default=0),
    }
    by_engine: dict[str, dict[int, float]] = {}
    for count in ends:
        times = layer_times(plan, tokens=count)
        if times is None or not times.same_format:
            return None
        for point in times.points:
            if (point.tp, point.ep) == times.present:
                by_engine.setdefault(point.engine, {})[count] = point.microseconds
    own = names.engine_label(plan.release.engine)
    for engine in sorted(by_engine, key=lambda engine: not engine.startswith(own)):
        if times and (span := TimeRange.around(tokens, by_engine[engine])):
            forced = [] if plan.backends.moe == AUTO else [f"its own back end, not {plan.backends.moe}"]
            near = bool(times.differs or forced) or not engine.startswith(own)
            return ExpertTime(span, "published", ", ".join([engine, *times.differs, *forced]), near)
    return None


def time_measured_here(plan: Plan, tokens: int, timings: pd.DataFrame | None) -> ExpertTime | None:
    """Sum the latest products of the plan's expert shards, at the nearest number of tokens for each expert."""
    records = [each for each in to_records(timings) if each["op"] in ("scaled_mm", "matmul") and "m" in each]
    found = [
        (placed.weight.projection, record)
        for placed in plan.weights.values()
        for record in records
        if placed.weight.experts and _is_product_of(placed, record)
    ]
    if not found:
        return None
    latest, wanted = found[-1][1], tokens * plan.model.top_k / plan.model.experts
    same = ("device", "format", "source")
    alike = [(name, each) for name, each in found if all(each.get(key) == latest.get(key) for key in same)]
    rows = min((record["m"] for _, record in alike), key=lambda m: max(m / wanted, wanted / m))
    medians = {name: record["median_us"] for name, record in alike if record["m"] == rows}
    total = sum(medians.values())
    conditions = f"only the products of {listed(medians)}, at {rows} tokens an expert, on {latest['device']}"
    kind = "imported" if "source" in latest else "measured here"
    return ExpertTime(TimeRange(total, total), kind, conditions, near=True)


def _is_product_of(placed: Placement, record: dict[str, object]) -> bool:
    """The timing must cover all of a rank's experts, and a CPU times only a few of them."""
    if placed.split is None or not re.match(rf"{re.escape(placed.weight.name)} \(", str(record.get("label"))):
        return False
    timed = record.get("experts"), record.get("padded_n"), record.get("padded_k")
    return timed == (len(placed.split.shard(0).experts), *placed.split.shape)
