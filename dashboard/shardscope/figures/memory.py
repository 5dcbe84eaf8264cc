"""Stacked bars of what a rank holds, against the GPU's memory."""

from collections.abc import Sequence

from shardscope.core.findings import Status
from shardscope.core.numbers import gib
from shardscope.engines.placement import Footprint
from shardscope.figures.scene import Area, Pen, Scene, Tip
from shardscope.figures.theme import Palette, palette
from shardscope.planning.memory import StageMemory
from shardscope.planning.plan import Plan

Bar = tuple[str, Plan, Footprint | None]

MAX_BARS = 8
_ROW, _LABEL_WIDTH, _TOTAL_WIDTH = 24, 104, 62
# field: (name, meaning)
PARTS = {
    "values": ("weights", "This rank's own share of the weights."),
    "scales": ("scales", "Scales and zero points of that share."),
    "padding": ("padding", "What padding adds over an even split."),
    "copies": ("replicated copies", "Weights that other ranks hold too, or this one in a second form."),
}
_ESTIMATES = {"reserve": "set aside", "cache": "KV cache"}


def part_colours(colours: Palette) -> dict[str, str]:
    padding = colours.status[Status.PADDED]
    return dict(zip(PARTS, (colours.series[0], colours.series[2], padding, colours.series[6]), strict=True))


def rank_bars(plan: Plan) -> list[Bar]:
    """Return a bar for the ranks of each pipeline stage. Of many stages, the first ones and the last are kept."""
    if plan.memory is None:
        return [("Every rank", plan, None)]
    each, stages = plan.layout.tp * plan.layout.dp, list(enumerate(plan.memory.stages))
    shown = stages if len(stages) <= MAX_BARS else [*stages[: MAX_BARS - 1], stages[-1]]
    return [
        (f"Ranks {index * each}–{(index + 1) * each - 1}" if each > 1 else f"Rank {index}", plan, stage.held)
        for index, stage in shown
    ]


def memory_scene(bars: Sequence[Bar], *, width: int, dark: bool) -> Scene:
    scene = Scene(width, 68 + _ROW * len(bars), palette(dark))
    colours, fills = scene.colours, part_colours(scene.colours)
    most = max(max(plan.gpu.memory_bytes, held.total if held else 0) for _, plan, held in bars)
    scale = (width - _LABEL_WIDTH - _TOTAL_WIDTH) / most
    for row, (label, plan, held) in enumerate(bars):
        top = 20 + row * _ROW
        gpu = Area(_LABEL_WIDTH, top, _LABEL_WIDTH + plan.gpu.memory_bytes * scale, top + _ROW - 6)
        scene.write(0, gpu.centre[1], label, room=_LABEL_WIDTH - 8)
        scene.box(gpu, colours.neutral)
        with_label = gpu._replace(left=0)
        scene.tips.append(Tip(with_label, plan.gpu.name, f"{gib(plan.gpu.memory_bytes)} in all (published)"))
        if held is None:
            scene.write(
                gpu.left + 8, gpu.centre[1], "unknown: there is no split to count", colour=colours.muted
            )
            continue
        left = gpu.left
        for field, (name, meaning) in PARTS.items():
            if size := getattr(held, field):
                part = gpu._replace(left=left, right=left + max(1, size * scale))
                scene.box(part, fills[field], hatched=field == "padding", role=field)
                scene.tips.append(Tip(part, f"{name}: {gib(size)} (computed)", meaning))
                left += size * scale
        if stage := _stage(plan, held):
            _draw_estimates(scene, gpu._replace(left=left), stage, scale)
        budget = plan.budget_bytes
        limit = gpu.left + budget * scale
        scene.line(limit, top - 3, limit, gpu.bottom + 3, Pen(colours.ink, 1.5))
        if row == 0:
            words = [f"{gib(budget)} usable of {gib(plan.gpu.memory_bytes)}", f"{gib(budget)} usable"]
            x = max(limit, 170)
            scene.write(x, 8, words, room=x, size=11, colour=colours.muted, align="right")
        colour = colours.status[Status.REFUSED] if held.total > budget else colours.ink
        scene.write(width, gpu.centre[1], gib(held.total), colour=colour, bold=True, align="right")
    _legend(scene, _stage(*bars[0][1:]) if len(bars) == 1 else None)
    return scene


def _stage(plan: Plan, held: Footprint | None) -> StageMemory | None:
    return next((stage for stage in plan.memory.stages if stage.held is held), None) if plan.memory else None


def _estimates(stage: StageMemory) -> dict[str, int]:
    return {"reserve": stage.reserve.total, "cache": max(0, stage.room)}


def _estimate_colours(colours: Palette) -> dict[str, str]:
    return {"reserve": colours.series[7], "cache": colours.wash(colours.status[Status.ALIGNED], 0.4)}


def _draw_estimates(scene: Scene, rest: Area, stage: StageMemory, scale: float) -> None:
    """`rest` is the bar beyond the weights."""
    aside = ", ".join(f"{name} {gib(size)}" for name, size in stage.reserve.parts.items() if size)
    meanings = {"reserve": f"By the engine: {aside}.", "cache": "What is left for the requests being served."}
    left, fills = rest.left, _estimate_colours(scene.colours)
    for field, size in _estimates(stage).items():
        part = rest._replace(left=left, right=min(rest.right, left + size * scale))
        if part.width > 0:
            scene.box(part, fills[field], role=field)
            scene.tips.append(Tip(part, f"{_ESTIMATES[field]}: {gib(size)} (estimated)", meanings[field]))
            left = part.right


def _legend(scene: Scene, only: StageMemory | None) -> None:
    """Draw a line of computed parts over one of estimated parts, with their sizes if there is one bar."""
    fills = part_colours(scene.colours) | _estimate_colours(scene.colours)
    sizes = {field: getattr(only.held, field) for field in PARTS} | _estimates(only) if only else {}
    computed = {field: (name, "") for field, (name, _) in PARTS.items()}
    estimated = {field: (name, " (estimated)") for field, name in _ESTIMATES.items()}
    for y, line in ((scene.height - 30, computed), (scene.height - 12, estimated)):
        x = 0.0
        for field, (name, label) in line.items():
            scene.box(Area(x, y - 5, x + 10, y + 5), fills[field], hatched=field == "padding")
            size = f" {gib(sizes[field])}" if sizes and scene.width >= 520 else ""
            x += 26 + scene.write(x + 14, y, name + size + label, size=11, colour=scene.colours.muted)
