"""A chart as plain axes, lines, marks and words, and as a Scene for where no script may run."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from shardscope.figures.scene import Area, Pen, Scene, Tip
from shardscope.figures.theme import palette

_GLYPHS = {"circle": "●", "square": "■", "diamond": "◆", "triangle": "▲", "star": "★", "x": "✕"}
_LEGEND_ROW = 18


class Axis(NamedTuple):
    title: str
    limits: tuple[float, float]
    log: bool = False
    ticks: Mapping[float, str] | None = None

    def share(self, value: float) -> float:
        """Return how far along the axis a value lies, from 0 to 1."""
        low, high, value = (math.log(each) if self.log else each for each in (*self.limits, value))
        return (value - low) / (high - low)


class Mark(NamedTuple):
    x: float
    y: float
    series: str
    """This is its entry in the legend, which shows the first mark of each series."""
    colour: str
    fill: str
    marker: str = "circle"
    size: float = 8
    title: str = ""
    text: str = ""


class Line(NamedTuple):
    x: Sequence[float]
    y: Sequence[float]
    colour: str
    width: float = 1.5
    dash: str = "solid"


class Caption(NamedTuple):
    x: float
    y: float
    text: str
    colour: str
    align: str = "center"
    baseline: str = "bottom"


class Drawing(NamedTuple):
    x: Axis
    y: Axis
    lines: Sequence[Line]
    marks: Sequence[Mark]
    words: Sequence[Caption]


def chart_scene(drawing: Drawing, *, width: int, height: int, dark: bool) -> Scene:
    """`height` leaves out the legend, which has two columns."""
    x, y, lines, marks, words = drawing
    legend = {mark.series: mark for mark in marks if mark.marker != "star"}
    scene = Scene(width, height + _LEGEND_ROW * math.ceil(len(legend) / 2), palette(dark))
    plot, muted = Area(48, 24, width - 16, height - 42), scene.colours.muted

    def at(across: float, up: float) -> tuple[float, float]:
        return plot.left + x.share(across) * plot.width, plot.bottom - y.share(up) * plot.height

    for tick, label in (x.ticks or {}).items():
        scene.line(*at(tick, y.limits[0]), *at(tick, y.limits[1]), Pen(scene.colours.neutral))
        scene.note(at(tick, y.limits[0])[0], plot.bottom + 11, label, align="center")
    for tick, label in (y.ticks or {}).items():
        scene.line(*at(x.limits[0], tick), *at(x.limits[1], tick), Pen(scene.colours.neutral))
        scene.note(plot.left - 6, at(x.limits[0], tick)[1], label, align="right")
    scene.write(0, 9, y.title, colour=muted)
    scene.write(plot.centre[0], plot.bottom + 28, x.title, colour=muted, align="center")
    for line in lines:
        for start, end in pairwise(map(at, line.x, line.y)):
            scene.line(*start, *end, Pen(line.colour, line.width, dashed=line.dash != "solid"))
    for mark in (each for each in marks if each.title):
        across, up = at(mark.x, mark.y)
        scene.write(
            across, up, _GLYPHS[mark.marker], size=int(mark.size) + 5, colour=mark.colour, align="center"
        )
        scene.tips.append(Tip(Area(across - 7, up - 7, across + 7, up + 7), mark.title, mark.text))
    for word in words:
        across, up = at(word.x, word.y)
        scene.write(across - 10, up + 15, word.text, colour=word.colour, bold=True, align=word.align)
    for index, (series, mark) in enumerate(legend.items()):
        left, middle = plot.left + index % 2 * plot.width / 2, height + (index // 2 + 0.4) * _LEGEND_ROW
        scene.write(left, middle, _GLYPHS[mark.marker], colour=mark.colour)
        scene.write(left + 16, middle, series, room=plot.width / 2 - 20)
    return scene
