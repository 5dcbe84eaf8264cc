"""The toy matrix three times: as trained, as stored, and as the ranks decode it.

A slider redraws it many times a second, so it is SVG and not a plot.
"""

import numpy as np

from shardscope.core.findings import Status
from shardscope.core.html import Html
from shardscope.figures.teaching.shapes import HATCH, box, line, svg, text, with_tip
from shardscope.figures.teaching.toy import (
    CODES,
    COLUMNS,
    DECODED,
    LARGEST_CODE,
    ROWS,
    SCALES,
    SIDE,
    WEIGHTS,
    Toy,
    ToyRank,
)
from shardscope.figures.theme import Palette, palette

_CELL, _ROW, _SCALE, _GAP = 32, 28, 40, 7
_WIDE, _TALL = COLUMNS * _CELL, ROWS * _ROW
_TOP = 58
_TRAINED, _STORED, _HELD = 24, 318, 744
_SCALES_AT = _WIDE + 8
_WIDTH, _HEIGHT = _HELD + _SCALES_AT + 2 * _SCALE + 2, _TOP + _TALL + 4


def toy_svg(toy: Toy | None, *, dark: bool) -> Html:
    """Without a `toy`, no split exists."""
    colours = palette(dark)
    shapes = [*_trained(colours), *_stored(toy, colours), *_held(toy, colours)]
    return svg(_WIDTH, _HEIGHT, "A toy matrix: as trained, as stored and on each GPU", shapes, colours)


def number(value: float | np.ndarray, decimals: int = 1) -> str:
    return f"{value:z.{decimals}f}".replace("-", "−")


