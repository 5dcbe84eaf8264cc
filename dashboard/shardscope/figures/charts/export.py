"""A HoloViews figure that is styled for Bokeh, as a file that needs no browser to be made.

HoloViews keeps separate options for each back end, so those of Bokeh, the user's among them, are translated
for matplotlib. The frame is copied from the figure that Bokeh would show.
"""

import io
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import holoviews as hv
import holoviews.plotting.mpl
import matplotlib
import pandas as pd
from bokeh.embed import components
from bokeh.models import FixedTicker, LogScale, Plot
from bokeh.resources import Resources
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.transforms import offset_copy

from shardscope.core.html import Html, html
from shardscope.figures.theme import FONT

_DPI, _POINTS = 96, 72 / 96
_GAP = 24
"""This many pixels lie between the panels of a layout."""
_MARKERS = {"circle": "o", "square": "s", "diamond": "D", "hex": "h", "triangle": "^", "star": "*", "x": "X"}
_FILLED = (
    hv.Rectangles,
    hv.Polygons,
    hv.Area,
    hv.Bars,
    hv.Histogram,
    hv.VSpan,
    hv.HSpan,
    hv.VSpans,
    hv.HSpans,
)
_PAGE = (
    '<!doctype html><html lang="en"><meta charset="utf-8"><title>{{ title }}</title>'
    "<script>{{ library }}</script>{{ div }}{{ script }}</html>"
)


def page_of(figure: Any, title: str) -> bytes:
    model = hv.render(figure, backend="bokeh")
    # Bokeh warns about a fixed size that is given for the frame alone.
    for plot in model.select({"type": Plot, "sizing_mode": "fixed"}):
        plot.sizing_mode = None
    script, div = components(model)
    # BokehJS alone. Once Panel is imported, `file_html` also links to its scripts.
    library = "\n".join(Resources(mode="inline", components=["bokeh", "bokeh-gl"], log_level="warn").js_raw)
    return html(_PAGE, title=title, library=Html(library), div=Html(div), script=Html(script)).encode()


def image_of(figure: Any, kind: str) -> bytes:
    """`kind` is svg or png. A PNG has twice the pixels of the screen."""
    rendered = hv.renderer("bokeh").get_plot(figure)
    is_layout = isinstance(figure, hv.Layout | hv.NdLayout)
    panels = {at: each.subplots.get("main") for at, each in rendered.subplots.items()} if is_layout else {}
    panels = {at: panel for at, panel in panels.items() if panel} or {(0, 0): rendered}
    installed = set(fontManager.get_font_names())
    fonts = [name for name in (*FONT.split(", "), "Liberation Sans", "DejaVu Sans") if name in installed]
    settings: Any = {"font.family": [*fonts, "sans-serif"], "svg.fonttype": "none", "text.parse_math": False}
    with matplotlib.rc_context(settings):
        ground = next(iter(panels.values())).state.border_fill_color or "white"
        # The sheet is one pixel in size, so that places on it are in pixels. Saving crops it to what was drawn.
        sheet = Figure((1 / _DPI, 1 / _DPI), _DPI, facecolor=ground)
        left = top = bottom = 0.0
        for (_, column), panel in sorted(panels.items()):
            left, top = (left, top) if column else (0, bottom)
            axes = _drawn(panel, sheet)
            room, frame = axes.get_tightbbox() or axes.bbox, axes.get_position()
            axes.set_position(frame.translated(left - room.x0, top - room.y1))
            left, bottom = left + room.width + _GAP, min(bottom, top - room.height - _GAP)
        if is_layout and (title := rendered.lookup_options(figure, "plot").kwargs.get("title")):
            sheet.text(0, _GAP / 2, title, size=16 * _POINTS, weight="bold")
        content = io.BytesIO()
        sheet.savefig(content, format=kind, dpi=2 * _DPI, bbox_inches="tight", pad_inches=0.12)
    return content.getvalue()


def _drawn(panel: Any, sheet: Figure) -> Axes:
    box = 0, 0, *_frame(panel.state)
    axes = sheet.add_axes(box)
    layers = hv.Overlay([layer for leaf in _leaves(panel) for layer in _translated(leaf)])
    layers.opts(backend="matplotlib", aspect="auto", show_legend=False, show_title=False)
    hv.renderer("matplotlib").get_plot(layers, fig=sheet, axis=axes)
    _copy_frame(panel.state, axes)
    axes.set_position(box)
    return axes


