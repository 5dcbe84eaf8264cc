"""What each of four GPUs holds in column, row and expert parallelism, and what flows between them."""

from collections.abc import Callable

from shardscope.core.html import Html
from shardscope.figures.markup import element
from shardscope.figures.teaching.shapes import box, svg, text
from shardscope.figures.theme import Palette, palette

_RANKS = range(4)
_TOKENS, _INPUTS, _OUTPUTS = 3, 8, 12
_CELL, _LABELS, _LANE = 9, 150, 160
_WIDTH = _LABELS + _LANE * len(_RANKS)
_ROUTES = ((0, 5), (6, 3), (1, 4), (2, 5))
"""Each GPU sends its two tokens to these experts. A GPU holds two experts."""


def flows_svg(kind: str, *, dark: bool) -> Html:
    """`kind` is a key of FLOWS."""
    colours = palette(dark)
    label, draw = FLOWS[kind]
    shapes, height = draw(colours)
    lanes = [
        shape
        for rank in _RANKS
        for shape in (
            box(_centre(rank) - _LANE / 2 + 5, 1, _LANE - 10, height - 2, rx=8, stroke=colours.line),
            text(_centre(rank), 15, f"GPU {rank}", font_weight=700),
        )
    ]
    return svg(_WIDTH, height, label, [*lanes, *shapes], colours)


def _column_parallel(colours: Palette) -> tuple[list[Html], int]:
    share = _OUTPUTS // len(_RANKS)
    shapes = [
        *_label(45, "Input x", "all of it on every GPU", colours),
        *_label(132, "Weight W", "a quarter of the rows", colours),
        *_label(224, "Output y", "a quarter of the columns", colours),
    ]
    for rank in _RANKS:
        own, tint = range(rank * share, (rank + 1) * share), colours.tint(rank)
        shapes += _matrix(rank, 32, _TOKENS, _INPUTS, lambda row, column: colours.neutral, colours)
        shapes += _matrix(rank, 78, _OUTPUTS, _INPUTS, _part(tint, rows=own), colours)
        shapes += _matrix(rank, 210, _TOKENS, _OUTPUTS, _part(tint, columns=own), colours)
        shapes += [*_arrow(rank, 62, rank, 75, colours.muted), *_arrow(rank, 190, rank, 207, colours.muted)]
    return [
        *shapes,
        *_exchange(250, "Nothing is sent: each GPU keeps the outputs that it computed", colours),
    ], 284


def _row_parallel(colours: Palette) -> tuple[list[Html], int]:
    share = _INPUTS // len(_RANKS)
    shapes = [
        *_label(45, "Input x", "a quarter of the columns", colours),
        *_label(132, "Weight W", "the same columns", colours),
        *_label(224, "Partial sums", "of every output", colours),
        *_label(322, "Output y", "all of it on every GPU", colours),
    ]
    for rank in _RANKS:
        own, tint = range(rank * share, (rank + 1) * share), colours.tint(rank)
        shapes += _matrix(rank, 32, _TOKENS, _INPUTS, _part(tint, columns=own), colours)
        shapes += _matrix(rank, 78, _OUTPUTS, _INPUTS, _part(tint, columns=own), colours)
        shapes += _matrix(rank, 210, _TOKENS, _OUTPUTS, _part(tint), colours)
        shapes += _matrix(rank, 308, _TOKENS, _OUTPUTS, lambda row, column: colours.neutral, colours)
        shapes += [*_arrow(rank, 62, rank, 75, colours.muted), *_arrow(rank, 190, rank, 207, colours.muted)]
        shapes += [
            *_arrow(rank, 240, rank, 259, colours.accent),
            *_arrow(rank, 286, rank, 305, colours.accent),
        ]
    words = "All-reduce: the four partial sums are added, and every GPU gets the total"
    return [*shapes, *_exchange(261, words, colours, sends=True)], 346


