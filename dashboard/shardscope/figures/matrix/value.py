"""The value level: one code's bits, times its scale, beside what each way of splitting makes of it."""

from typing import NamedTuple

from shardscope.core.findings import Status
from shardscope.figures.matrix.heading import draw_heading, figure
from shardscope.figures.matrix.heat import Heat
from shardscope.figures.matrix.lanes import gpus
from shardscope.figures.scene import Area, Axes, Pen, Scene, Tip
from shardscope.figures.sight import Sight
from shardscope.kernels.live.tile import Tile
from shardscope.kernels.proof.strategies import compare
from shardscope.sharding.geometry import Split
from shardscope.sharding.scales import scale_source

_FIELDS = {
    "E4M3": {"sign": 1, "exponent": 4, "mantissa": 3},
    "E2M1": {"sign": 1, "exponent": 2, "mantissa": 1},
    "BF16": {"sign": 1, "exponent": 8, "mantissa": 7},
    "F16": {"sign": 1, "exponent": 5, "mantissa": 10},
    "F32": {"sign": 1, "exponent": 8, "mantissa": 23},
    "INT8": {"signed integer": 8},
    "UINT4": {"integer": 4},
    "UINT8": {"integer": 8},
}
_COMPARED = ("naive", "refined", "recut", "ep")


class Decoding(NamedTuple):
    title: str
    note: str
    weight: float
    sum: str = ""
    right: bool | None = None


