"""The memory level: each GPU's weights, reserve and cache, against what it has."""

from typing import NamedTuple

from shardscope.core.findings import Status
from shardscope.core.numbers import GIB, counted, gib
from shardscope.figures.matrix.axes import draw_legend
from shardscope.figures.matrix.heading import draw_heading
from shardscope.figures.scene import Area, Axes, Pen, Scene, Tip
from shardscope.planning.memory import Memory, StageMemory
from shardscope.planning.plan import Plan

MOST_GPUS = 16
TALLEST = 2.2
"""A column ends at this many times a GPU's memory, however much more it needs."""


class Slab(NamedTuple):
    role: str
    size: int
    fill: str
    label: str
    about: str


def draw_memory(scene: Scene, area: Area, plan: Plan) -> None:
    memory = plan.memory
    if memory is None:
        draw_heading(scene, area, "The memory is not known", plan.verdict)
        return
    stage = memory.tightest
    held, aside, total = stage.held.total, stage.reserve.total, _total(stage)
    headline = f"A GPU needs {gib(total)}, and may use {gib(memory.budget_bytes)}"
    if total > memory.budget_bytes:
        headline += f": {gib(total - memory.budget_bytes)} too much"
    load = f"{counted(plan.launch.cache.requests, 'request')} of {memory.length:,} tokens"
    detail = f"{gib(held)} of weights (computed), {gib(aside)} set aside "
    detail += f"and {gib(stage.needed)} of KV cache for {load} (estimated). "
    if plan.ran_out_of_memory:
        detail = (
            f"By our estimate, a{headline[1:]}. That is {detail}The engine fills what is left with cache. "
        )
        headline = f"The log shows that {plan.findings[0].message}"
    colour = scene.colours.status[plan.outcome[0]] if plan.memory_is_the_cause else None
    top = draw_heading(scene, area, headline, detail + _about_copies(plan, memory), colour)
    draw_gpus(scene, area._replace(top=top + 14), plan, memory)


def _total(stage: StageMemory) -> int:
    return stage.held.total + stage.reserve.total + stage.needed


def _about_copies(plan: Plan, memory: Memory) -> str:
    copies, dcp = memory.cache_copies, plan.launch.cache.dcp
    if copies > 1:
        return f"{copies} GPUs each keep a copy of the very same cache. DCP would deal its tokens out among them."
    return f"DCP deals the cache's tokens out among {dcp} GPUs, so none is kept twice." if dcp > 1 else ""


def draw_gpus(scene: Scene, area: Area, plan: Plan, memory: Memory) -> None:
    """The axes count GPUs across and GiB upwards."""
    colours, layout, budget = scene.colours, plan.layout, memory.budget_bytes / GIB
    ranks = range(layout.gpus) if layout.gpus <= MOST_GPUS else _first_of_each_stage(plan)
    most = max(plan.gpu.memory_bytes, *map(_total, memory.stages)) / GIB
    most = min(most, TALLEST * plan.gpu.memory_bytes / GIB) * 1.02
    plot = area.inset(52, 6, 74, 44)
    scene.axes = axes = Axes(plot, Area(-0.5, most, len(ranks) - 0.5, 0), ("GPU", "GiB"))
    step = next((step for step in (5, 10, 20, 50, 100) if plot.height * step / most > 30), int(most))
    for tick in range(0, int(most) + 1, step):
        scene.note(plot.left - 6, axes.y(tick), f"{tick} GiB", align="right")
    half, refused = min(0.44, 90 * len(ranks) / plot.width), colours.status[Status.REFUSED]
    for index, rank in enumerate(ranks):
        stage, floor = memory.stages[rank // layout.tp % layout.pp], 0.0
        for slab in _slabs(scene, plan, memory, stage, rank):
            ceiling = min(most, floor + slab.size / GIB)
            box = axes.over(Area(index - half, ceiling, index + half, floor))
            scene.box(box, slab.fill, role=slab.role)
            scene.tips.append(Tip(box, f"{slab.role}: {gib(slab.size)}", slab.about))
            # Words stand on the larger side of the limit.
            sides = (
                box._replace(top=max(box.top, axes.y(budget))),
                box._replace(bottom=min(box.bottom, axes.y(budget))),
            )
            _label_slab(scene, max(sides, key=lambda side: side.height), slab)
            floor = ceiling
        if floor > budget:
            over = axes.over(Area(index - half, floor, index + half, budget))
            scene.box(over, colours.wash(refused, 0.3), role="overflow")
            scene.frame(over, Pen(refused, 2))
        wordings, room = [f"GPU {rank}", str(rank)], plot.width / len(ranks) - 2
        scene.write(axes.x(index), plot.bottom + 11, wordings, room=room, size=11, bold=True, align="center")
    scene.line(plot.left, axes.y(budget), plot.right + 4, axes.y(budget), Pen(colours.ink, 2))
    scene.write(plot.right + 8, axes.y(budget) - 7, gib(memory.budget_bytes), size=12, bold=True)
    scene.note(plot.right + 8, axes.y(budget) + 7, "may be used")
    entries = [(colours.line, "weights"), (_reserve_fill(scene), "set aside by the engine")]
    entries += [(colours.tint(0), "KV cache (copies have the same colour)")]
    entries += [(colours.wash(refused, 0.3), "does not fit")] * any(
        _total(stage) > memory.budget_bytes for stage in memory.stages
    )
    entries += [("", f"{len(ranks)} of {layout.gpus} GPUs")] * (len(ranks) < layout.gpus)
    draw_legend(scene, area._replace(top=area.bottom - 18), entries)


def _label_slab(scene: Scene, area: Area, slab: Slab) -> None:
    (x, middle), room = area.centre, area.width - 2
    lines = [slab.label, gib(slab.size)][-int(area.height // 14) :] if area.height >= 14 else []
    for number, text in enumerate(lines):
        y = middle + 14 * (number - (len(lines) - 1) / 2)
        wordings = [text, text.removesuffix(" GiB")]
        scene.write(x, y, wordings, room=room, size=11, bold=text == slab.label, align="center")


def _first_of_each_stage(plan: Plan) -> list[int]:
    tp, pp = plan.layout.tp, plan.layout.pp
    each = min(tp, max(1, MOST_GPUS // pp))
    return [stage * tp + rank for stage in range(pp) for rank in range(each)][:MOST_GPUS]


def _reserve_fill(scene: Scene) -> str:
    return scene.colours.wash(scene.colours.series[7], 0.6)


def _slabs(scene: Scene, plan: Plan, memory: Memory, stage: StageMemory, rank: int) -> list[Slab]:
    colours, copies, dcp = scene.colours, memory.cache_copies, plan.launch.cache.dcp
    aside = ", ".join(f"{name} {gib(size)}" for name, size in stage.reserve.parts.items() if size)
    # Neighbours that share heads take different tokens under DCP, and only the groups of those are copies.
    content = rank // (copies * dcp) * dcp + rank % dcp
    label = f"1/{dcp} of cache" if dcp > 1 else "cache"
    if copies > 1:
        label = f"copy {rank // dcp % copies + 1} of {copies}"
    padding = f", {gib(stage.held.padding)} of it padding" if stage.held.padding else ""
    slabs = [
        Slab("weights", stage.held.total, colours.line, "weights", f"Computed{padding}."),
        Slab("reserve", stage.reserve.total, _reserve_fill(scene), "set aside", f"Estimated: {aside}."),
        Slab("cache", stage.needed, colours.tint(content), label, "Estimated, for the requests asked for."),
    ]
    return [slab for slab in slabs if slab.size]
