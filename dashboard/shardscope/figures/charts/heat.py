"""Heat maps of a kernel run: a shard's scales and errors, and where each strategy goes wrong."""

from collections.abc import Sequence
from typing import Any

import holoviews as hv
import numpy as np
from bokeh.models import BasicTicker, CustomJSHover
from bokeh.palettes import Inferno256, Viridis256, interp_palette

from shardscope.core.findings import Status
from shardscope.figures.charts.parts import framed, named
from shardscope.figures.theme import FONT, palette
from shardscope.kernels.live.shard_job import ShardRun
from shardscope.kernels.records import HeatMap, Proof

PROOF_GAP = 0.06
"""This share of each strategy's column is left empty, half on either side."""
FULL_ERROR_PERCENT = 25

_MOST_GRID_LINES = 64
_LEAST_TICK_GAP = 0.06
_BRIGHTEST_QUANTILE = 0.999
"""A few outliers would leave the rest of an error map dark."""
_CELL_UNDER_POINTER = """
const span = (at, side) => {
  const first = Math.floor(at / side) * side
  return side == 1 ? `${first}` : `${first}–${first + side - 1}`
}
return `rows ${span(special_vars.y % rows, cell[0])}, columns ${span(special_vars.x, cell[1])}`
"""
_WEIGHT_UNDER_POINTER = """
const column = Math.floor((special_vars.x % 1 - gap / 2) / (1 - gap) * columns)
return `row ${Math.floor(special_vars.y)}, column ${column}`
"""


def scale_figure(run: ShardRun, *, dark: bool, height: int) -> hv.Overlay:
    return _shard_figure(run, run.scale_maps, "Scale", 1, "%.1e", Viridis256, dark, height)


def error_figure(run: ShardRun, *, dark: bool, height: int) -> hv.Overlay:
    """The colours start at zero, since the errors' own range would make noise look like structure."""
    return _shard_figure(
        run, run.error_maps, "Error", 100, "%.1f%%", Inferno256, dark, height, from_zero=True
    )


def _shard_figure(
    run: ShardRun,
    maps: Sequence[HeatMap],
    noun: str,
    factor: float,
    pattern: str,
    ramp: Sequence[str],
    dark: bool,
    height: int,
    *,
    from_zero: bool = False,
) -> hv.Overlay:
    colours, (rows, columns), cell = palette(dark), maps[0].shape, maps[0].cell
    name, (down, across) = f"live.{noun.lower()}s", run.scale_maps[0].values.shape
    tall, wide = run.scale_maps[0].cell
    real_rows, real_columns = run.job.shape[-2] // len(maps), run.job.shape[-1]
    tops, bottom = [part * rows for part in range(len(maps))], rows * len(maps)

    known = np.concatenate([heat.values[np.isfinite(heat.values)] for heat in maps]) * factor
    low, high = (float(known.min()), float(known.max())) if known.size else (0, 1)
    uniform = low == high
    if from_zero and not uniform:
        high = float(np.quantile(known, _BRIGHTEST_QUANTILE)) or high
    place = CustomJSHover(args={"rows": rows, "cell": list(cell)}, code=_CELL_UNDER_POINTER)
    bar = {"width": 10, "padding": 6, "background_fill_alpha": 0, "ticker": BasicTicker(desired_num_ticks=4)}
    bar |= {"major_label_text_color": colours.muted, "major_label_text_font": FONT, "bar_line_color": None}
    # A short last block overhangs: the next part is drawn over it, and the frame clips the last one.
    layers = [
        _image(heat, factor, 0, top).opts(
            backend="bokeh",
            cmap=list(ramp),
            clim=(0, 2 * high or 1) if uniform else (0 if from_zero else low, high),
            colorbar=top == 0 and not uniform and known.size > 0,
            colorbar_opts=bar,
            cformatter=pattern,
            clabel="",
            hover_tooltips=[(noun, f"@image{{{pattern.replace('.1e', '.3e')}}}"), ("Covers", "$x{place}")],
            hover_formatters={"@image": "printf", "$x": place},
        )
        for heat, top in zip(maps, tops, strict=True)
    ]

    padding = [(0, top + real_rows, columns, top + rows) for top in tops if real_rows < rows]
    padding += [(real_columns, top, columns, top + real_rows) for top in tops if real_columns < columns]
    hatched = named(f"{name}.padding", hatch_pattern="/", hatch_color=colours.muted, hatch_scale=8)
    grid = []
    if across <= _MOST_GRID_LINES:
        grid += [(x, 0, x, bottom) for x in range(0, columns, wide)]
    if down * len(maps) <= _MOST_GRID_LINES:
        grid += [(0, top + y, columns, top + y) for top in tops for y in range(0, rows, tall)]
    layers += [
        hv.Rectangles(padding).opts(
            backend="bokeh", color=colours.surface, fill_alpha=0.72, line_alpha=0, hooks=[hatched]
        ),
        hv.Segments(grid).opts(backend="bokeh", color=colours.surface),
        hv.HLines(tops[1:]).opts(backend="bokeh", color=colours.ink, line_width=2),
    ]
    if uniform:
        plate = named(f"{name}.words", background_fill_color=colours.surface, padding=6, border_radius=4)
        label = hv.Labels([(columns / 2, bottom / 2, f"{pattern % low} everywhere")])
        layers.append(
            label.opts(backend="bokeh", text_color=colours.ink, text_font_size="13px", hooks=[plate])
        )

    names = {top: part if len(maps) > 1 else "0" for top, part in zip(tops, run.job.part_names, strict=True)}
    ends = {bottom: str(rows)} | {top + real_rows: str(real_rows) for top in tops if real_rows}
    return framed(
        layers,
        name,
        height,
        dark,
        ("box_zoom", "reset"),
        **_matrix(columns, bottom),
        xticks=_apart([(at, str(at)) for at in (0, columns, real_columns)], columns),
        yticks=_apart([*names.items(), *ends.items()], bottom),
        labelled=[],
        autohide_toolbar=True,
    )