def _frame(state: Any) -> tuple[int, int]:
    margins = 70 * state.yaxis[0].visible, 80 * state.xaxis[0].visible
    return (
        state.frame_width or (state.width or 900) - margins[0],
        state.frame_height or (state.height or 400) - margins[1],
    )


def _leaves(plot: Any) -> list[Any]:
    return [leaf for each in plot.subplots.values() for leaf in _leaves(each)] if plot.subplots else [plot]


def _translated(plot: Any) -> Iterator[Any]:
    """Yield an element for each set of rows that look alike, since matplotlib cannot vary every option by row."""
    element, style = plot.current_frame, dict(plot.style[plot.cyclic_index])
    varying = {}
    for name, value in style.items():
        if isinstance(value, hv.dim) or (isinstance(value, str) and value in element.dimensions()):
            values = (value if isinstance(value, hv.dim) else hv.dim(value)).apply(element)
            if not (name.endswith("color") and values.dtype.kind in "fiu"):
                varying[name] = values
    looks = list(zip(*varying.values(), strict=True))
    mapped = style["cmap"] if isinstance(style.get("cmap"), Mapping) else {}
    styles = {
        look: _matplotlib_style(
            element, style | {name: mapped.get(v, v) for name, v in zip(varying, look, strict=True)}
        )
        for look in (dict.fromkeys(looks) if varying else [()])
    }
    hooks: list[Any] = [_in_order]
    if isinstance(element, hv.Labels):
        hooks.append(partial(_keep_clear, plot.handles["glyph"].padding))
    if isinstance(element, hv.Rectangles) and looks:
        # Rectangles overlap, so they stay one element, in their order.
        by_row = {
            name: [styles[look][name] for look in looks] for name in ("facecolor", "edgecolor", "linewidth")
        }
        hooks.append(lambda drawn, _: drawn.handles["artist"].set(**by_row))
        styles, varying = {(): styles[looks[0]]}, {}
    allowed = hv.Store.registry["matplotlib"][type(element)].style_opts
    for look, options in styles.items():
        part = element.iloc[[row for row, each in enumerate(looks) if each == look]] if varying else element
        options = {name: value for name, value in options.items() if name in allowed and value is not None}
        if isinstance(part, hv.Image) and not isinstance(part, hv.RGB):
            options |= {"clim": plot.clim, "colorbar": plot.colorbar}
        if isinstance(part, hv.Labels):
            part = part.iloc[pd.notna(part.dimension_values(0))]
        if not isinstance(part, hv.Dataset) or len(part):
            series = dict(zip(varying, look, strict=True)).get(
                "line_color" if "line_color" in varying else "color"
            )
            label = (series if series in mapped else element.label) if plot.show_legend else ""
            part = part.clone(label=label, id=None)
            yield part.opts(backend="matplotlib", show_legend=plot.show_legend, hooks=hooks, **options)


def _in_order(plot: Any, _element: Any) -> None:
    """HoloViews would leave a line or a text that the user laid on top beneath the other layers."""
    for artist in plot.handles.get("annotations", ()):
        artist.set_zorder(plot.zorder)


def _keep_clear(padding: Any, plot: Any, _element: Any) -> None:
    """Move each label away from its point, as the (across, down) padding of Bokeh's text does."""
    across, down = padding if isinstance(padding, tuple) else (0, 0)
    for text in plot.handles["artist"]:
        x = across * {"left": 1, "right": -1}.get(text.get_horizontalalignment(), 0)
        y = down * {"bottom": 1, "top": -1}.get(text.get_verticalalignment(), 0)
        text.set_transform(offset_copy(text.get_transform(), text.figure, x / _DPI, y / _DPI))


