"""Serving throughput against concurrency or against speed per user, and the conditions of each series."""

import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any

from shardscope.core.html import Html, macros
from shardscope.figures.charts.drawing import Axis, Caption, Drawing, Line, Mark
from shardscope.figures.charts.parts import Chart
from shardscope.figures.theme import palette
from shardscope.measurements.readers.documents import NOT_SERVING
from shardscope.measurements.serving.matching import EXACT, NEAR, OTHER
from shardscope.measurements.serving.overlay import Result, bounded
from shardscope.measurements.serving.series import VIEWS, ChartView, Point, Series

_HTML = macros(__file__)
_MARKERS = ("circle", "square", "diamond", "hex")
_DASHES = {EXACT: "solid", NEAR: "dashed", OTHER: "dotted"}
_ENLARGED = {"diamond": 1.25, "triangle": 1.25, "x": 1.7}
_MAX_TICKS, _MAX_WORDS = 16, 6
_LONGEST_NAME = 26
_REPOSITORY = re.compile(r"https://github\.com/([^/]+/[^/]+)")


def draw_serving(chart: Chart, series: Sequence[Series], view_name: str, dark: bool) -> None:
    chart.draw(serving_marks(series, view_name, dark), dark, legend_columns=3)


def serving_marks(
    series: Sequence[Series], view_name: str, dark: bool, *, explained: bool = False
) -> Drawing:
    """With `explained`, the legend also says where each series is from, and how it differs from the plan."""
    colours, view = palette(dark), VIEWS[view_name]
    y = Axis(view.axis, (0, max((point.y for one in series for point in one.points), default=0) * 1.12 or 1))
    unlimited = [one for one in series if any(point.x is None for point in one.points)]
    x, places, edge = _across(series, unlimited, view_name)
    lines = [Line([edge, edge], y.limits, colours.muted, 1)] if edge else []
    marks, words = [], []
    for index, (one, label) in enumerate(zip(series, _labels(series), strict=True)):
        if explained:
            label += f" ({'; '.join(filter(None, (one.first.kind, one.first.difference)))})"
        lap, place = divmod(index, len(colours.series))
        colour, marker = colours.series[place], _MARKERS[(place + lap) % len(_MARKERS)]
        fill = colour if one.match == EXACT else colours.surface
        # The legend shows a series' first mark, which should not be a cross.
        for point in sorted(one.points, key=lambda point: bool(point.result.failed)):
            at = places[unlimited.index(one)] if point.x is None else point.x
            shape = "x" if point.result.failed else "triangle" if point.bound == "lower" else marker
            size = (11 if one.present else 8) * _ENLARGED.get(shape, 1)
            marks.append(Mark(at, point.y, label, colour, fill, shape, size, *_tip(point, view)))
            if point.bound:
                words.append(Caption(at, point.y, bounded(point.y, point.bound), colour))
        joined = [(point.x, point.y) for point in one.points if point.x and not point.result.failed]
        if len(joined) > 1:
            xs, ys = zip(*joined, strict=True)
            lines.append(Line(xs, ys, colour, 2.6 if one.present else 1.4, _DASHES[one.match]))
    return Drawing(x, y, lines, marks, words[:_MAX_WORDS])


def serving_legend(series: Sequence[Series], view_name: str, dark: bool) -> Html:
    """List the layout, the workload, the differences and the source under each number of the chart's legend."""
    colours = palette(dark).series
    entries = [
        _entry(one, VIEWS[view_name], _has_twin(one, series)) | {"colour": colours[index % len(colours)]}
        for index, one in enumerate(series)
    ]
    return Html(_HTML.series_list(entries))


def _labels(series: Sequence[Series]) -> list[str]:
    """Label each series with a number, its layout, and its workload or, where that is shared, its name."""
    found = []
    for number, one in enumerate(series, 1):
        first, half = one.first, _LONGEST_NAME // 2
        name = first.series or first.source if _has_twin(one, series) else one.workload
        # File names often differ only at the end.
        name = name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"
        caveat = first.caveat.removesuffix(NOT_SERVING)
        parts = first.layout.label if first.layout else "", name, _request_rates(one), caveat
        found.append(f"{number}. {', '.join(filter(None, parts))}")
    return found


