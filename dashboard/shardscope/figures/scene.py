"""A picture as plain lists of boxes, lines, words and tooltips, in pixels from the top left corner."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from shardscope.core.findings import Status
from shardscope.core.numbers import round_up
from shardscope.figures.theme import Palette

HATCH_STEP = 6
NOTE_SIZE = 11


class Area(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def centre(self) -> tuple[float, float]:
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    def inset(self, left: float = 0, top: float = 0, right: float = 0, bottom: float = 0) -> "Area":
        return Area(self.left + left, self.top + top, self.right - right, self.bottom - bottom)

    def band(self, start: float, stop: float, of_rows: bool) -> "Area":
        """Return the part between two shares of the height, or of the width."""
        if of_rows:
            return self._replace(top=self.top + start * self.height, bottom=self.top + stop * self.height)
        return self._replace(left=self.left + start * self.width, right=self.left + stop * self.width)

    def section(self, whole: range, start: int, stop: int, of_rows: bool) -> "Area":
        """Return the part that shows start..stop, where all of the area shows `whole`."""
        return self.band((start - whole.start) / len(whole), (stop - whole.start) / len(whole), of_rows)

    def holds(self, x: float, y: float) -> bool:
        return self.left <= x <= self.right and self.top <= y <= self.bottom

    def rows(self, sizes: Sequence[float], gap: float = 0, least: float = 0) -> list["Area"]:
        """Slice it from top to bottom in proportion to `sizes`, with none thinner than `least` if there is room."""
        edges = _share(self.top, self.height, sizes, gap, least)
        return [Area(self.left, start, self.right, stop) for start, stop in edges]

    def columns(self, sizes: Sequence[float], gap: float = 0) -> list["Area"]:
        edges = _share(self.left, self.width, sizes, gap, 0)
        return [Area(start, self.top, stop, self.bottom) for start, stop in edges]


def _share(
    start: float, length: float, sizes: Sequence[float], gap: float, least: float
) -> list[tuple[float, float]]:
    room = length - gap * (len(sizes) - 1)
    least, total = min(least, room / len(sizes)), sum(sizes)
    thin = [room * size / total < least for size in sizes]
    rest = sum(size for size, is_thin in zip(sizes, thin, strict=True) if not is_thin)
    edges = []
    for size, is_thin in zip(sizes, thin, strict=True):
        stop = start + (least if is_thin else (room - least * sum(thin)) * size / rest)
        edges.append((start, stop))
        start = stop + gap
    return edges


class Box(NamedTuple):
    area: Area
    fill: str
    outline: str | None
    role: str
    """The box stands for this, such as 'cut' or 'padding'."""


class Words(NamedTuple):
    x: float
    y: float
    text: str
    size: int
    colour: str
    bold: bool
    align: str


class Tip(NamedTuple):
    area: Area
    title: str
    text: str
    grid: tuple[int, ...] = ()
    """Under `area` lie (first row, last row + 1, first column, last column + 1, block rows, block columns)."""
    target: object = None
    """A click here chooses this."""

    def cell_at(self, x: float, y: float) -> tuple[int, int]:
        """Return the row and column of `grid` under a point."""
        top, bottom, left, right = self.grid[:4]
        row = top + int((y - self.area.top) / self.area.height * (bottom - top))
        column = left + int((x - self.area.left) / self.area.width * (right - left))
        return min(row, bottom - 1), min(column, right - 1)


class Image(NamedTuple):
    area: Area
    pixels: np.ndarray
    """They are uint8 [down, across, 3], stretched over `area`."""


class Axes(NamedTuple):
    """Axes give the data's own coordinates: `area` of the picture shows `data`."""

    area: Area
    data: Area
    names: tuple[str, str] = ("x", "y")

    def x(self, value: float) -> float:
        return self.area.left + (value - self.data.left) / self.data.width * self.area.width

    def y(self, value: float) -> float:
        return self.area.top + (value - self.data.top) / self.data.height * self.area.height

    def over(self, data: Area) -> Area:
        return Area(self.x(data.left), self.y(data.top), self.x(data.right), self.y(data.bottom))

    @property
    def inverse(self) -> "Axes":
        return Axes(self.data, self.area)


class Pen(NamedTuple):
    colour: str
    width: float = 1
    alpha: float = 1
    dashed: bool = False


