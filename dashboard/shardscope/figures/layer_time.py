"""The time of one expert layer against the width of its shards."""

import math
from html import escape

from shardscope.figures.theme import Palette, palette
from shardscope.figures.throughput_parts import Chart, Line, Mark, Word, key
from shardscope.measurements.kernel_tables import DTYPE_LABELS, SOURCE
from shardscope.measurements.layer_times import LayerPoint, LayerTimes
from shardscope.measurements.overlay import bounded

_MARKERS = ("circle", "square")
_RAGGED, _EXPERT_PARALLEL = "inverted_triangle", "diamond"


def engine_colour(engine: str, colours: Palette) -> str:
    return colours.series[0 if engine.startswith("vLLM") else 1]


def draw_layer_times(chart: Chart, times: LayerTimes, dark: bool, *, compact: bool = False) -> None:
    """Pure TP as a dotted guide: nothing between two widths was measured."""
    colours = palette(dark)
    points = _shown(times, compact)
    here = times.inter_size // times.present[0] if times.present else None
    widths = {point.width: point.tp for point in points} | (
        {here: times.present[0]} if here and times.present else {}
    )
    low, high = math.log2(min(widths, default=1)) - 0.45, math.log2(max(widths, default=1)) + 0.45
    chart.axis(
        0, "Shard width", low, high, {math.log2(width): f"{width}\nTP{tp}" for width, tp in widths.items()}
    )
    bottom, top = _time_axis(chart, points)

    step = times.multiples[0][0]
    edges = [math.log2(edge) for edge in range(step, int(2**high), step) if edge > 2**low]
    chart.plot.xgrid.visible = False
    lines, words = [Line([x, x], [bottom, top], colours.line, 1) for x in edges], []
    for engine in sorted({point.engine for point in points}):
        curve = sorted((p for p in points if p.engine == engine and p.ep == 1), key=lambda p: p.width)
        places = [_place(point) for point in curve]
        lines.append(
            Line(
                [x for x, _ in places], [y for _, y in places], engine_colour(engine, colours), 1.5, "dotted"
            )
        )
    mine = sorted((p for p in points if (p.tp, p.ep) == times.present), key=lambda p: p.microseconds)
    if here:
        x = math.log2(here)
        side, dx = ("right", -1) if x > (low + high) / 2 else ("left", 1)
        lines.insert(0, Line([x, x], [bottom, top], colours.wash(colours.accent, 0.16), 22))
        label = "this layout" + ("" if mine else ": not timed")
        words.append(Word(x, top, label, colours.ink, side, -9 * dx, 8))
        for point, dy in zip(mine, (11, -11) if len(mine) > 1 else (-11,), strict=False):
            colour = engine_colour(point.engine, colours)
            words.append(Word(*_place(point), bounded(point.microseconds), colour, side, 10 * dx, dy))
    chart.draw(dark, lines, [_mark(point, times, colours) for point in points], words)


def layer_legend(times: LayerTimes, dark: bool, *, compact: bool = False) -> str:
    """HTML: the engines, what the markers say about a width, and the conditions."""
    colours, points = palette(dark), _shown(times, compact)
    keys = [
        f'<b style="color: {engine_colour(engine, colours)}">{escape(engine)}</b>'
        for engine in sorted({point.engine for point in points}, reverse=True)
    ]
    meanings = {m: f"{size}n ({kind})" for m, (size, kind) in zip(_MARKERS, times.multiples, strict=False)}
    if not compact:
        meanings = {m: f"multiple of {text.replace('n (', ' (')}" for m, text in meanings.items()}
    meanings |= {_RAGGED: "neither", _EXPERT_PARALLEL: "with EP"}
    used = {_marker(point, times) for point in points}
    keys += [f"{key(colours.muted, marker)}{text}" for marker, text in meanings.items() if marker in used]
    keys += [f"│ every {times.multiples[0][0]}"]
    conditions = f"{DTYPE_LABELS[times.dtype]}, {times.tokens:,} tokens, {times.gpu.name}."
    near = f" <b>Near: {escape('; '.join(times.differs))}.</b>" if times.differs else ""
    caveat = " One GPU, no communication: not serving throughput."
    return (
        f'<p class="keys">{"".join(f"<span>{text}</span>" for text in keys)}</p>'
        f'<p class="hint">{escape(conditions)}{near}{caveat}{"" if compact else f" Published: {SOURCE}."}</p>'
    )


def _shown(times: LayerTimes, compact: bool) -> list[LayerPoint]:
    """Every pure TP layout; of those with EP, the plan's, or with room all that use as many GPUs."""
    tp, ep = times.present or (1, 1)
    return [
        point
        for point in times.points
        if point.ep == 1 or ((point.tp, point.ep) == (tp, ep) if compact else point.tp * point.ep == tp * ep)
    ]


def _place(point: LayerPoint) -> tuple[float, float]:
    return math.log2(point.width), math.log10(point.microseconds)


def _time_axis(chart: Chart, points: list[LayerPoint]) -> tuple[float, float]:
    heights = [_place(point)[1] for point in points] or [2.0]
    span = max(0.4, max(heights) - min(heights))
    bottom, top = min(heights) - 0.14 * span, min(heights) + 1.26 * span
    steps = (1, 2, 5) if span > 0.7 else (1, 1.5, 2, 3, 5, 7)
    values = [step * 10**power for power in range(7) for step in steps]
    ticks = {math.log10(value): f"{value:,g}" for value in values if bottom <= math.log10(value) <= top}
    chart.axis(1, "µs per layer", bottom, top, ticks)
    return bottom, top


def _marker(point: LayerPoint, times: LayerTimes) -> str:
    fitting = (m for m, (size, _) in zip(_MARKERS, times.multiples, strict=False) if point.width % size == 0)
    return _EXPERT_PARALLEL if point.ep > 1 else next(fitting, _RAGGED)


def _mark(point: LayerPoint, times: LayerTimes, colours: Palette) -> Mark:
    colour, marker = engine_colour(point.engine, colours), _marker(point, times)
    size = (12 if (point.tp, point.ep) == times.present else 8) * (1 if marker in _MARKERS else 1.2)
    layout = f"TP{point.tp}" + (f" × EP{point.ep}" if point.ep > 1 else "")
    fits = [f"{'not ' * bool(point.width % n)}a multiple of {n} ({kind})" for n, kind in times.multiples]
    text = [
        f"Experts at {layout}: width {point.width}, {', '.join(fits)}",
        f"{point.engine}, {point.kernel}",
        f"{DTYPE_LABELS[times.dtype]}, {times.tokens:,} tokens, {times.routing} routing, {times.gpu.name}",
        *([f"Near match: {'; '.join(times.differs)}"] if times.differs else []),
        *(
            ["SGLang's EP timings probably overstate the cost."]
            if point.ep > 1 and "sglang_fused" in point.kernel
            else []
        ),
        f"Published: {SOURCE}",
    ]
    title = f"{bounded(point.microseconds)} µs for one layer"
    return Mark(
        *_place(point),
        marker,
        colour,
        colours.surface if times.differs else colour,
        size,
        title,
        "\n".join(text),
    )
