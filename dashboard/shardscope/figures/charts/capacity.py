"""How many requests each plan's cache holds at once, against their length."""

import math
from collections.abc import Sequence

from shardscope.core.errors import ShardscopeError
from shardscope.core.numbers import counted
from shardscope.figures.charts.drawing import Axis, Caption, Drawing, Line, Mark
from shardscope.figures.theme import palette
from shardscope.planning.plan import Plan

_SHORTEST = 2048
_MARKERS = ("circle", "square", "diamond", "triangle")


def capacity_marks(plans: Sequence[Plan], labels: Sequence[str], dark: bool) -> Drawing:
    """A line is flat where the command's batch limit holds it down, and not the cache."""
    colours, lines, marks, words = palette(dark), [], [], []
    need = next((plan.launch.cache for plan in plans if plan.states_need), None)
    for index, (plan, label) in enumerate(zip(plans, labels, strict=True)):
        lap, place = divmod(index, len(colours.series))
        colour, marker = colours.series[place], _MARKERS[(place + lap) % len(_MARKERS)]
        held = requests_by_length(plan, need.max_model_len if need else None)
        # Plans often hold the same, and one line then shows through the other's gaps.
        lines.append(Line(list(held), list(held.values()), colour, 2, "dashed" if index % 2 else "solid"))
        for length, requests in held.items():
            tip = f"{counted(requests, 'user')} at {length:,} tokens (estimated)"
            marks.append(Mark(length, requests, label, colour, colour, marker, 7, label, tip))
        if not held:
            why = "holds no request" if plan.status.loads else plan.outcome[1]
            marks.append(Mark(math.nan, math.nan, f"{label}: {why}", colours.muted, colours.muted, "x"))
    drawn = [(mark.x, mark.y) for mark in marks if mark.title]
    if not drawn:
        raise ShardscopeError(f"No plan holds a request, so there is no capacity to draw. {plans[0].verdict}")
    goals = [(need.max_model_len, need.requests)] if need and need.max_model_len else []
    lengths, counts = zip(*drawn, *goals, strict=True)
    x = _powers("Context, in tokens", lengths, 2, 1.2)
    y = _powers("Users at once (estimated)", counts, 4, 1.5)
    ticks: dict[float, str] = {}
    for length in [*(length for length, _ in goals), *sorted(lengths, reverse=True)]:
        if all(abs(x.share(length) - x.share(other)) > 0.07 for other in ticks):
            ticks[length] = f"{length:,}"
    x = x._replace(ticks=dict(sorted(ticks.items())))
    for length, users in goals:
        lines.append(
            Line([x.limits[0], length, length], [users, users, y.limits[0]], colours.ink, 1, "dashed")
        )
        marks.append(Mark(length, users, "Required", colours.ink, colours.surface, "star", 16, "Required"))
        words.append(Caption(length, users, f"Need: {users:,} × {length:,}", colours.ink, "right", "top"))
    return Drawing(x, y, lines, marks, words)


def requests_by_length(plan: Plan, asked: int | None) -> dict[int, int]:
    if not (plan.comes_up or plan.lacks_room):
        return {}
    longest = plan.engine.limits.longest_context(plan.launch) or plan.max_model_len
    lengths = {_SHORTEST << power for power in range((longest // _SHORTEST).bit_length())} | {longest}
    if asked:
        lengths = {length for length in lengths | {asked} if asked / 8 <= length <= min(longest, 4 * asked)}
    return {length: held for length in sorted(lengths) if (held := plan.requests_at(length))}


def _powers(title: str, values: Sequence[float], base: int, margin: float) -> Axis:
    low, high = min(values) / margin, max(values) * margin
    base = base if high > 500 * low else 2
    ticks = (base**power for power in range(int(math.log(high, base)) + 1))
    return Axis(title, (low, high), log=True, ticks={tick: f"{tick:,}" for tick in ticks if tick >= low})