def proof_figure(proof: Proof, *, dark: bool, height: int) -> hv.Overlay:
    """Draw one map for each strategy, in columns of equal width, on one colour scale."""
    colours, (rows, columns) = palette(dark), proof.outcomes[0].error_map.shape
    ramp = list(interp_palette((colours.neutral, colours.status[Status.REFUSED]), 256))
    place = CustomJSHover(args={"columns": columns, "gap": PROOF_GAP}, code=_WEIGHT_UNDER_POINTER)
    layers, edges, wide = [], [], 1 - PROOF_GAP
    for index, outcome in enumerate(proof.outcomes):
        left = index + PROOF_GAP / 2
        tips = [("Strategy", outcome.title), ("Weights differ by", "@image{0.0}%"), ("Around", "$x{place}")]
        layers.append(
            _image(outcome.error_map, 100, left, 0, wide / columns).opts(
                backend="bokeh",
                cmap=ramp,
                clim=(0, FULL_ERROR_PERCENT),
                hover_tooltips=tips,
                hover_formatters={"$x": place},
            )
        )
        for edge in outcome.shard_edges if len(outcome.shard_edges) <= _MOST_GRID_LINES else ():
            x = left + wide * edge / columns
            edges.append((left, edge, left + wide, edge) if proof.axis == "rows" else (x, 0, x, rows))
    layers.append(hv.Segments(edges).opts(backend="bokeh", color=colours.ink, alpha=0.6))
    options = _matrix(len(proof.outcomes), rows)
    return framed(layers, "live.proof", height, dark, **options, xaxis=None, yaxis=None, border=0)


def _image(heat: HeatMap, factor: float, left: float, top: float, column_width: float = 1) -> hv.Image:
    down, across = heat.values.shape
    bounds = left, top, left + across * heat.cell[1] * column_width, top + down * heat.cell[0]
    # An Image's first row is at its largest y, and rows count downwards here.
    values = (heat.values[::-1] * factor).astype(np.float32)
    # `clim` sets the colours. Without a stated range, HoloViews warns about a shard that is all padding.
    return hv.Image(values, bounds=bounds, vdims=hv.Dimension("z", range=(0, 1)))


def _matrix(columns: int, rows: int) -> dict[str, Any]:
    return {"xlim": (0, columns), "ylim": (0, rows), "invert_yaxis": True, "show_legend": False}


def _apart(ticks: list[tuple[int, str]], length: int) -> list[tuple[int, str]]:
    """Later ticks give way to earlier ones that they would touch."""
    kept: list[tuple[int, str]] = []
    for at, text in ticks:
        if all(abs(at - other) > _LEAST_TICK_GAP * length for other, _ in kept):
            kept.append((at, text))
    return sorted(kept)
