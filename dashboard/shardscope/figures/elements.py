"""A Scene as a HoloViews overlay in the data's own coordinates, so that a user's overlays land where they should."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import holoviews as hv
import holoviews.plotting.bokeh  # It registers the options that are set below.

from shardscope.core.errors import ShardscopeError
from shardscope.figures import theme
from shardscope.figures.gpu_memory import draw_gpus
from shardscope.figures.matrix.view import draw_weight
from shardscope.figures.model import draw_layers
from shardscope.figures.place import Place, View, Zoom
from shardscope.figures.scene import Scene
from shardscope.figures.sight import sight_of
from shardscope.figures.theme import FONT, palette
from shardscope.planning.plan import Plan

WIDTH, HEIGHT = 820, 480


def model_figure(plan: Plan, dark: bool) -> hv.Overlay:
    """Draw layers across, and down the weights in the order of `plan.weights`."""
    if not plan.weights:
        raise ShardscopeError(f"None of the weights of {plan.model.name} can be drawn.")
    scene = Scene(WIDTH, 80 + 40 * len(plan.weights), palette(dark))
    draw_layers(scene, scene.area.inset(10, 6, 10, 6), plan)
    return overlay(scene)


def matrix_figure(plan: Plan, weight: str | None, dark: bool) -> hv.Overlay:
    """Draw the weight's columns across and its rows down, with one part under the other."""
    scene = Scene(WIDTH, HEIGHT, palette(dark))
    sight = sight_of(plan, weight, Place(Zoom.MATRIX, view=View.CHECKPOINT))
    if sight is None:
        raise ShardscopeError(f"None of the weights of {plan.model.name} can be drawn.")
    draw_weight(scene, scene.area.inset(10, 6, 10, 6), replace(sight, all_parts=True))
    return overlay(scene)


def memory_figure(plan: Plan, dark: bool) -> hv.Overlay:
    """Draw GPUs across and GiB upwards."""
    if plan.memory is None:
        raise ShardscopeError(f"The memory of this plan is not known. {plan.verdict}")
    scene = Scene(WIDTH, HEIGHT, palette(dark))
    draw_gpus(scene, scene.area.inset(10, 10, 10, 6), plan, plan.memory)
    return overlay(scene)


def overlay(scene: Scene) -> hv.Overlay:
    """The scene draws its own axes, so those of HoloViews are hidden."""
    assert scene.axes is not None
    to_data, (x, y) = scene.axes.inverse, scene.axes.names
    corners = [x, y, f"{x} end", f"{y} end"]
    boxes = [(*to_data.over(box.area), box.fill, box.role) for box in scene.boxes]
    rectangles = hv.Rectangles(boxes, corners, ["fill", "role"], group="Boxes")
    layers = [_styled(rectangles, color="fill", line_width=0, line_alpha=0)]
    for pen, lines in scene.lines.items():
        segments = hv.Segments([tuple(to_data.over(line)) for line in lines], corners)
        dash = "dashed" if pen.dashed else "solid"
        layers.append(
            _styled(segments, color=pen.colour, line_width=pen.width, alpha=pen.alpha, line_dash=dash)
        )
    alike = defaultdict(list)
    for words in scene.words:
        alike[words[3:]].append((to_data.x(words.x), to_data.y(words.y), words.text))
    for (size, colour, bold, align), labels in alike.items():
        font = {
            "hooks": [_set_font],
            "text_font_size": f"{size}px",
            "text_font_style": "bold" if bold else "normal",
        }
        style = {"text_color": colour, "text_align": align, "text_baseline": "middle"}
        layers.append(_styled(hv.Labels(labels, [x, y], "text"), **font, **style))
    tips = [(*to_data.over(tip.area), tip.title, tip.text) for tip in scene.tips]
    hover = {"tools": ["hover"], "hover_tooltips": "<b>@title</b><br>@text"}
    layers.append(_styled(hv.Rectangles(tips, corners, ["title", "text"], group="Tips"), alpha=0, **hover))
    left, top, right, bottom = to_data.over(scene.area)
    return _styled(
        hv.Overlay(layers),
        frame_width=scene.width,
        frame_height=scene.height,
        xlim=(left, right),
        ylim=tuple(sorted((top, bottom))),
        invert_yaxis=top < bottom,
        xaxis=None,
        yaxis=None,
        active_tools=[],
        hooks=[lambda plot, _: theme.style(plot.state, scene.colours == theme.DARK)],
        show_frame=False,
        show_legend=False,
        bgcolor=scene.colours.surface,
    )


def _set_font(plot: Any, _: Any) -> None:
    """As an option, a list of fonts would be taken for the name of a column."""
    plot.handles["glyph"].update(text_font={"value": FONT})


def _styled(element: Any, **options: Any) -> Any:
    return element.opts(backend="bokeh", **options)