def _trained(colours: Palette) -> list[Html]:
    shapes = _heading(
        _TRAINED, "1  As trained", f"{ROWS} × {COLUMNS} weights, in blocks of {SIDE} × {SIDE}", colours
    )
    for row in range(ROWS):
        shapes.append(text(_TRAINED - 7, _TOP + (row + 0.5) * _ROW, str(row), **_small(colours, "end")))
    peaks = SCALES * LARGEST_CODE
    for (row, column), value in np.ndenumerate(WEIGHTS):
        is_peak = np.isclose(abs(value), peaks[row // SIDE, column // SIDE])
        tip = f"Row {row}: {number(value)}" + (", the largest of its block" if is_peak else "")
        fill = colours.wash(colours.accent, 0.2) if is_peak else colours.wash(colours.neutral, 0.6)
        cell = _cell(_TRAINED, _TOP + row * _ROW, column, _ROW, fill, colours)
        label = text(
            *_middle(_TRAINED, _TOP + row * _ROW, column, _ROW),
            number(value),
            font_weight=700 if is_peak else 400,
        )
        shapes.append(with_tip(tip, cell, label))
    return shapes + _outlines(_TRAINED, _TOP, ROWS, SIDE, _ROW, colours)


def _stored(toy: Toy | None, colours: Palette) -> list[Html]:
    detail = f"scale = largest ÷ {LARGEST_CODE};  code = round(weight ÷ scale)"
    shapes = _heading(_STORED, "2  As stored", detail, colours) + _column_titles(_STORED, "codes", colours)
    spans = [rank.span for rank in toy.ranks] if toy else []
    owners = {row: rank for rank, span in enumerate(spans) for row in range(span.start, span.stop)}
    for (row, column), code in np.ndenumerate(CODES):
        top, scale = _TOP + row * _ROW, SCALES[row // SIDE, column // SIDE]
        fill = colours.tint(owners[row]) if owners else colours.neutral
        tip = f"Row {row}: {number(WEIGHTS[row, column])} ÷ {number(scale)} rounds to {number(code, 0)}"
        label = text(*_middle(_STORED, top, column, _ROW), number(code, 0))
        shapes.append(with_tip(tip, _cell(_STORED, top, column, _ROW, fill, colours), label))
    shapes += _outlines(_STORED, _TOP, ROWS, SIDE, _ROW, colours)
    shapes += _scales(_STORED, _TOP, SCALES, ROWS, SIDE, _ROW, colours)
    red = colours.status[Status.REFUSED]
    for block in toy.split.cut_blocks() if toy else ():
        top, size = _TOP + block * SIDE * _ROW, (_SCALES_AT + 2 * _SCALE, SIDE * _ROW)
        shapes.append(box(_STORED, top, *size, stroke=red, stroke_width=2.5, data_cut=block))
        shapes.append(text(_STORED - 7, top + 11, "cut", fill=red, font_weight=700, text_anchor="end"))
    for span in spans[1:]:
        if span.size:
            edge = _TOP + span.start * _ROW
            shapes.append(line(_STORED - 10, edge, _WIDE + 16, 0, colours.ink, stroke_width=3))
    return shapes


def _held(toy: Toy | None, colours: Palette) -> list[Html]:
    shapes = _heading(_HELD, "3  As each GPU decodes it", "weight ≈ code × scale", colours)
    if toy is None:
        frame = box(
            _HELD, _TOP, _SCALES_AT + 2 * _SCALE, _TALL, stroke=colours.muted, stroke_dasharray=4, rx=6
        )
        middle = _HELD + _SCALES_AT / 2 + _SCALE, _TOP + _TALL / 2
        return [*shapes, frame, text(*middle, "No equal shards exist", fill=colours.muted, font_size=14)]
    shapes += _column_titles(_HELD, "decoded weights", colours)
    # A rank's padding takes one line, however many rows it has.
    lines = [rank.span.size + bool(rank.span.padding) for rank in toy.ranks]
    tall, top = (_TALL - _GAP * (len(lines) - 1)) / sum(lines), float(_TOP)
    for index, (rank, count) in enumerate(zip(toy.ranks, lines, strict=True)):
        shapes.append(
            text(_HELD - 8, top + count * tall / 2, f"GPU {index}", font_weight=700, text_anchor="end")
        )
        shapes += _rank(toy, rank, top, tall, colours.tint(index), colours)
        top += count * tall + _GAP
    return shapes


def _rank(toy: Toy, rank: ToyRank, top: float, tall: float, tint: str, colours: Palette) -> list[Html]:
    shapes, span, wrong = [], rank.span, toy.wrong
    for (own_row, column), value in np.ndenumerate(rank.values):
        row, y = span.start + own_row, top + own_row * tall
        scale = rank.scales[own_row // toy.block_rows, column // SIDE]
        tip = f"Row {row}: {number(CODES[row, column], 0)} × {number(scale)} = {number(value)}"
        middle = _middle(_HELD, y, column, tall)
        if wrong[row, column]:
            cell = _cell(_HELD, y, column, tall, colours.status[Status.REFUSED], colours)
            label = text(*middle, number(value), fill=colours.surface, font_weight=700)
            shapes.append(
                with_tip(f"{tip}, but should be {number(DECODED[row, column])}", cell, label, data_wrong=row)
            )
        else:
            shapes.append(
                with_tip(tip, _cell(_HELD, y, column, tall, tint, colours), text(*middle, number(value)))
            )
    shapes += _outlines(_HELD, top, span.size, toy.block_rows, tall, colours)
    shapes += _scales(_HELD, top, rank.scales, span.size, toy.block_rows, tall, colours)
    if span.padding:
        y, middle = top + span.size * tall, _HELD + _WIDE / 2
        shapes.append(box(_HELD, y, _WIDE, tall, HATCH, stroke=colours.muted))
        shapes.append(box(middle - 50, y + 2, 100, tall - 4, colours.surface, rx=3))
        shapes.append(text(middle, y + tall / 2, f"{span.padding} rows of zeros"))
    return shapes


def _blocks(top: float, rows: int, block_rows: int, tall: float) -> list[tuple[float, float]]:
    """Return the top and the height of each line of blocks; the last may be short."""
    return [(top + row * tall, min(block_rows, rows - row) * tall) for row in range(0, rows, block_rows)]


def _outlines(
    left: float, top: float, rows: int, block_rows: int, tall: float, colours: Palette
) -> list[Html]:
    return [
        box(left + column * _CELL, y, SIDE * _CELL, height, stroke=colours.muted)
        for y, height in _blocks(top, rows, block_rows, tall)
        for column in range(0, COLUMNS, SIDE)
    ]


def _scales(
    left: float, top: float, scales: np.ndarray, rows: int, block_rows: int, tall: float, colours: Palette
) -> list[Html]:
    """Each scale stands beside the rows that it is applied to."""
    shapes = []
    for (y, height), pair in zip(_blocks(top, rows, block_rows, tall), scales, strict=True):
        for index, scale in enumerate(pair):
            x = left + _SCALES_AT + index * _SCALE
            shapes.append(box(x + 1, y + 1, _SCALE - 2, height - 2, colours.wash(colours.accent, 0.14), rx=4))
            label = f"×{number(scale)}"
            shapes.append(text(x + _SCALE / 2, y + height / 2, label, fill=colours.accent, font_weight=700))
    return shapes


def _cell(left: float, top: float, column: int, tall: float, fill: str, colours: Palette) -> Html:
    return box(left + column * _CELL, top, _CELL, tall, fill, stroke=colours.surface, stroke_width=0.7)


def _middle(left: float, top: float, column: int, tall: float) -> tuple[float, float]:
    return left + (column + 0.5) * _CELL, top + tall / 2


def _heading(left: float, title: str, detail: str, colours: Palette) -> list[Html]:
    return [
        text(left, 10, title, font_size=14, font_weight=700, text_anchor="start"),
        text(left, 28, detail, fill=colours.muted, text_anchor="start"),
    ]


def _column_titles(left: float, title: str, colours: Palette) -> list[Html]:
    return [
        text(left + _WIDE / 2, _TOP - 10, title, **_small(colours)),
        text(left + _SCALES_AT + _SCALE, _TOP - 10, "scales", **_small(colours)),
    ]


def _small(colours: Palette, anchor: str = "middle") -> dict[str, object]:
    return {"fill": colours.muted, "font_size": 11, "text_anchor": anchor}
