"""Measured GEMM speed against shard size, under the GPU profile's peak."""

from shardscope.core.html import Html
from shardscope.figures.charts.drawing import Axis, Caption, Drawing, Line, Mark
from shardscope.figures.charts.parts import Chart, engine_colour, picked_out, timing_notes
from shardscope.figures.theme import palette
from shardscope.measurements.serving.overlay import bounded
from shardscope.measurements.timings.gemm_times import GemmPoint, GemmRates
from shardscope.measurements.timings.kernel_tables import DTYPE_LABELS, SOURCE


def draw_gemm_rates(chart: Chart, rates: GemmRates, dark: bool) -> None:
    colours = palette(dark)
    sizes = [size for size in (*(point.size for point in rates.points), rates.shard) if size]
    title = "Rows of the shard (N)" if rates.axis == "N" else "Columns of the shard (K)"
    ticks = {2**power: f"{2**power:,}" for power in range(1, max(sizes).bit_length(), 2)}
    x = Axis(title, (min(sizes) / 1.3, max(sizes) * 1.3), log=True, ticks=ticks)
    y = Axis("TFLOP/s", (0, max(rates.peak_tflops or 0, *(point.tflops for point in rates.points)) * 1.2))

    lines, marks, words = [], [], []
    if rates.shard:
        band, caption = picked_out(rates.shard, x, y, f"this shard: {rates.shard:,}", colours)
        lines, words = [band], [caption]
    if peak := rates.peak_tflops:
        lines.append(Line(x.limits, [peak, peak], colours.muted, 1, "dashed"))
        words.append(
            Caption(x.limits[0], peak, f"published peak, {bounded(peak)}", colours.muted, "left", "top")
        )
    for engine in sorted({point.engine for point in rates.points}):
        colour = engine_colour(engine, colours)
        fill = colours.surface if rates.differs else colour
        curve = [point for point in rates.points if point.engine == engine]
        lines.append(Line([p.size for p in curve], [p.tflops for p in curve], colour, dash="dotted"))
        marks += [Mark(p.size, p.tflops, engine, colour, fill, "circle", 6, *_tip(p, rates)) for p in curve]
    chart.draw(Drawing(x, y, lines, marks, words), dark)


def gemm_notes(rates: GemmRates) -> Html:
    caveat = "vLLM was timed without a CUDA graph, so its small sizes show launch overhead."
    return timing_notes(_conditions(rates), rates.differs, caveat if rates.dtype == "fp8_block" else "")


def _conditions(rates: GemmRates) -> str:
    other = "K" if rates.axis == "N" else "N"
    return f"{DTYPE_LABELS[rates.dtype]}, M = {rates.tokens}, {other} = {rates.fixed}, {rates.gpu.name}"


def _tip(point: GemmPoint, rates: GemmRates) -> tuple[str, str]:
    text = (
        f"{bounded(point.microseconds)} µs, {_conditions(rates)}",
        f"{point.engine}, {point.kernel}",
        f"Published: {SOURCE}",
    )
    return f"{bounded(point.tflops)} TFLOP/s at {rates.axis} = {point.size}", "\n".join(text)
