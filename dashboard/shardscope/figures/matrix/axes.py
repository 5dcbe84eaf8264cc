"""The ticks, labels and legends around a matrix."""

from collections.abc import Iterable, Sequence

from shardscope.core.numbers import round_up
from shardscope.figures.scene import NOTE_SIZE, Area, Pen, Scene, text_width

ROW_LABEL = 15
"""At least this many pixels lie between two labels, one under the other."""


def draw_ticks(
    scene: Scene, area: Area, shown: range, step: int, *, of_rows: bool, last: bool = True
) -> None:
    """Label multiples of `step`, or of as many times it as there is room for. `last` labels the far edge too."""
    pixels = (area.height if of_rows else area.width) / len(shown)
    room = ROW_LABEL + 3 if of_rows else text_width(str(shown.stop), NOTE_SIZE) + 14
    while step * pixels < room:
        step *= 2
    clear = room if of_rows else 1.5 * room - 12  # The last label ends at its tick.
    ticks = [
        at
        for at in range(round_up(shown.start, step), shown.stop, step)
        if (shown.stop - at) * pixels >= clear
    ]
    pen = Pen(scene.colours.muted)
    for at in [*ticks, *[shown.stop] * last]:
        if of_rows:
            y = area.top + (at - shown.start) * pixels
            scene.line(area.left - 4, y, area.left, y, pen)
            scene.note(area.left - 7, y, str(at), align="right")
        else:
            x = area.left + (at - shown.start) * pixels
            scene.line(x, area.bottom, x, area.bottom + 4, pen)
            align = "right" if at == shown.stop else "center"
            scene.note(x, area.bottom + 12, str(at), align=align)


def tick_room(total: int) -> float:
    return text_width(str(total), NOTE_SIZE) + 10


def spread(positions: Sequence[float], last: float) -> list[float]:
    """Move rising positions apart until their labels do not touch, and none beyond `last`."""
    moved = list(positions)
    for index in range(1, len(moved)):
        moved[index] = max(moved[index], moved[index - 1] + ROW_LABEL)
    for index in reversed(range(len(moved))):
        moved[index] = last = min(moved[index], last)
        last -= ROW_LABEL
    return moved


def draw_legend(scene: Scene, line: Area, entries: Iterable[tuple[str, str]]) -> float:
    """Each entry is a fill, or 'edge', 'padding' or '', and its words. Return where those that fit end."""
    x, y, colours = line.left, line.centre[1], scene.colours
    for swatch, text in entries:
        mark = Area(x, y - 5, x + 14 * bool(swatch), y + 5)
        start = mark.right + 5 * bool(swatch)
        if start + text_width(text, NOTE_SIZE) > line.right:
            continue
        if swatch == "edge":
            scene.line(mark.left, y, mark.right, y, Pen(colours.ink, 2))
        elif swatch == "padding":
            scene.padding(mark, "")
            scene.hatch(mark)
        elif swatch:
            scene.box(mark, swatch)
        x = start + scene.note(start, y, text) + 16
    return x