def decodings(sight: Sight, tile: Tile) -> list[Decoding]:
    """Return the weight before rounding, as it is stored, and as a GPU decodes it under each strategy."""
    (part, row, column), found = sight.cell, []
    here = tile.index(row, column)
    if tile.originals is not None:
        found.append(Decoding("Before rounding", "in 16 bits", float(tile.originals[here])))
    found.append(
        Decoding("As stored", sight.weight.format.label if sight.block else "", float(tile.weights[here]))
    )
    for title, note, split in _splits(sight):
        by_rows = split.axis == "rows"
        position = row if by_rows else column
        source, side = scale_source(split, part, position), sight.patch[not by_rows]
        there = tile.index(source, column) if by_rows else tile.index(row, source)
        number, scale = float(tile.numbers[here] - tile.zeros[there]), float(tile.scales[there])
        first = sight.rank_of(split, sight.cell)
        holder = f"on {gpus(range(first, first + 1))}{note and f' · {note}'}"
        product = f"{figure(number)} × {figure(scale)}" if sight.block else ""
        found.append(Decoding(title, holder, number * scale, product, source // side == position // side))
    return found


def _splits(sight: Sight) -> list[tuple[str, str, Split]]:
    plan, split = sight.plan, sight.placed.split
    if split is None:
        return []
    if sight.block and (sight.naive or not split.cut_blocks(sight.cell.part)):
        compared = compare(plan, sight.weight.name)
        credit = f"{plan.release.label} does this"
        splits = [
            (strategy.title, credit * strategy.planned, strategy.layer[compared.selected])
            for strategy in compared.strategies
            if strategy.name in _COMPARED
        ]
        if splits[0][2].weight.format == sight.weight.format and splits[0][2].cut_blocks(sight.cell.part):
            return splits
    if sight.naive:
        return [("Split naively", "", sight.naive)]
    # The engine gives each GPU the scales that it needs, wherever its shard starts.
    return [(f"Split at {plan.layout.label}", "", split.refined_to((1, 1)))]


def draw_value(scene: Scene, area: Area, sight: Sight, heat: Heat | None) -> None:
    part, row, column = sight.cell
    name = f"Row {row}, column {column} of {sight.weight.parts[part].name}"
    if heat is None:
        draw_heading(scene, area, name, f"One value of {sight.weight.name}.")
        return
    found = decodings(sight, heat.tile)
    stored = next(each for each in found if each.title == "As stored").weight
    wrong = next((each for each in found if each.right is False), None)
    headline = f"{name} is {figure(stored)}" + (
        f", and a naive split makes it {figure(wrong.weight)}" if wrong else ""
    )
    detail = "A code says how large a weight is within its block. The block's scale gives it its real size."
    if wrong:
        detail += (
            " With another block's scale, the same code is another weight, and nothing reports an error."
        )
    top = draw_heading(
        scene, area, headline, detail if sight.block else "It is stored as it is, with no scale."
    )
    body = area._replace(top=top + 12, bottom=area.bottom - 20)
    tall = min(170, max(104, body.height * 0.3))
    _draw_equation(scene, body._replace(bottom=body.top + tall), sight, heat.tile)
    _draw_decodings(scene, body._replace(top=body.top + tall + 12), found, stored)
    scene.note(area.right, area.bottom - 9, heat.tile.origin, room=area.width, align="right")


def _draw_equation(scene: Scene, area: Area, sight: Sight, tile: Tile) -> None:
    colours, (_, row, column) = scene.colours, sight.cell
    here = tile.index(row, column)
    number, zero, y = float(tile.numbers[here]), float(tile.zeros[here]), area.centre[1]
    scene.box(area, colours.wash(colours.neutral, 0.45))
    terms = [("=", figure(float(tile.weights[here])), "weight")]
    if sight.block:
        code = (
            (f"({figure(number)} − {figure(zero)})", "code − zero point")
            if zero
            else (figure(number), "code")
        )
        terms[:0] = [("→", *code), ("×", figure(float(tile.scales[here])), sight.scale_name(sight.cell))]
    bits, *places = area.inset(14, 0, 6).columns([1.7 if sight.block else 3, *[1] * len(terms)])
    size = 26 if places[0].width > 165 else 20 if places[0].width > 125 else 13
    for (sign, value, caption), place in zip(terms, places, strict=True):
        x, room = place.centre[0] + 10, place.width - 20
        scene.write(place.left + 12, y, sign, size=size - 2, colour=colours.muted, align="center")
        scene.write(x, y, value, room=room, size=size, bold=True, align="center")
        scene.write(x, y + 32, caption, room=room, colour=colours.muted, align="center")

    fields = _FIELDS[tile.code_type]
    count = sum(fields.values())
    digits, step = iter(f"{int(tile.codes[here]):0{count}b}"), min(44, bits.width / count)
    x = bits.centre[0] - step * count / 2
    scene.write(
        bits.centre[0], y - 33, f"{count} bits, {tile.code_type}", colour=colours.muted, align="center"
    )
    for index, (field, width) in enumerate(fields.items()):
        wordings = [field, f"{field[:4]}.", field[0]]
        scene.note(x + step * width / 2, y + 32, wordings, room=step * width, align="center")
        for _ in range(width):
            box = Area(x + 1, y - 19, x + step - 1, y + 19)
            scene.box(box, colours.tint(index + 3 * (index == 0)), role="bit")
            scene.write(*box.centre, next(digits), size=18 if step > 18 else 10, bold=True, align="center")
            x += step


def _draw_decodings(scene: Scene, area: Area, found: list[Decoding], stored: float) -> None:
    colours = scene.colours
    area = area._replace(bottom=min(area.bottom - 20, area.top + 64 * len(found)))
    names, sums, plot = area.columns([1.15, 1.15, 1.5], gap=10)
    ends = [0, *(each.weight for each in found if abs(each.weight) < float("inf"))]
    axes = Axes(plot.inset(left=24, right=30), Area(min(ends), 0, max(ends) if any(ends) else 1, 1))
    for each, line in zip(found, area.rows([1] * len(found)), strict=True):
        status = {True: Status.ALIGNED, False: Status.REFUSED}.get(each.right)  # type: ignore[arg-type]
        colour, y = colours.status[status] if status else colours.ink, line.centre[1]
        noted = bool(each.note) and line.height >= 30
        title = {True: "✓ ", False: "✕ ", None: ""}[each.right] + each.title
        scene.write(names.left, y - 7 * noted, title, room=names.width, size=14, colour=colour, bold=True)
        if noted:
            scene.note(names.left, y + 9, each.note, room=names.width)
        wordings = [*[f"{each.sum} = {figure(each.weight)}"] * bool(each.sum), figure(each.weight)]
        ink = colour if each.right is False else None
        scene.write(
            sums.right, y, wordings, room=sums.width, size=14, colour=ink, bold=bool(ink), align="right"
        )
        if each.weight in ends:
            left, right = sorted((axes.x(0), axes.x(each.weight)))
            bar = Area(left, y - line.height / 4, right, y + line.height / 4)
            scene.box(bar, colour if status else colours.muted, role=f"outcome {each.right}")
        scene.line(line.left, line.bottom, line.right, line.bottom, Pen(colours.line))
        scene.tips.append(Tip(line, each.title, f"{figure(each.weight, 7)} {each.note}"))
    if stored in ends:
        scene.line(axes.x(stored), area.top, axes.x(stored), area.bottom + 4, Pen(colours.ink, dashed=True))
    scene.line(axes.x(0), area.top, axes.x(0), area.bottom + 4, Pen(colours.muted))
    for value in [0, *[stored] * (stored in ends and abs(axes.x(stored) - axes.x(0)) > 40)]:
        scene.note(axes.x(value), area.bottom + 13, figure(value), align="center")
