"""A grid of plans as a table of coloured cells, with one cell for each plan."""

from collections.abc import Sequence
from itertools import groupby

import holoviews as hv

from shardscope.core.findings import Status
from shardscope.figures.charts.parts import TOOLTIP, framed, named
from shardscope.figures.scene import text_width
from shardscope.figures.theme import FONT, MARKS, Palette, palette
from shardscope.planning.plan import Plan

Heading = tuple[str, ...]
"""A heading holds the words of a row or a column, from the outermost group to its own."""

_ROW_PIXELS, _GROUP_GAP, _WIDTH = 26, 0.35, 880
_MEANINGS = {
    "aligned": "loads as it is",
    "refined": "loads, with finer scales",
    "padded": "loads, with padding",
    "unsafe": "starts, but is unsafe",
    "refused": "is refused",
    "unknown": "not known",
    "too big": "weights do not fit",
    "no room": "cache does not fit",
    "tight": "may not fit",
}


def grid_figure(cells: Sequence[tuple[Heading, Heading, Plan]], dark: bool) -> hv.Overlay:
    """`cells` holds a row's heading, a column's and a plan. A cell is one unit wide and one tall."""
    colours = palette(dark)
    ys, xs = _places([cell[0] for cell in cells]), _places([cell[1] for cell in cells])
    right, bottom = max(xs.values()) + 0.5, max(ys.values()) + 0.5
    widest = max(text_width(column[-1], 11) for column in xs) + 10
    pixels = max(widest, min(84, _WIDTH / (right + 0.5)))
    boxes, words, keys = [], [], {}
    for row, column, plan in cells:
        x, y, word = xs[column], ys[row], plan.outcome[1]
        mark, colour, fill = keys[word] = _look(plan, colours)
        title = ", ".join(filter(None, (*row, *column)))
        boxes.append((x - 0.5, y - 0.5, x + 0.5, y + 0.5, fill, title, plan.verdict))
        words.append((x, y, f"{mark} {word}" if pixels > 76 else mark, colour, "center"))

    for column, x in xs.items():
        words.append((x, -1, column[-1], colours.muted, "center"))
    for group, columns in groupby(xs, lambda column: column[:-1]):
        places = [xs[column] for column in columns]
        for level, text in enumerate(reversed(group)):
            words.append(((places[0] + places[-1]) / 2, -1.8 - 0.7 * level, text, colours.ink, "center"))
    top = -1.5 - 0.7 * (len(next(iter(xs))) - 1) - 0.2

    x, y = -0.5, bottom + 0.9
    reach = max(right, 520 / pixels)
    for word in (word for word in _MEANINGS if word in keys):
        mark, colour, _ = keys[word]
        text = f"{mark} {_MEANINGS[word]}"
        wide = (text_width(text, 12) + 18) / pixels
        x, y = (x, y) if x + wide <= reach else (-0.5, y + 0.8)
        words.append((x, y, text, colour, "left"))
        x += wide
    words.append(
        (-0.5, y + 0.8, "Computed by Shardscope; the cache's room is estimated.", colours.muted, "left")
    )

    layers = [
        hv.Rectangles(boxes, vdims=["fill", "title", "text"]).opts(
            backend="bokeh",
            fill_color="fill",
            line_color=colours.surface,
            line_width=2,
            hover_tooltips=TOOLTIP,
        ),
        hv.Labels(words, ["x", "y"], ["text", "colour", "align"]).opts(
            backend="bokeh",
            text_color="colour",
            text_align="align",
            text_font_size="12px",
            hooks=[named("grid.words", text_font={"value": FONT})],
        ),
    ]
    return framed(
        layers,
        "grid",
        round((y + 1.3 - top) * _ROW_PIXELS),
        dark,
        frame_width=round((reach + 0.5) * pixels),
        xlim=(-0.5, reach),
        ylim=(top, y + 1.3),
        invert_yaxis=True,
        xaxis=None,
        yticks=[(at, ", ".join(row)) for row, at in ys.items()],
        labelled=[],
        show_legend=False,
        backend_opts={"yaxis.axis_line_width": 0, "yaxis.major_tick_line_width": 0},
    )


def _places(headings: Sequence[Heading]) -> dict[Heading, float]:
    """Count from 0, and leave a gap between groups."""
    groups = list(dict.fromkeys(heading[:-1] for heading in headings))
    ordered = sorted(dict.fromkeys(headings), key=lambda heading: groups.index(heading[:-1]))
    return {heading: index + _GROUP_GAP * groups.index(heading[:-1]) for index, heading in enumerate(ordered)}


def _look(plan: Plan, colours: Palette) -> tuple[str, str, str]:
    """Return the mark, its colour and the cell's. Want of memory is grey, since no change of shape would help."""
    status, word = plan.outcome
    if plan.lacks_room:
        return {"too big": "●", "no room": "○"}.get(word, "◐"), colours.muted, colours.neutral
    colour = colours.status[status]
    return MARKS[status], colour, colours.wash(colour, 0.12 if status is Status.ALIGNED else 0.2)