def _matplotlib_style(element: Any, style: Mapping[str, Any]) -> dict[str, Any]:
    def colour(part: str) -> Any:
        value = style.get(f"{part}_color", style.get("color", "black"))
        alpha = style.get(f"{part}_alpha", style.get("alpha", 1))
        if not matplotlib.colors.is_color_like(value):
            return value or "none"
        red, green, blue, own = matplotlib.colors.to_rgba(value)
        return matplotlib.colors.to_hex((red, green, blue, own * alpha), keep_alpha=True)

    cmap = style.get("cmap")
    dash = style.get("line_dash", "solid")
    options = {
        "cmap": None if isinstance(cmap, Mapping) else cmap,
        "linewidth": style.get("line_width", 1) * _POINTS,
        "linestyle": dash if dash in ("solid", "dotted", "dashdot") else "dashed",
        "interpolation": "nearest",
    }
    if isinstance(element, hv.Labels | hv.Text):
        size = style.get("text_font_size", f"{getattr(element, 'fontsize', 12)}pt")
        align = style.get("text_align", getattr(element, "halign", "center"))
        baseline = style.get("text_baseline", getattr(element, "valign", "middle"))
        return {
            "color": colour("text"),
            "size": float(size[:-2]) * (_POINTS if size.endswith("px") else 1),
            "weight": "bold" if "bold" in style.get("text_font_style", "") else "normal",
            "horizontalalignment": align,
            "verticalalignment": {"middle": "center", "alphabetic": "baseline"}.get(baseline, baseline),
        }
    if isinstance(element, hv.Points | hv.Scatter):
        marker = _MARKERS.get(style.get("marker", "circle"), "o")
        size = style.get("size", 4) * _POINTS * (0.72 if marker == "D" else 1)
        return options | {
            "color": colour("fill"),
            "edgecolors": colour("line"),
            "marker": marker,
            "s": size**2,
        }
    if isinstance(element, _FILLED):
        return options | {"facecolor": colour("fill"), "edgecolor": colour("line")}
    return options | {"color": colour("line")}


def _copy_frame(state: Any, axes: Axes) -> None:
    axes.set_facecolor(state.background_fill_color or "none")
    axes.spines[:].set_visible(False)
    for side, spine, axis in (("x", "bottom", axes.xaxis), ("y", "left", axes.yaxis)):
        shown, limits = getattr(state, f"{side}axis")[0], getattr(state, f"{side}_range")
        if isinstance(getattr(state, f"{side}_scale"), LogScale):
            axes.set(**{f"{side}scale": "log"})
        if isinstance(shown.ticker, FixedTicker):
            ticks = shown.ticker.ticks
            axis.set_ticks(ticks, [shown.major_label_overrides.get(tick, f"{tick:,g}") for tick in ticks])
        elif hasattr(limits, "start"):
            axis.set_major_formatter("{x:,.10g}")
        if hasattr(limits, "start"):
            axes.set(**{f"{side}lim": (limits.start, limits.end)})
        axis.set_visible(shown.visible)
        axis.set_label_text(shown.axis_label or "", color=shown.axis_label_text_color, size=12 * _POINTS)
        line = shown.axis_line_color if shown.visible and shown.axis_line_width else "none"
        axis.set_tick_params(color=line, labelcolor=shown.major_label_text_color, labelsize=11 * _POINTS)
        axes.spines[spine].set(visible=True, color=line)
    axes.minorticks_off()
    if (grid := state.xgrid[0]).visible and grid.grid_line_color:
        axes.grid(color=grid.grid_line_color, alpha=grid.grid_line_alpha, linewidth=_POINTS)
        axes.set_axisbelow(True)
    if state.title and (title := state.title).text:
        axes.set_title(title.text, loc="left", color=title.text_color, size=14 * _POINTS, weight="bold")
    handles, labels = axes.get_legend_handles_labels()
    if labels and state.legend and (legend := state.legend[0]).visible:
        entries = dict(zip(reversed(labels), reversed(handles), strict=True))
        below = legend in state.below
        axes.legend(
            [entries[label] for label in dict.fromkeys(labels)],
            list(dict.fromkeys(labels)),
            ncols=legend.ncols if isinstance(legend.ncols, int) else 1,
            frameon=False,
            fontsize=11 * _POINTS,
            labelcolor=legend.label_text_color,
            loc="upper left",
            bbox_to_anchor=(0, -58 / _frame(state)[1]) if below else (1, 1),
        )
