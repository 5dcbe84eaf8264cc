"""How well a review's figures are known, and the sweep that measures what is not."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from shardscope.advice.search import SEARCHED
from shardscope.core.errors import ShardscopeError
from shardscope.core.numbers import listed
from shardscope.engines.options import LAYOUT, OPTIONS, own_flags
from shardscope.measurements.sweep.files import sweep_of
from shardscope.planning.plan import Plan
from shardscope.review.requirement import Requirement
from shardscope.review.review import LETTERS


class Certainty(NamedTuple):
    lines: dict[str, str]
    sweep: str


def certainty(plans: Sequence[Plan], letter: str, gpus: int) -> Certainty:
    """`letter` is that of the recommended candidate, if there is one."""
    need, plan = Requirement.of(plans, gpus), plans[max(0, LETTERS.find(letter))]
    ranges = [
        f"{name} holds {listed((f'{count:,}' for count in dict.fromkeys(ends)), 'to')}"
        for name, each in zip(LETTERS, plans, strict=False)
        if any(ends := (need.held_by(each, -1), need.held_by(each, 1)))
    ]
    error = f" Within the estimate's error, {listed(ranges)} users." if ranges else ""
    lines = {
        "Computed": f"Each weight's split, padding and bytes, and whether the engine accepts them. {plan.evidence}",
        "Estimated": f"What the engine sets aside, and so the room for the cache.{error} The cost of a layer only "
        "orders the layouts: it leaves out attention and the kernels' speed.",
        "To measure": "Throughput and latency, which are never predicted"
        + ", and what an FP8 cache does to quality on your own task"
        * any(each.launch.has_fp8_cache for each in plans)
        + ".",
    }
    try:
        sweep = sweep_of([each for each in plans if each.layout.gpus <= need.gpus])
    except ShardscopeError:
        return Certainty(lines, "")
    lines["To measure"] += f" This sweep runs {sweep.workload.label}:"
    return Certainty(lines, _sweep_commands(sweep.plans, need))


def _sweep_commands(plans: Sequence[Plan], need: Requirement) -> str:
    """Write a command for each checkpoint. Candidates that flags cannot name are swept from the saved review."""
    commands: dict[str, None] = {}
    is_searched = need.words and not all(map(need.shortfall, plans))
    for plan in plans:
        is_the_users_own = (
            plan.written or plan.model.base or plan.model.origin == "own" or not plan.gpu.shipped
        )
        if is_the_users_own or not is_searched:
            return "shardscope sweep review.json -o sweep  # The saved review."
        words = ["shardscope", "sweep", plan.model.name, "--gpu", plan.gpu.id, "--gpus", str(need.gpus)]
        options = plan.launch.options | {"requests": need.users, "max_model_len": need.length}
        kept = {
            name: options[name] for name in options if OPTIONS[name].group != LAYOUT and name not in SEARCHED
        }
        words += ["--engine", str(plan.release), *own_flags(kept)]
        commands[shlex.join(words)] = None
    return "\n".join(f"{command} -o sweep-{number}" for number, command in enumerate(commands, 1))
