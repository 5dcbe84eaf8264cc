"""Where each NVFP4 activation scale lands in the 128x4 and 8x4 layouts, as SVG.

A slider redraws it many times a second, and SVG is far cheaper to replace than a plot.
"""

from shardscope.core.html import Html
from shardscope.core.numbers import ceil_div
from shardscope.figures.markup import element
from shardscope.figures.teaching.shapes import HATCH, box, svg, text, with_tip
from shardscope.figures.theme import Palette, palette
from shardscope.kernels.quantize.scale_layouts import TILE_COLUMNS, TILE_ROWS, byte_offset, stored_shape

MOST_ROWS = 64
GROUP = 16

_BYTE, _LINE, _BYTES_A_LINE = 14, 12.5, 16
_LINES = 32
_TOP, _WIDTH = 62, 1100
_HEIGHT = _TOP + _LINES * _LINE + 12
_STRIP = _BYTE * _BYTES_A_LINE
_PANELS = {"8x4": (226, 312), "128x4": (552, 546)}
"""These are the left edge and the width of each layout's frame."""


def layouts_svg(rows: int, width: int, padded_width: int, chosen: str, *, dark: bool) -> Html:
    """Draw `rows` tokens of `width` values, padded to `padded_width`. MOST_ROWS rows of 128 values fit."""
    colours = palette(dark)
    real, columns = ceil_div(width, GROUP), ceil_div(padded_width, GROUP)
    follow = "".join(f"svg:has(.r{row}:hover) .r{row} rect," for row in range(rows)).rstrip(",")
    css = f"{follow} {{ stroke: {colours.ink}; stroke-width: 1.5 }} text {{ pointer-events: none }}"
    shapes = [element("style", css), *_reading_order(rows, real, columns, colours)]
    for layout in _PANELS:
        shapes += _memory(layout, rows, real, columns, layout == chosen, colours)
    return svg(_WIDTH, _HEIGHT, f"Where the scales of {rows} rows land; vLLM picks {chosen}", shapes, colours)


def _reading_order(rows: int, real: int, columns: int, colours: Palette) -> list[Html]:
    left, tall = 62, _LINES * _LINE / MOST_ROWS
    shapes = _heading(
        8, "The scales", f"{rows} rows × {columns}, one for {GROUP} values", colours.ink, colours
    )
    for row in range(rows):
        top = _TOP + row * tall
        places = ", ".join(f"{byte_offset(row, 0, columns, layout)} in {layout}" for layout in _PANELS)
        run = _run(left, top, tall, row, real, columns, colours)
        shapes.append(with_tip(f"Row {row} starts at byte {places}", *run, class_=f"r{row}"))
        if row % TILE_ROWS["8x4"] == 0:
            shapes.append(
                text(left - 6, top + 3, f"row {row}", fill=colours.muted, font_size=11, text_anchor="end")
            )
    return shapes


def _memory(layout: str, rows: int, real: int, columns: int, chosen: bool, colours: Palette) -> list[Html]:
    """Draw the bytes in order, sixteen to a line and 512 to a strip."""
    left, width = _PANELS[layout]
    tall, wide = stored_shape(rows, columns, layout)
    size, tile = tall * wide, TILE_ROWS[layout] * TILE_COLUMNS
    accent = colours.accent if chosen else colours.line
    title = f"{layout} in memory" + (": vLLM picks this" if chosen else "")
    detail = f"{size} bytes in tiles of {tile}; {1 - rows * columns / size:.0%} are filler"
    shapes = [
        box(left, 2, width, _HEIGHT - 4, rx=8, stroke=accent, stroke_width=2 if chosen else 1),
        *_heading(left + 14, title, detail, colours.accent if chosen else colours.ink, colours),
    ]

    def corner(offset: int) -> tuple[float, float]:
        line, byte = divmod(offset, _BYTES_A_LINE)
        return left + 44 + line // _LINES * (_STRIP + 40) + byte * _BYTE, _TOP + line % _LINES * _LINE

    tiles = [(*corner(offset), _STRIP, tile // _BYTES_A_LINE * _LINE) for offset in range(0, size, tile)]
    shapes += [box(*area, HATCH, opacity=0.5) for area in tiles]
    for row in range(rows):
        for first in range(0, columns, TILE_COLUMNS):
            offset, count = byte_offset(row, first, columns, layout), min(TILE_COLUMNS, columns - first)
            x, y = corner(offset)
            tip = f"Row {row}, scales {first}–{first + count - 1}: bytes {offset}–{offset + count - 1}"
            run = _run(x, y, _LINE, row, min(count, real - first), count, colours)
            label = text(x + 4, y + _LINE / 2, str(row), font_size=10, text_anchor="start")
            shapes.append(with_tip(tip, *run, label, class_=f"r{row}"))
    shapes += [box(*area, stroke=colours.muted) for area in tiles]
    for offset in range(0, size, min(tile, 128)):
        x, y = corner(offset)
        shapes.append(
            text(x - 5, y + _LINE / 2, str(offset), fill=colours.muted, font_size=10, text_anchor="end")
        )
    return shapes


def _run(x: float, y: float, tall: float, row: int, real: int, count: int, colours: Palette) -> list[Html]:
    """Draw neighbouring scales of one row: `real` of them for values, and the rest for padded columns."""
    tint = colours.tint(row // TILE_ROWS["8x4"])
    pieces = ((0, real, tint), (real, count, colours.wash(tint, 0.35)))
    edge = {"stroke": colours.surface, "stroke_width": 0.7}
    return [
        box(x + start * _BYTE, y, (stop - start) * _BYTE, tall, fill, **edge)
        for start, stop, fill in pieces
        if stop > start
    ]


def _heading(x: float, title: str, detail: str, colour: str, colours: Palette) -> list[Html]:
    return [
        text(x, 20, title, fill=colour, font_size=14, font_weight=700, text_anchor="start"),
        text(x, 40, detail, fill=colours.muted, text_anchor="start"),
    ]
