"""The ruler above the matrices: the checkpoint's blocks and the GPUs' shares, one under the other."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil

from shardscope.core.numbers import ceil_div
from shardscope.figures.matrix.lanes import Share, Shares, SplitExplanation, Units, gpus, number
from shardscope.figures.scene import Area, Pen, Scene, Tip

TITLE_WIDTH = 124
LEGIBLE_UNIT = 29
"""A cut unit needs this many pixels. With fewer, the ruler zooms to the first cut."""
ZOOMED_UNIT = 42
VISIBLE_UNIT = 2.5


@dataclass(frozen=True)
class _Scale:
    """A scale lays the positions from `start` to `stop` along `area`."""

    area: Area
    start: float
    stop: float

    def x(self, position: float) -> float:
        share = (position - self.start) / (self.stop - self.start)
        return self.area.left + min(1, max(0, share)) * self.area.width

    def over(self, start: float, stop: float, lane: Area) -> Area:
        return Area(self.x(start), lane.top, self.x(stop), lane.bottom)


def draw_ruler(scene: Scene, area: Area, explanation: SplitExplanation, alarm: str) -> None:
    """`alarm` is the colour of what is cut."""
    full = max(_length(lane) for lane in explanation.lanes)
    scale = _zoomed(_Scale(area.inset(left=TITLE_WIDTH, top=16), 0, full), explanation)
    rows = scale.area.rows([1] * len(explanation.lanes), gap=6)
    for lane, row in zip(explanation.lanes, rows, strict=True):
        y = row.centre[1]
        scene.write(area.left, y - 6, lane.title, room=TITLE_WIDTH - 8, bold=True)
        scene.note(area.left, y + 7, lane.note, room=TITLE_WIDTH - 8)
        if isinstance(lane, Units):
            _draw_units(scene, scale, row, lane, explanation, alarm)
        else:
            for share in lane.shares:
                if share.start < scale.stop and share.start + share.size + share.padding > scale.start:
                    _draw_share(scene, scale, row, share, explanation.measure)
    if scale.stop - scale.start < full:
        scene.write(area.left, area.top + 6, "Zoomed to the cut", size=11, colour=scene.colours.accent)
    # Padding moves the shares along, so the edges do not run through a padded lane.
    padded = len(explanation.lanes) > 2 and isinstance(explanation.lanes[-1], Shares)
    _draw_edges(scene, scale, explanation, rows[-2 if padded else -1].bottom)


def _length(lane: Units | Shares) -> float:
    return lane.total if isinstance(lane, Units) else sum(lane.shares[-1][:3])


def _zoomed(scale: _Scale, explanation: SplitExplanation) -> _Scale:
    units = explanation.lanes[0]
    legible = scale.area.width / LEGIBLE_UNIT
    if not isinstance(units, Units) or not units.cut or scale.stop <= legible * units.side:
        return scale
    shown = max(3, int(scale.area.width // ZOOMED_UNIT))
    centred = max(0, min(units.cut[0] - shown // 2, ceil(scale.stop / units.side) - shown))
    first = 0 if units.cut[0] < shown - 1 else centred  # From 0, the first GPU's share is seen whole.
    return _Scale(scale.area, first * units.side, (first + shown) * units.side)


def _draw_units(
    scene: Scene, scale: _Scale, row: Area, lane: Units, explanation: SplitExplanation, alarm: str
) -> None:
    colours = scene.colours
    if scale.area.width * lane.side / (scale.stop - scale.start) < VISIBLE_UNIT:
        scene.box(scale.over(0, lane.total, row), colours.neutral)
        return
    for index in range(int(scale.start // lane.side), ceil_div(int(min(scale.stop, lane.total)), lane.side)):
        start, stop = index * lane.side, min((index + 1) * lane.side, lane.total)
        area = scale.over(start, stop, row)
        area = area.inset(left=1, right=1) if area.width > 8 else area.inset(right=1)
        title = f"{lane.noun[:1].upper()}{lane.noun[1:]}{f' {index}' if lane.side < lane.total else ''}"
        extent = f"{explanation.measure} {start}–{stop - 1}" if lane.side > 1 else ""
        if index not in lane.cut:
            scene.box(area, colours.neutral, role="unit")
            wordings: Sequence[str] = (
                [f"{lane.noun} {index}", str(index)] if lane.side == 1 else [str(stop - start)]
            )
            # A label must not lie across an edge.
            free = scale.over(
                start, next((edge for edge in explanation.edges if start < edge < stop), stop), row
            )
            wordings = lane.labels[index : index + 1] or wordings
            scene.write(*free.centre, wordings, room=free.width - 6, colour=colours.muted, align="center")
            scene.tips.append(Tip(area, title, extent))
            continue
        scene.box(area, alarm, role="cut unit")
        bounds = [start, *(edge for edge in explanation.edges if start < edge < stop), stop]
        for left, right in pairwise(bounds):
            piece = scale.over(left, right, row)
            wordings = lane.labels[index : index + 1] or [number(right - left)]
            scene.write(
                *piece.centre,
                wordings,
                room=piece.width - 1,
                size=12 if piece.width > 20 else 10,
                colour=colours.surface,
                bold=True,
                align="center",
            )
        sizes = " + ".join(number(right - left) for left, right in pairwise(bounds))
        fate = f"cut into {sizes}, for different GPUs" if len(bounds) > 2 else f"only {sizes} of {lane.side}"
        scene.tips.append(
            Tip(area, title, f"{extent}\n{lane.labels[index] if lane.labels else fate}".strip())
        )
        if len(bounds) > 2 and lane is explanation.lanes[0]:
            wordings = [f"✂ {lane.noun} cut", "✂ cut", "✂"]
            x, y = area.centre[0], scale.area.top - 10
            scene.write(x, y, wordings, room=area.width + 4, size=11, colour=alarm, bold=True, align="center")


def _draw_share(scene: Scene, scale: _Scale, row: Area, share: Share, measure: str) -> None:
    colours, who, end = scene.colours, gpus(share.ranks), share.start + share.size
    whole = scale.over(share.start, end + share.padding, row)
    if whole.width > 8:
        whole = whole.inset(left=1, right=1)
    held = whole._replace(right=min(scale.x(end), whole.right))
    size = number(share.size)
    short = who.partition(" ")[2].replace(" and ", ", ")
    if share.size:
        ranks = share.ranks[: len(colours.tints)]
        for rank, stripe in zip(ranks, held.rows([1] * len(ranks)), strict=True):
            scene.box(stripe, colours.tint(rank), role="share")
        amount = f"{size} + {share.padding}" if share.padding else size
        wordings = [f"{who}: {amount} {measure}", f"{who}: {amount}", who, short]
        scene.write(*held.centre, wordings, room=held.width - 6, align="center")
    if share.padding:
        zeros = whole._replace(left=max(held.right, whole.left))
        scene.padding(zeros, "share padding")
        wordings = [] if share.size else [f"{who}: only zeros", f"{who}: zeros", who, short]
        width = scene.write(*zeros.centre, wordings, room=zeros.width - 20, align="center")
        beside_words = (zeros.width + width + 8) / 2
        for stripes in (
            (zeros.inset(right=beside_words), zeros.inset(left=beside_words)) if width else (zeros,)
        ):
            scene.hatch(stripes)
    scene.tips.append(
        Tip(whole, who, f"{size} {measure}" + (f" and {share.padding} of zeros" if share.padding else ""))
    )


def _draw_edges(scene: Scene, scale: _Scale, explanation: SplitExplanation, bottom: float) -> None:
    if not explanation.edges:
        return
    if scale.area.width * explanation.edges[0] / (scale.stop - scale.start) < 2 * VISIBLE_UNIT:
        return
    for edge in explanation.edges:
        if scale.start < edge < scale.stop:
            scene.line(
                scale.x(edge), scale.area.top - 2, scale.x(edge), bottom + 2, Pen(scene.colours.ink, 2)
            )
