"""Stacked bars of what a rank holds, against the GPU's memory."""

from shardscope.core.findings import Status
from shardscope.core.numbers import gib
from shardscope.figures.scene import Area, Pen, Scene, Tip
from shardscope.figures.theme import Palette, palette
from shardscope.planning.memory import StageMemory
from shardscope.planning.plan import Plan
from shardscope.sharding.layout import Layout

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


def _bars(plan: Plan) -> dict[str, StageMemory | None]:
    """Label the ranks of each pipeline stage. Of many stages, the first ones and the last are kept."""
    if plan.memory is None:
        return {"Every rank": None}
    stages = list(enumerate(plan.memory.stages))
    shown = stages if len(stages) <= MAX_BARS else [*stages[: MAX_BARS - 1], stages[-1]]
    return {_ranks_of(plan.layout, index): stage for index, stage in shown}


def _ranks_of(layout: Layout, stage: int) -> str:
    if layout.dp > 1 and layout.pp > 1:  # Each DP rank has a pipeline, so a stage's ranks lie apart.
        return f"Stage {stage}"
    each = layout.tp * layout.dp
    return f"Ranks {stage * each}–{(stage + 1) * each - 1}" if each > 1 else f"Rank {stage}"


def memory_scene(plan: Plan, *, width: int, dark: bool) -> Scene:
    bars, budget, size_of_gpu = _bars(plan), plan.budget_bytes, plan.gpu.memory_bytes
    scene = Scene(width, 68 + _ROW * len(bars), palette(dark))
    colours, fills = scene.colours, part_colours(scene.colours)
    most = max([size_of_gpu, *(stage.held.total for stage in bars.values() if stage)])
    scale = (width - _LABEL_WIDTH - _TOTAL_WIDTH) / most
    for row, (label, stage) in enumerate(bars.items()):
        top = 20 + row * _ROW
        gpu = Area(_LABEL_WIDTH, top, _LABEL_WIDTH + size_of_gpu * scale, top + _ROW - 6)
        left, middle = gpu.left, gpu.centre[1]
        scene.write(0, middle, label, room=_LABEL_WIDTH - 8)
        scene.box(gpu, colours.neutral)
        scene.tips.append(Tip(gpu._replace(left=0), plan.gpu.name, f"{gib(size_of_gpu)} in all (published)"))
        if stage is None:
            scene.write(left + 8, middle, "unknown: there is no split to count", colour=colours.muted)
            continue
        for field, (name, meaning) in PARTS.items():
            if size := getattr(stage.held, field):
                part = gpu._replace(left=left, right=left + max(1, size * scale))
                scene.box(part, fills[field], hatched=field == "padding", role=field)
                scene.tips.append(Tip(part, f"{name}: {gib(size)} (computed)", meaning))
                left += size * scale
        _draw_estimates(scene, gpu._replace(left=left), stage, scale)
        limit = gpu.left + budget * scale
        scene.line(limit, top - 3, limit, gpu.bottom + 3, Pen(colours.ink, 1.5))
        if row == 0:
            words = [f"{gib(budget)} usable of {gib(size_of_gpu)}", f"{gib(budget)} usable"]
            x = max(limit, 170)
            scene.note(x, 8, words, room=x, align="right")
        colour = colours.status[Status.REFUSED] if stage.held.total > budget else colours.ink
        scene.write(width, middle, gib(stage.held.total), colour=colour, bold=True, align="right")
    _legend(scene, stage if len(bars) == 1 else None)
    return scene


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
            x += 26 + scene.note(x + 14, y, name + size + label)