def _has_twin(one: Series, series: Sequence[Series]) -> bool:
    alike = (other for other in series if other is not one and other.workload == one.workload)
    return any(other.first.layout == one.first.layout for other in alike)


def _request_rates(series: Series) -> str:
    rates = sorted({point.result.request_rate for point in series.points if point.result.request_rate})
    if len(rates) > 1:
        return f"{rates[0]:g}–{rates[-1]:g} requests/s"
    return f"{rates[0]:g} requests/s" if rates else ""


def _entry(series: Series, view: ChartView, has_twin: bool) -> dict[str, Any]:
    first, point = series.first, series.points[0]
    figure = f"{bounded(point.y, point.bound)} {view.unit}" if series.runs == 1 else ""
    match = {EXACT: "Exact match", NEAR: f"Near: {first.difference}", OTHER: f"No match: {first.difference}"}
    source, others = _source(first), len({point.result.source for point in series.points}) - 1
    facts = [
        match[series.match],
        f"{source} and {others} more" if others and first.kind == "imported" else source,
    ]
    if has_twin:
        facts += filter(None, (first.series, textwrap.shorten(first.notes, 120, placeholder="…")))
    if series.runs > len(series.points):
        facts.append(f"{len(series.points):,} of {series.runs:,} runs drawn")
    if first.metric == "unspecified_tok_s":
        facts.append("may count input tokens")
    return {
        "layout": first.layout.label if first.layout else "No layout given",
        "present": series.present,
        "workload": ", ".join(filter(None, (figure, series.workload, _request_rates(series)))),
        "facts": facts,
        "failed": sum(bool(point.result.failed) for point in series.points),
        "details": first.details[1:],
    }


def _across(
    series: Sequence[Series], unlimited: Sequence[Series], view_name: str
) -> tuple[Axis, list[float], float | None]:
    """Return the axis, a place on it for each series that states no concurrency, and the edge of their strip."""
    stated = [point.x for one in series for point in one.points if point.x]
    if view_name == "speed":
        title = "Speed for one user, tok/s (1000 / time per token)"
        return Axis(title, (0, max(stated, default=0) * 1.1 or 1)), [], None
    places = [float(place) for place in range(1, len(unlimited) + 1)]
    if not stated:
        layouts = [one.first.layout.label if one.first.layout else "?" for one in unlimited]
        if len(layouts) > _MAX_TICKS:
            layouts = [""] * len(layouts)
        ticks = {place: label.replace(" ", "\n") for place, label in zip(places, layouts, strict=True)}
        title = "Layout. These runs state no concurrency limit"
        return Axis(title, (0, len(places) + 1), ticks=ticks), places, None

    low, high = math.floor(math.log2(min(stated))), math.ceil(math.log2(max(stated)))
    low, high = (low - 1, high + 1) if high == low > 0 else (low, high)
    ticks = {2.0**power: f"{2**power:,}" for power in range(low, high + 1, (high - low) // 12 + 1)}
    margin = 2 ** max(0.3, (high - low) * 0.05)
    edge, strip = 2**high * margin, 2 ** max(1, (high - low) * 0.28) if unlimited else 1
    if unlimited:
        ticks[edge * strip**0.5] = "no limit\nstated"
    axis = Axis("Concurrent requests", (2**low / margin, edge * strip), log=True, ticks=ticks)
    return (
        axis,
        [edge * strip ** (place / (len(places) + 1)) for place in places],
        edge if unlimited else None,
    )


def _tip(point: Point, view: ChartView) -> tuple[str, str]:
    title = f"{bounded(point.y, point.bound)} {view.unit}"
    if point.result.metric in view.metrics and point.result.unit != view.unit:
        title += ", computed from the GPU count"
    if view is VIEWS["speed"] and point.x:
        title += f"; {bounded(point.x)} tok/s a user"
    if point.result.caveat:
        title += f" ({point.result.caveat})"
    return title, "\n".join(point.result.details)


def _source(result: Result) -> str:
    repository = _REPOSITORY.match(result.source)
    if result.kind == "published" and repository:
        return Html(_HTML.published(result.source, repository[1]))
    source = result.source.partition(":")[0] if result.kind == "published" else result.source
    return f"{result.kind}: {source.removeprefix('published ') or 'no source'}"