def _expert_parallel(colours: Palette) -> tuple[list[Html], int]:
    shapes = [
        *_label(46, "Tokens", "each names its expert", colours),
        *_label(98, "Dispatch", "to the expert's GPU", colours),
        *_label(158, "Experts", "two whole ones on a GPU", colours),
        *_label(218, "Combine", "results go back", colours),
        *_label(270, "Outputs", "where the tokens began", colours),
    ]
    for rank in _RANKS:
        for slot, expert in enumerate(_ROUTES[rank]):
            here, there = rank + (slot - 0.5) * 0.42, expert // 2 + (expert % 2 - 0.5) * 0.42
            shapes += _arrow(here, 60, there, 134, colours.accent) + _arrow(
                there, 181, here, 255, colours.accent
            )
            for y in (46, 270):
                look = {"fill": colours.tint(expert // 2), "stroke": colours.muted}
                shapes += [
                    element("circle", cx=_centre(here), cy=y, r=12, **look),
                    text(_centre(here), y, str(expert)),
                ]
            shapes += [
                box(_centre(here) - 30, 137, 60, 42, colours.tint(rank), rx=4, stroke=colours.muted),
                text(_centre(here), 158, f"expert {2 * rank + slot}"),
            ]
    return shapes, 294


FLOWS: dict[str, tuple[str, Callable[[Palette], tuple[list[Html], int]]]] = {
    "column": ("Column parallelism on four GPUs: nothing is sent", _column_parallel),
    "row": ("Row parallelism on four GPUs: partial sums are added by an all-reduce", _row_parallel),
    "expert": ("Expert parallelism on four GPUs: tokens go to their experts and back", _expert_parallel),
}


def _centre(rank: float) -> float:
    return _LABELS + (rank + 0.5) * _LANE


def _label(y: float, title: str, detail: str, colours: Palette) -> list[Html]:
    return [
        text(0, y - 8, title, font_weight=700, text_anchor="start"),
        text(0, y + 8, detail, fill=colours.muted, text_anchor="start"),
    ]


def _part(tint: str, rows: range | None = None, columns: range | None = None) -> Callable[[int, int], str]:
    """Fill the cells that a GPU holds. The others are only outlined, to show where they would be."""
    return lambda row, column: tint if row in (rows or [row]) and column in (columns or [column]) else "none"


def _matrix(
    rank: int, top: float, rows: int, columns: int, fill: Callable[[int, int], str], colours: Palette
) -> list[Html]:
    left = _centre(rank) - columns * _CELL / 2
    cells = [(row, column, fill(row, column)) for row in range(rows) for column in range(columns)]
    held = [
        box(
            left + column * _CELL,
            top + row * _CELL,
            _CELL,
            _CELL,
            colour,
            stroke=colours.muted,
            stroke_width=0.5,
        )
        for row, column, colour in cells
        if colour != "none"
    ]
    return [
        box(left, top, columns * _CELL, rows * _CELL, stroke=colours.muted, stroke_dasharray="2 3"),
        *held,
    ]


def _arrow(from_rank: float, top: float, to_rank: float, bottom: float, colour: str) -> list[Html]:
    """It ends upright, so that its head needs no turning."""
    start, end, neck = _centre(from_rank), _centre(to_rank), bottom - 6
    middle = (top + neck) / 2
    curve = f"M{start:.1f} {top}C{start:.1f} {middle} {end:.1f} {middle} {end:.1f} {neck}"
    return [
        element("path", d=curve, fill="none", stroke=colour, stroke_width=1.5),
        element("path", d=f"M{end - 4:.1f} {neck}h8l-4 6z", fill=colour),
    ]


def _exchange(top: float, words: str, colours: Palette, *, sends: bool = False) -> list[Html]:
    fill, ink = (colours.accent, colours.surface) if sends else (colours.neutral, colours.ink)
    return [
        box(_LABELS + 16, top, _WIDTH - _LABELS - 32, 24, fill, rx=12),
        text((_LABELS + _WIDTH) / 2, top + 12, words, fill=ink, font_weight=700),
    ]
