"""A weight as the GPUs hold it after loading: one shard each, with its padding and its own grid."""

from math import ceil

from shardscope.core.findings import Need
from shardscope.figures.matrix.axes import draw_ticks, tick_room
from shardscope.figures.matrix.explanation import drawn_finding
from shardscope.figures.matrix.lanes import amount
from shardscope.figures.matrix.pieces import Painter, experts_of
from shardscope.figures.scene import Area, Pen, text_width
from shardscope.model.weights import Weight
from shardscope.sharding.geometry import Shard, Span, Split


def draw_shards(painter: Painter, area: Area, split: Split) -> None:
    if split.axis is None:
        _whole_matrices(painter, area.inset(top=6), split)
    elif split.axis == "rows":
        _row_shards(painter, area.inset(left=6, top=6, bottom=20), split)
    else:
        _column_shards(painter, area.inset(left=tick_room(split.shape[0]), top=34, bottom=6), split)


def _row_shards(painter: Painter, area: Area, split: Split) -> None:
    scene, shards = painter.scene, _some(split, int(area.height // 28))
    labels = [_rows_held(split.weight, shard) + _dealt(split, shard) for shard in shards]
    after = min(area.width / 3, max(text_width(text, 11, True) for text in ("…GPU 1000", *labels)) + 10)
    area = area.inset(right=after)
    boxes = area.rows([1] * len(shards), min(10, area.height / len(shards) / 5))
    for shard, label, box in zip(shards, labels, boxes, strict=True):
        _draw_shard(painter, box, split, shard)
        x, y = box.right + 8, box.centre[1]
        scene.write(x, y - 7, _names(shard, shards), size=11, bold=True)
        scene.note(x, y + 6, label, room=after - 8)
    draw_ticks(scene, area, range(split.shape[1]), painter.sight.patch[1], of_rows=False)


def _column_shards(painter: Painter, area: Area, split: Split) -> None:
    scene, shards = painter.scene, _some(split, int(area.width // 30))
    gap = min(12, area.width / len(shards) / 5)
    for shard, box in zip(shards, area.columns([1] * len(shards), gap), strict=True):
        _draw_shard(painter, box, split, shard)
        x, room, held = box.centre[0], box.width + gap - 2, amount(shard.columns)
        scene.write(x, box.top - 23, _names(shard, shards), room=room, size=11, bold=True, align="center")
        wordings = [f"{held} columns{_dealt(split, shard)}", f"{held} columns", held]
        scene.note(x, box.top - 10, wordings, room=room, align="center")
    draw_ticks(scene, area, range(split.shape[0]), painter.sight.patch[0], of_rows=True)


def _whole_matrices(painter: Painter, area: Area, split: Split) -> None:
    scene, shards = painter.scene, _some(split, 8)
    across = len(shards) if len(shards) < 4 else ceil(len(shards) / 2)
    lines = area.rows([1] * ceil(len(shards) / across), gap=6)
    cells = [cell for line in lines for cell in line.columns([1] * across, gap=14)]
    for shard, cell in zip(shards, cells, strict=False):
        box = cell.inset(bottom=30)
        if len(shard.experts) > 1:
            for depth in (0, 4):
                card = box.inset(left=8 - depth, top=depth, right=depth, bottom=8 - depth)
                scene.box(card, scene.colours.tint(shard.rank), scene.colours.muted)
            box = box.inset(top=8, right=8)
        _draw_shard(painter, box, split, shard)
        x, room = cell.centre[0], cell.width + 6
        scene.write(x, box.bottom + 10, _names(shard, shards), room=room, size=11, bold=True, align="center")
        wordings = [experts_of(shard)] if split.weight.experts else ["{} × {}".format(*shard.shape)]
        scene.note(x, box.bottom + 23, wordings, room=room, align="center")


def _draw_shard(painter: Painter, area: Area, split: Split, shard: Shard) -> None:
    scene, placed = painter.scene, painter.sight.placed
    fault = None if placed.status.loads or painter.sight.naive else drawn_finding(placed)
    if fault and fault.needs is Need.GATE:
        missing, area = area.band(0, 0.5, True), area.band(0.5, 1, True)
        scene.box(missing, scene.colours.wash(painter.alarm, 0.12), role="missing gate")
        scene.frame(missing, Pen(painter.alarm, dashed=True))
        wordings = ["the gate that the padding expects is not there", "no gate"] * (missing.height >= 13)
        scene.write(
            *missing.centre, wordings, room=missing.width, size=11, colour=painter.alarm, align="center"
        )
    strips = area.rows([span.allocated for span in shard.rows], least=3)
    for part, (rows, strip) in enumerate(zip(shard.rows, strips, strict=True)):
        painter.held(strip, split, part, range(shard.rank, shard.rank + 1), rows, shard.columns, loaded=True)
        if part:
            scene.line(strip.left, strip.top, strip.right, strip.top, Pen(scene.colours.muted))
    if fault and fault.needs is Need.MULTIPLE and fault.size and fault.multiple:
        by_rows = fault.unit == "rows"
        if fault.unit in ("rows", "columns") and fault.size == shard.shape[not by_rows]:
            whole = fault.size - fault.size % fault.multiple
            scene.box(
                area.section(range(fault.size), whole, fault.size, by_rows), painter.alarm, role="left over"
            )
    scene.frame(area, Pen(scene.colours.muted))


def _some(split: Split, most: int) -> list[Shard]:
    """Of too many shards, return the first few and the last, where padding gathers."""
    count = split.tp_size * split.ep_size
    ranks = range(count) if count <= most else [*range(max(1, most - 1)), count - 1]
    return [split.shard(rank) for rank in ranks]


def _names(shard: Shard, shown: list[Shard]) -> list[str]:
    skipped = "…" if shard.rank >= len(shown) else ""
    return [f"{skipped}GPU {shard.rank}", f"{skipped}{shard.rank}", str(shard.rank)]


def _dealt(split: Split, shard: Shard) -> str:
    return f", {experts_of(shard)}" if split.ep_size > 1 else ""


def _rows_held(weight: Weight, shard: Shard) -> str:
    """The label adds up to all the shard's rows."""
    spans, first = shard.rows, shard.rows[0]
    size, zeros = sum(span.size for span in spans), sum(span.padding for span in spans)
    if not size:
        return "zeros"
    if len(spans) == 1 or (len(spans) > 3 and len({span.size for span in spans}) > 1):
        return f"{amount(Span(0, size, size + zeros))} rows"
    if len({span.size for span in spans}) > 1:
        return ", ".join(
            f"{part.name} {amount(span)}" for part, span in zip(weight.parts, spans, strict=True)
        )
    if first.padding:
        return f"{len(spans)} × ({amount(first)}) rows"
    return f"{len(spans)} × {first.size}{f' + {zeros}' if zeros else ''} rows"
