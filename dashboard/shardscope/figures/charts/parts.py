"""What the charts of measurements share: marks with hover and a legend, guides and labels, in HoloViews."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import holoviews as hv
import holoviews.plotting.bokeh
import panel as pn
from bokeh.models import NumeralTickFormatter

from shardscope.core.html import Html, html
from shardscope.core.numbers import round_up
from shardscope.figures.charts.drawing import Axis, Caption, Drawing, Line, Mark
from shardscope.figures.theme import FONT, Palette, style

# Bokeh escapes the fields, so names and notes stay text.
TOOLTIP = (
    f'<div style="max-width: 380px; font: 12px/1.45 {FONT}; white-space: pre-line; overflow-wrap: anywhere">'
    "<b>@title</b>\n@text</div>"
)
_LEGEND: dict[str, Any] = {"click_policy": "none", "padding": 0, "margin": 4, "spacing": 0}
_LEGEND |= {"glyph_width": 14, "glyph_height": 14, "label_height": 14, "label_standoff": 2}
_LEGEND["stylesheets"] = [".bk-label { font-size: 11px !important; padding-right: 10px }"]
_SPARE_ROWS = {"marks": 64, "lines": 1, "words": 8}


class Chart:
    """A chart is a HoloViews plot whose data is replaced in place. Its sources are `name`.marks and `name`.words."""

    def __init__(
        self, name: str, height: int | None, *, tools: Sequence[str] = (), spare_rows: bool = True
    ) -> None:
        """`height` leaves out the axes and the legend."""
        self._name, self._height, self._tools = name, height, list(tools)
        self._spare_rows = spare_rows
        self._pipe = hv.streams.Pipe()
        self._structure: object = None
        self._rows: Counter[str] = Counter()
        self.pane = plot_pane(None, margin=(0, 0, 8, 0))

    def draw(self, drawing: Drawing, dark: bool, legend_columns: int = 2) -> None:
        overlay = self.overlay(drawing, dark, legend_columns)
        # HoloViews cannot change an axis's kind on screen, and a legend throws when its source grows.
        structure = drawing.x.log, drawing.x.ticks is None, self._rows["marks"]
        if structure == self._structure:
            self._pipe.send(overlay)
        else:
            self._pipe = hv.streams.Pipe(data=overlay)
            self.pane.object = hv.DynamicMap(lambda data: data, streams=[self._pipe])
            self._structure = structure

    def overlay(self, drawing: Drawing, dark: bool, legend_columns: int) -> hv.Overlay:
        return framed(
            [self._lines(drawing.lines), self._marks(drawing.marks), self._words(drawing.words)],
            self._name,
            self._height,
            dark,
            self._tools,
            **_axis("x", drawing.x),
            **_axis("y", drawing.y),
            framewise=True,
            show_grid=True,
            legend_position="bottom",
            legend_cols=legend_columns,
            legend_opts=_LEGEND,
        )

    def _marks(self, marks: Sequence[Mark]) -> hv.Points:
        blank = Mark(math.nan, math.nan, "", "#000000", "#000000")
        rows = self._filled("marks", marks, blank._replace(series=marks[0].series) if marks else blank)
        return hv.Points(rows, ["x", "y"], list(Mark._fields[2:])).opts(
            backend="bokeh",
            line_color="series",
            # The one colour map serves the outline and the fill.
            cmap={mark.series: mark.colour for mark in reversed(rows)}
            | {mark.fill: mark.fill for mark in rows},
            fill_color="fill",
            marker="marker",
            size="size",
            line_width=1.6,
            hover_tooltips=TOOLTIP,
            framewise=True,
            hooks=[named(f"{self._name}.marks")],
        )

    def _words(self, words: Sequence[Caption]) -> hv.Labels:
        rows = self._filled("words", words, Caption(math.nan, math.nan, "", "#000000"))
        return hv.Labels(rows, ["x", "y"], list(Caption._fields[2:])).opts(
            backend="bokeh",
            text_color="colour",
            text_align="align",
            text_baseline="baseline",
            text_font_size="11px",
            hooks=[named(f"{self._name}.words", padding=(3, 9), text_font={"value": FONT})],
        )

    def _lines(self, lines: Sequence[Line]) -> hv.Segments:
        segments = [
            (*start, *end, line.colour, line.width, line.dash)
            for line in lines
            for start, end in pairwise(zip(line.x, line.y, strict=True))
        ]
        rows = self._filled("lines", segments, (*[math.nan] * 4, "#000000", 1, "solid"))
        return hv.Segments(rows, vdims=list(Line._fields[2:])).opts(
            backend="bokeh", line_color="colour", line_width="width", line_dash="dash", show_legend=False
        )

    def _filled(self, layer: str, rows: Sequence[Any], blank: Any) -> list[Any]:
        """BokehJS can throw when a source shrinks, so rows that draw nothing keep it at its longest."""
        if rows and not self._spare_rows:
            return list(rows)
        self._rows[layer] = max(self._rows[layer], round_up(len(rows) + 1, _SPARE_ROWS[layer]))
        return [*rows, *[blank] * (self._rows[layer] - len(rows))]


def _axis(side: str, axis: Axis) -> dict[str, Any]:
    options = {f"{side}label": axis.title, f"{side}lim": axis.limits, f"log{side}": axis.log}
    if axis.ticks:
        return options | {f"{side}ticks": list(axis.ticks.items())}
    return options | {f"{side}formatter": NumeralTickFormatter(format="0,0.[00]")}


def plot_pane(plot: Any, **params: Any) -> pn.pane.HoloViews:
    # The Material theme sizes the text of axes in ems.
    params = {"margin": 0, "sizing_mode": "stretch_width", "styles": {"font-size": "12px"}, **params}
    return pn.pane.HoloViews(plot, backend="bokeh", linked_axes=False, **params)


def framed(
    layers: Sequence[Any],
    name: str,
    height: int | None,
    dark: bool,
    tools: Sequence[str] = (),
    **options: Any,
) -> hv.Overlay:
    """Return a plot that is as wide as its card and looks like the page."""

    def finish(plot: Any, _element: Any) -> None:
        # WebGL gives the wrong shapes to the marks after one that has no place.
        plot.state.update(name=name, output_backend="canvas")
        style(plot.state, dark)
        plot.state.grid.visible = plot.show_grid
        for hover in plot.state.hover:
            hover.update(limit=2, visible=False)

    overlay = hv.Overlay([layer.opts(backend="bokeh", default_tools=list(tools)) for layer in layers])
    return overlay.opts(
        backend="bokeh",
        responsive="frame_width" not in options,
        frame_height=height,
        title="",
        shared_axes=False,
        toolbar="right" if tools else None,
        active_tools=list(tools[:1]),
        hooks=[finish],
        **options,
    )


def named(name: str, **glyph: Any) -> Callable[[Any, Any], None]:
    """Return a hook that names an element's data source, and sets what HoloViews has no option for."""

    def hook(plot: Any, _element: Any) -> None:
        plot.handles["source"].name = name
        plot.handles["glyph"].update(**glyph)

    return hook


def timing_notes(conditions: str, differs: Sequence[str], caveat: str) -> Html:
    template = (
        '<p class="hint">{{ conditions }}. {% if differs %}<b>Near: {{ differs|join("; ") }}.</b> {% endif %}'
        "{{ caveat }}</p>"
    )
    return html(template, conditions=conditions, differs=differs, caveat=caveat)


def engine_colour(engine: str, colours: Palette) -> str:
    return colours.series[0 if engine.startswith("vLLM") else 1]


def picked_out(at: float, x: Axis, y: Axis, label: str, colours: Palette) -> tuple[Line, Caption]:
    """Return a band on a logarithmic `x`, and its label, which runs towards the middle of the plot."""
    align = "right" if at**2 > math.prod(x.limits) else "left"
    band = Line([at, at], y.limits, colours.wash(colours.accent, 0.16), 22)
    return band, Caption(at, y.limits[1], label, colours.ink, align, "top")
