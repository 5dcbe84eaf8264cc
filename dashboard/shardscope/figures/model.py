"""The model level: every weight down, every layer across, with each weight's bytes, format, status and GPUs."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, pairwise

from shardscope.core.findings import Status
from shardscope.core.numbers import counted, gib, listed
from shardscope.engines.placement import Placement
from shardscope.figures.matrix.axes import draw_legend
from shardscope.figures.matrix.heading import draw_heading
from shardscope.figures.matrix.lanes import gpus
from shardscope.figures.matrix.pieces import span_of
from shardscope.figures.scene import Area, Axes, Pen, Scene, Tip, text_width
from shardscope.figures.sight import Sight
from shardscope.figures.theme import MARKS, MEANINGS
from shardscope.model.weights import Role, Weight
from shardscope.planning.plan import Plan

TALLEST_ROW = 76


def stored_bytes(weight: Weight) -> int:
    """Return the bytes of the values and scales, in all layers and experts."""
    format, columns = weight.format, weight.columns
    one = sum(format.value_bytes(p.rows, columns) + format.scale_bytes(p.rows, columns) for p in weight.parts)
    return one * weight.count * (weight.experts or 1)


def draw_model(scene: Scene, area: Area, sight: Sight) -> None:
    plan = sight.plan
    total = sum(stored_bytes(placed.weight) for placed in plan.weights.values())
    plain = sum(stored_bytes(p.weight) for p in plan.weights.values() if p.weight.format.bits == 16)
    kept = "all" if plain == total else gib(plain)
    detail = (
        f"{counted(plan.model.layer_count, 'layer')} hold {gib(total)} of matrices, {kept} of it in 16 bits "
        "(computed). Each small box is one layer's matrix."
    )
    top = draw_heading(scene, area, _headline(plan), detail)
    draw_layers(scene, area._replace(top=top + 8), plan, sight)


def _headline(plan: Plan) -> str:
    name, worst = plan.model.name.rpartition("/")[2][:60], plan.status
    names = [name for name, placed in plan.weights.items() if placed.findings and placed.status is worst]
    start = f"{name} at {plan.layout.label}"
    if worst is Status.ALIGNED:
        return f"{start}: every weight is aligned"
    if not names:
        return f"{start}: {worst}, but not for any one weight"
    which = listed(names) if len(names) < 3 else f"{len(names)} of its {len(plan.weights)} kinds of weight"
    return f"{start}: {which} {'is' if len(names) == 1 else 'are'} {worst}"


def draw_layers(scene: Scene, area: Area, plan: Plan, sight: Sight | None = None) -> None:
    """The axes count layers across and weights down. `sight` is the weight and the layer to mark."""
    colours, layers, weights = scene.colours, plan.model.layer_count, list(plan.weights.values())
    row = min(TALLEST_ROW, (area.height - 66) / len(weights))
    labels = min(area.width / 3.4, 12 + max(text_width(name, 12, True) for name in plan.weights))
    beside = 196 if area.width > 640 else 110
    grid = Area(area.left + labels, area.top + 26, area.right - beside, area.top + 26 + row * len(weights))
    # What comes before the first layer and after the last has a column of its own.
    end = max(1.0, layers / 30)
    scene.axes = axes = Axes(grid, Area(-1.5 * end, 0, layers + 1.5 * end, len(weights)), ("layer", "weight"))
    edges = [0, *accumulate(plan.engine.stage_sizes(layers, plan.layout.pp))]
    stages = [range(start, stop) for start, stop in pairwise(edges)]
    _draw_stages(scene, axes, plan, stages)
    most = max(stored_bytes(placed.weight) for placed in weights)
    for index, placed in enumerate(weights):
        weight, line = placed.weight, axes.over(axes.data._replace(top=index, bottom=index + 1))
        whole = line._replace(left=area.left, right=area.right)
        if sight and sight.placed is placed:
            scene.box(whole.inset(-6, 0, -6), colours.wash(colours.accent, 0.09), role="chosen")
        scene.tips.append(Tip(whole, weight.name, _about(placed), target=weight.name))
        for start, stop, stage in _runs(weight, stages, end):
            box = axes.over(Area(start, index + 0.16, stop, index + 0.84))
            scene.box(box, _fill(scene, placed, stage), role=f"{weight.name}|{placed.status}")
            if 0 <= start < layers and axes.x(1) - axes.x(0) >= 3:
                for layer in range(int(start) + 1, int(stop)):
                    scene.line(axes.x(layer), box.top, axes.x(layer), box.bottom, Pen(colours.surface))
        _label(scene, whole._replace(right=grid.left - 6), placed)
        _draw_bytes(scene, whole._replace(left=grid.right + 12), placed, stored_bytes(weight) / most)
        if sight and sight.placed is placed and sight.place.layer is not None and _in_layers(weight):
            cell = Area(sight.layer, index + 0.1, sight.layer + 1, index + 0.9)
            scene.frame(axes.over(cell), Pen(colours.accent, 2))

    step = next(
        step for step in (1, 2, 5, 10, 20, 50, 100, layers) if step >= layers or axes.x(step) - axes.x(0) > 34
    )
    for layer in range(0, layers, step):
        scene.note(axes.x(layer + 0.5), grid.bottom + 9, str(layer), align="center")
    scene.note(grid.left - 6, grid.bottom + 9, "layer", align="right")
    troubles = sorted({p.status for p in weights if p.findings} - {Status.ALIGNED}, key=lambda s: -s.severity)
    fills = {_fill(scene, placed, 0) for placed in weights}
    entries = [(colours.status[status], status.value) for status in troubles]
    entries += [
        entry for entry in ((colours.tint(0), "quantized"), (colours.line, "in 16 bits")) if entry[0] in fills
    ]
    draw_legend(scene, Area(area.left, grid.bottom + 22, area.right, grid.bottom + 40), entries)


def _draw_stages(scene: Scene, axes: Axes, plan: Plan, stages: Sequence[range]) -> None:
    layout, top = plan.layout, axes.area.top
    for index, stage in enumerate(stages):
        bar = Area(axes.x(stage.start), top - 22, max(axes.x(stage.start), axes.x(stage.stop) - 2), top - 3)
        scene.box(bar, scene.colours.wash(scene.colours.tint(index), 0.55), role="stage")
        numbered = layout.gpus == layout.tp * layout.pp
        who = (
            gpus(range(index * layout.tp, (index + 1) * layout.tp))
            if numbered
            else f"{layout.gpus // layout.pp} GPUs"
        )
        held = span_of("layer", stage.start, stage.stop)
        wordings = (
            [f"Stage {index}: {who}", who, str(index)] if layout.pp > 1 else [f"Every layer is on {who}", who]
        )
        scene.write(*bar.centre, wordings, room=bar.width - 4, size=11, bold=True, align="center")
        scene.tips.append(Tip(bar, f"Stage {index}", f"{held}, on {who}"))


def _in_layers(weight: Weight) -> bool:
    return bool(weight.layers) and weight.role not in (Role.VISION, Role.VOCAB)


def _runs(weight: Weight, stages: Sequence[range], end: float) -> Iterator[tuple[float, float, int]]:
    """Yield each run of layers that hold the weight within one stage."""
    if not _in_layers(weight):
        last, layers = weight.role is Role.VOCAB and not weight.is_embedding, stages[-1].stop
        yield (layers + end / 2, layers + 1.5 * end, len(stages) - 1) if last else (-1.5 * end, -end / 2, 0)
        return
    for index, stage in enumerate(stages):
        own = [layer for layer in weight.layers if layer in stage]
        for _, run in groupby(enumerate(own), key=lambda pair: pair[1] - pair[0]):
            found = [layer for _, layer in run]
            yield found[0], found[-1] + 1, index


def _fill(scene: Scene, placed: Placement, stage: int) -> str:
    if placed.findings and placed.status is not Status.ALIGNED:
        return scene.colours.status[placed.status]
    return scene.colours.tint(stage) if placed.weight.format.quantized else scene.colours.line


def _label(scene: Scene, area: Area, placed: Placement) -> None:
    weight, y, two = placed.weight, area.centre[1], area.height >= 28
    if area.height >= 11:
        size = 12 if area.height >= 14 else 10
        scene.write(area.left, y - 7 * two, weight.name, room=area.width, size=size, bold=True)
    if two:
        shape = " × ".join(str(size) for size in (weight.experts, weight.rows, weight.columns) if size)
        scene.note(area.left, y + 7, [shape], room=area.width)


def _draw_bytes(scene: Scene, area: Area, placed: Placement, share: float) -> None:
    if area.height < 11:
        return
    colours, weight, y, two = scene.colours, placed.weight, area.centre[1], area.height >= 28
    size, small = gib(stored_bytes(weight)), 11 if area.height >= 14 else 10
    bar = Area(area.left, y - 7 * two - 7, area.left + max(1, share * area.width), y - 7 * two + 7)
    if area.height >= 44:
        bar = bar._replace(top=y - 21, bottom=y - 16, left=area.left + 3, right=bar.right + 3)
    scene.box(bar, colours.muted if area.height >= 44 else colours.neutral, role="bytes")
    mark = f"{MARKS[placed.status]} " if placed.findings and placed.status is not Status.ALIGNED else ""
    wordings = [f"{mark * (not two)}{size} · {weight.format.label}", size]
    scene.write(area.left + 3, y - 7 * two, wordings, room=area.width - 3, size=small)
    if two:
        wordings = (
            [f"{mark}{placed.status}, {_holding(placed)}", f"{mark}{placed.status}"]
            if mark
            else [_holding(placed)]
        )
        colour = colours.status[placed.status] if mark else colours.muted
        scene.write(area.left + 3, y + 8, wordings, room=area.width - 3, size=11, colour=colour)


def _holding(placed: Placement) -> str:
    split = placed.split
    if split is None:
        return "no split exists"
    sliced = f"{split.axis} split {split.tp_size} ways" if split.axis else ""
    if split.ep_size > 1:
        dealt = f"{len(split.shard(0).experts)} experts a GPU"
        return f"{dealt}, {sliced}" if sliced else dealt
    return sliced or "whole on each GPU"


def _about(placed: Placement) -> str:
    weight = placed.weight
    lines = [f"{weight.count} of {weight.rows} × {weight.columns}, {weight.format.label}: {_holding(placed)}"]
    lines.append(f"{gib(stored_bytes(weight))} in all (computed)")
    if placed.footprint:
        lines.append(f"{gib(placed.footprint.total)} of each on a GPU")
    return "\n".join(
        [*lines, f"{placed.findings[0].message}." if placed.findings else MEANINGS[placed.status]]
    )