@dataclass
class Scene:
    """Boxes lie under images, those under lines, and lines under words. Where tips overlap, the last one counts."""

    width: int
    height: int
    colours: Palette
    boxes: list[Box] = field(default_factory=list)
    lines: dict[Pen, list[Area]] = field(default_factory=lambda: defaultdict(list))
    words: list[Words] = field(default_factory=list)
    tips: list[Tip] = field(default_factory=list)
    images: list[Image] = field(default_factory=list)
    axes: Axes | None = None

    @property
    def area(self) -> Area:
        return Area(0, 0, self.width, self.height)

    def box(
        self, area: Area, fill: str, outline: str | None = None, hatched: bool = False, role: str = ""
    ) -> None:
        self.boxes.append(Box(area, fill, outline, role))
        if hatched:
            self.hatch(area)

    def padding(self, area: Area, role: str) -> None:
        """Draw the ground of an area of zeros, to be hatched."""
        self.box(area, self.colours.wash(self.colours.status[Status.PADDED], 0.16), role=role)

    def hatch(self, area: Area) -> None:
        """Hatching is drawn as lines, which every renderer has."""
        pen = Pen(self.colours.status[Status.PADDED])
        left, top, right, bottom = map(round, area)
        for x_plus_y in range(round_up(left + top + 1, HATCH_STEP), right + bottom, HATCH_STEP):
            x0, x1 = max(left, x_plus_y - bottom), min(right, x_plus_y - top)
            self.line(x0, x_plus_y - x0, x1, x_plus_y - x1, pen)

    def line(self, x0: float, y0: float, x1: float, y1: float, pen: Pen) -> None:
        self.lines[pen].append(Area(x0, y0, x1, y1))

    def frame(self, area: Area, pen: Pen) -> None:
        left, top, right, bottom = area
        self.line(left, top, right, top, pen)
        self.line(right, top, right, bottom, pen)
        self.line(left, bottom, right, bottom, pen)
        self.line(left, top, left, bottom, pen)

    def write(
        self,
        x: float,
        y: float,
        text: str | Sequence[str],
        *,
        room: float | None = None,
        size: int = 12,
        colour: str | None = None,
        bold: bool = False,
        align: str = "left",
    ) -> float:
        """Write one line centred on `y`, and return its width.

        A string is shortened to fit `room`. Of several wordings, the first that fits is used, or none.
        """
        if isinstance(text, str):
            chosen = text if room is None else shortened(text, room, size, bold)
        else:
            chosen = next((t for t in text if room is None or text_width(t, size, bold) <= room), "")
        if chosen:
            self.words.append(Words(x, y, chosen, size, colour or self.colours.ink, bold, align))
        return text_width(chosen, size, bold)

    def note(
        self, x: float, y: float, text: str | Sequence[str], *, room: float | None = None, align: str = "left"
    ) -> float:
        """Write a small, muted line, as `write` does."""
        return self.write(x, y, text, room=room, size=NOTE_SIZE, colour=self.colours.muted, align=align)

    def paragraph(
        self, area: Area, text: str, *, size: int = 12, colour: str | None = None, bold: bool = False
    ) -> float:
        """Write as many wrapped lines as `area` has room for, and return where they end."""
        step = size + 4
        most = max(1, int(area.height // step))
        lines = [""]
        for word in text.split():
            longer = f"{lines[-1]} {word}".lstrip()
            if lines[-1] and len(lines) < most and text_width(longer, size, bold) > area.width:
                lines.append(word)
            else:
                lines[-1] = longer
        for index, line in enumerate(lines):
            y = area.top + (index + 0.5) * step
            self.write(area.left, y, line, room=area.width, size=size, colour=colour, bold=bold)
        return area.top + len(lines) * step

    def tip_at(self, x: float, y: float) -> Tip | None:
        return next((tip for tip in reversed(self.tips) if tip.area.holds(x, y)), None)


# Widths in ems, rounded up from Arial's, which is a little wider than Roboto.
_EMS = {
    **dict.fromkeys("ijl'’|", 0.25),
    **dict.fromkeys(" .,:;!ftI/[]·", 0.3),
    **dict.fromkeys("r()-", 0.35),
    **dict.fromkeys("cksvxyz", 0.51),
    **dict.fromkeys("abdeghnopqu0123456789_–?", 0.565),
    **dict.fromkeys("+=×÷FLTZ", 0.61),
    **dict.fromkeys("ABCDEHKNPRSUVXYw", 0.72),
    **dict.fromkeys("GOQMm", 0.83),
}


@lru_cache(maxsize=4096)
def text_width(text: str, size: int, bold: bool = False) -> float:
    return sum(_EMS.get(letter, 1) for letter in text) * size * (1.05 if bold else 1)


def shortened(text: str, room: float, size: int, bold: bool = False) -> str:
    kept = " ".join(text[: int(max(room, 0) / size * 4) + 2].splitlines())
    if text_width(kept, size, bold) <= room:
        return kept
    room -= text_width("…", size, bold)
    for end, letter in enumerate(kept):
        room -= text_width(letter, size, bold)
        if room < 0:
            return kept[:end].rstrip() + "…" if end else ""
    return kept
