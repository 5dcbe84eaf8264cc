"""The matrix level: why a split fits or does not, on a ruler, and under it the matrix itself."""

from dataclasses import replace

from shardscope.core.findings import Status
from shardscope.core.numbers import listed
from shardscope.engines.placement import Placement
from shardscope.figures.matrix.axes import draw_legend
from shardscope.figures.matrix.explanation import drawn_finding, explain_split
from shardscope.figures.matrix.heading import alarm_of, draw_heading
from shardscope.figures.matrix.heat import Heat, draw_key
from shardscope.figures.matrix.pieces import Painter
from shardscope.figures.matrix.ruler import TITLE_WIDTH, draw_ruler
from shardscope.figures.matrix.shards import draw_shards
from shardscope.figures.matrix.stored import draw_stored
from shardscope.figures.place import View
from shardscope.figures.scene import Area, Scene
from shardscope.figures.sight import Sight, chosen_weight
from shardscope.figures.theme import LIGHT, MARKS
from shardscope.planning import verdict
from shardscope.planning.plan import Plan


def ruler_scene(plan: Plan, *, width: int) -> Scene | None:
    """Draw the ruler alone, for the weight that the verdict is about."""
    if not (placed := chosen_weight(plan, None)):
        return None
    explanation = explain_split(placed)
    scene = Scene(width, 42 + 32 * len(explanation.lanes), LIGHT)
    area, muted = scene.area.inset(2, 22, 2, 6), scene.colours.muted
    scene.write(2, 10, f"{placed.weight.name}: {explanation.headline}", room=area.width, colour=muted)
    draw_ruler(scene, area, explanation, alarm_of(scene, placed))
    return scene


def draw_matrix(scene: Scene, area: Area, sight: Sight | None, heat: Heat | None = None) -> None:
    colours = scene.colours
    if sight is None:
        message = "None of this model's weights can be drawn."
        scene.write(*area.centre, message, size=14, colour=colours.muted, align="center")
        return
    plan, placed = sight.plan, sight.placed
    explanation = explain_split(placed)
    headline, detail, colour = explanation.headline, explanation.detail, colours.ink
    if stop := _stop_elsewhere(plan, placed):
        # The shapes become an aside, and fade: no GPU will come to hold them.
        (status, headline), detail = stop, f"By its shapes alone: {headline[0].lower()}{headline[1:]}."
        headline, colour = f"{MARKS[status]} {headline}", colours.status[status]
        scene.colours = replace(colours, tints=tuple(colours.wash(tint, 0.4) for tint in colours.tints))
    top = draw_heading(scene, area, headline, " ".join([*_other_gpus(plan, placed), detail]), colour)
    lane = 30 if area.height > 560 else 26
    ruler = area._replace(top=top + 4, bottom=top + 14 + (lane + 6) * len(explanation.lanes))
    draw_ruler(scene, ruler, explanation, alarm_of(scene, placed))
    draw_weight(scene, area._replace(top=ruler.bottom + 12), sight, heat, TITLE_WIDTH)


def draw_weight(scene: Scene, area: Area, sight: Sight, heat: Heat | None = None, margin: float = 0) -> None:
    """Draw the matrix between its name and its legend."""
    placed, weight, colours = sight.placed, sight.weight, scene.colours
    split = placed.split if sight.view is View.SHARDS else None
    x, y = area.left, area.top + 8
    x += scene.write(x, y, weight.name, room=area.width * 0.6, size=13, bold=True) + 8
    if placed.findings and not placed.status.loads:
        word = f"{MARKS[placed.status]} {placed.status}"
        x += scene.write(x, y, word, colour=colours.status[placed.status], bold=True) + 8
    shape = "{} rows × {} columns".format(*(split.shape if split else (len(sight.extent), weight.columns)))
    if len(sight.extent) < weight.rows:
        shape = f"{listed(part.name for part in weight.parts)}, each {shape}"
    facts = [f"{shape} on each GPU" if split else shape, weight.format.label]
    facts += [f"magnified {sight.magnify}×"] * (sight.magnify > 1)
    facts += [f"one of {weight.experts} experts"] * bool(weight.experts)
    facts += [f"kernel: {placed.kernel}"] * bool(placed.kernel)
    wordings = [" · ".join(facts[:count]) for count in range(len(facts), 0, -1)]
    scene.write(x, y, wordings, room=area.right - x, colour=colours.muted)

    painter, drawn = Painter(scene, sight, alarm_of(scene, placed), heat), len(scene.boxes)
    if split:
        draw_shards(painter, area.inset(top=20, bottom=20), split)
    else:
        draw_stored(painter, area.inset(top=20, bottom=20), margin)
    legend, roles = area._replace(top=area.bottom - 18), {box.role for box in scene.boxes[drawn:]}
    if heat:
        draw_key(scene, legend, heat)
        return
    tall, wide = (split.block if split else sight.block) or (0, 0)
    entries = {
        (painter.alarm, "a block that is cut between GPUs"): "cut" in roles,
        (painter.alarm, "what an equal split would cut"): "cut head" in roles,
        (painter.alarm, "left over after the last whole step"): "left over" in roles,
        ("padding", "zeros, added as padding"): "padding" in roles,
        (colours.tint(0), f"a block: {tall} × {wide} weights with one scale"): wide
        and "cut head" not in roles,
        ("edge", "where one GPU's share ends"): "key" in roles,
    }
    draw_legend(scene, legend, (entry for entry, shown in entries.items() if shown))


def _stop_elsewhere(plan: Plan, placed: Placement) -> tuple[Status, str] | None:
    """Say why the launch will not serve or has no verdict, unless the weight's own ruler shows as much."""
    if plan.start_finding:
        status, word = plan.outcome
        return status, f"{word.capitalize()}: {plan.start_finding.message}"
    if plan.status.loads:
        return None
    cause, own = plan.findings[0], drawn_finding(placed)
    if cause.weight and own and own.status is plan.status:
        return None
    word = "No verdict" if plan.status is Status.UNKNOWN else plan.status.capitalize()
    if cause.weight in (None, placed.weight.name):
        return plan.status, f"{word}: {verdict.cause(plan.findings)}"
    return plan.status, f"{word} because of {cause.weight}"


def _other_gpus(plan: Plan, placed: Placement) -> list[str]:
    """Say how the GPUs in the ruler stand to all of the layout's."""
    split, layout, words = placed.split, plan.layout, []
    if split is None:
        return []
    if split.axis and split.ep_size > 1:
        words.append(f"Each of {split.ep_size} groups of {split.tp_size} GPUs slices its own experts.")
    drawn = split.tp_size * split.ep_size
    if drawn < layout.gpus:
        fates = ["repeat this"] if drawn * layout.pp < layout.gpus else []
        if layout.pp > 1:
            fates.append("hold other layers")
        words.append(f"This is {drawn} of {layout.gpus} GPUs; the others {listed(fates, 'or')}.")
    return words
