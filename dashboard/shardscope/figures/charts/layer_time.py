"""The time of one expert layer against the width of its shards."""

import math

from shardscope.core.html import Html
from shardscope.figures.charts.drawing import Axis, Caption, Drawing, Line, Mark
from shardscope.figures.charts.parts import Chart, engine_colour, picked_out, timing_notes
from shardscope.figures.theme import Palette, palette
from shardscope.measurements.serving.overlay import bounded
from shardscope.measurements.timings.kernel_tables import DTYPE_LABELS, SOURCE
from shardscope.measurements.timings.layer_times import LayerPoint, LayerTimes

_MARKERS = ("circle", "square")
_RAGGED, _EXPERT_PARALLEL = "inverted_triangle", "diamond"


def draw_layer_times(chart: Chart, times: LayerTimes, dark: bool) -> None:
    """Pure TP is a dotted guide, since nothing between two widths was measured."""
    colours, points = palette(dark), _shown(times)
    sizes = {point.tp for point in points} | set((times.present or ())[:1])
    ticks = {float(times.inter_size // tp): f"{times.inter_size // tp}\nTP{tp}" for tp in sorted(sizes)}
    step = times.multiples[0][0]
    limits = min(ticks, default=1) / 1.37, max(ticks, default=1) * 1.37
    x = Axis(f"Shard width, with a tick every {step}", limits, log=True, ticks=ticks)
    y = _time_axis(points)

    lines, words = [], []
    mine = sorted((p for p in points if (p.tp, p.ep) == times.present), key=lambda p: -p.microseconds)
    if times.present:
        label = "this layout" if mine else "this layout: not timed"
        band, caption = picked_out(times.inter_size // times.present[0], x, y, label, colours)
        lines, words = [band], [caption]
    for point, baseline in zip(mine, ("bottom", "top"), strict=False):
        time, colour = point.microseconds, engine_colour(point.engine, colours)
        words.append(Caption(point.width, time, bounded(time), colour, baseline=baseline))
    bottom, top = y.limits
    tick = bottom, bottom * (top / bottom) ** (1 / 30)
    lines += [Line([edge, edge], tick, colours.muted, 1) for edge in range(step, int(limits[1]), step)]
    for engine in sorted({point.engine for point in points}):
        if curve := sorted((p.width, p.microseconds) for p in points if p.engine == engine and p.ep == 1):
            widths, microseconds = zip(*curve, strict=True)
            lines.append(Line(widths, microseconds, engine_colour(engine, colours), dash="dotted"))
    marks = [*_keys(points, times, colours), *(_mark(point, times, colours) for point in points)]
    chart.draw(Drawing(x, y, lines, marks, words), dark, legend_columns=3)


def layer_notes(times: LayerTimes) -> Html:
    return timing_notes(
        _conditions(times), _differences(times), "One GPU, no communication: not serving throughput."
    )


def _differences(times: LayerTimes) -> tuple[str, ...]:
    timed = any(point.engine.startswith(times.engine) for point in times.points)
    return times.differs if timed else (f"{times.engine} was not timed", *times.differs)


def _conditions(times: LayerTimes) -> str:
    return f"{DTYPE_LABELS[times.dtype]}, {times.tokens:,} tokens, {times.gpu.name}"


def _shown(times: LayerTimes) -> list[LayerPoint]:
    """Return pure TP, and EP on as many GPUs as the plan's experts use."""
    tp, ep = times.present or (1, 1)
    return [point for point in times.points if point.ep == 1 or point.tp * point.ep == tp * ep]


def _time_axis(points: list[LayerPoint]) -> Axis:
    heights = [point.microseconds for point in points] or [100]
    spread = max(2.5, max(heights) / min(heights))
    steps = (1, 2, 5) if spread > 5 else (1, 1.5, 2, 3, 5, 7)
    ticks = {step * 10**power: f"{step * 10**power:,g}" for power in range(6) for step in steps}
    limits = min(heights) / spread**0.3, min(heights) * spread**1.35
    return Axis("µs per layer", limits, log=True, ticks=ticks)


def _keys(points: list[LayerPoint], times: LayerTimes, colours: Palette) -> list[Mark]:
    """Return marks with no place, for the legend: colour names the engine, and shape describes the width."""
    keys = [(e, engine_colour(e, colours), "dash") for e in sorted({p.engine for p in points}, reverse=True)]
    meanings = {
        m: f"multiple of {n} ({kind})" for m, (n, kind) in zip(_MARKERS, times.multiples, strict=False)
    }
    meanings |= {_RAGGED: f"no multiple of {times.multiples[-1][0]}", _EXPERT_PARALLEL: "with EP"}
    used = {_marker(point, times) for point in points}
    keys += [(meaning, colours.muted, marker) for marker, meaning in meanings.items() if marker in used]
    return [Mark(math.nan, math.nan, label, colour, colour, marker) for label, colour, marker in keys]


def _marker(point: LayerPoint, times: LayerTimes) -> str:
    fitting = (m for m, (size, _) in zip(_MARKERS, times.multiples, strict=False) if point.width % size == 0)
    return _EXPERT_PARALLEL if point.ep > 1 else next(fitting, _RAGGED)


def _mark(point: LayerPoint, times: LayerTimes, colours: Palette) -> Mark:
    colour, marker = engine_colour(point.engine, colours), _marker(point, times)
    fill = colours.surface if _differences(times) else colour
    size = (12 if (point.tp, point.ep) == times.present else 8) * (1 if marker in _MARKERS else 1.2)
    return Mark(
        point.width, point.microseconds, point.engine, colour, fill, marker, size, *_tip(point, times)
    )


def _tip(point: LayerPoint, times: LayerTimes) -> tuple[str, str]:
    layout = f"TP{point.tp}" + (f" × EP{point.ep}" if point.ep > 1 else "")
    fits = [f"{'not a' if point.width % n else 'a'} multiple of {n} ({kind})" for n, kind in times.multiples]
    text = [
        f"Experts at {layout}: width {point.width}, {', '.join(fits)}",
        f"{point.engine}, {point.kernel}",
        f"{_conditions(times)}, {times.routing} routing",
    ]
    if times.differs:
        text.append(f"Near match: {'; '.join(times.differs)}")
    if point.ep > 1 and "sglang_fused" in point.kernel:
        text.append("SGLang's EP timings probably overstate the cost.")
    return f"{bounded(point.microseconds)} µs for one layer", "\n".join([*text, f"Published: {SOURCE}"])
