"""Which of some plans was measured fastest, where their runs differ in nothing but the plan."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from shardscope.measurements import names
from shardscope.measurements.conditions import NO_WORKLOAD
from shardscope.measurements.serving.overlay import Result, results_for
from shardscope.planning.plan import Plan


@dataclass(frozen=True, slots=True)
class Contest:
    results: tuple[Result | None, ...]
    """Each plan has its result under one workload and load, or None if it takes no part."""

    @property
    def order(self) -> list[tuple[int, Result]]:
        entered = [(index, result) for index, result in enumerate(self.results) if result]
        return sorted(entered, key=lambda each: each[1].value * (1 if each[1].metric == "tpot_ms" else -1))

    @property
    def winner(self) -> int:
        return self.order[0][0]

    @property
    def clear(self) -> bool:
        """Tell whether every run of the winner beat every run of the others."""
        (_, best), *others = self.order
        return all(best.low > other.high or best.high < other.low for _, other in others)

    @property
    def verdict(self) -> str:
        (_, best), (_, second), *_ = self.order
        if not self.clear:
            return "ahead, but within the spread between runs"
        slow, fast = sorted((best.value, second.value))
        lead = f" by {fast / slow - 1:.1%}" if slow else ""
        own, others = (result.layout.gpus if result.layout else 0 for result in (best, second))
        provisos = {
            f", on {own} GPUs against {others}": own > others,
            ", in single runs": 1 in (best.repeats, second.repeats),
        }
        return f"fastest{lead}" + "".join(proviso for proviso, applies in provisos.items() if applies)


def contests(plans: Sequence[Plan], runs: pd.DataFrame | None) -> list[Contest]:
    """Let exact matches of one model compete. The contest with the most plans and the heaviest load is first."""
    fields: dict[tuple[str, ...], dict[int, Result]] = {}
    for index, plan in enumerate(plans):
        for result in results_for(plan, runs):
            stated = result.concurrency and result.workload != NO_WORKLOAD
            if result.exact and stated and not (result.failed or result.bound):
                # Two publishers have two hosts.
                origin = result.series.rpartition("-")[0] if result.kind == "published" else ""
                model = names.model_key(plan.model.name)
                field = fields.setdefault(
                    (model, origin, result.workload_group, result.load, result.metric), {}
                )
                # Plans that differ only in what a run does not record find the same run, which cannot beat itself.
                if result not in field.values():
                    field.setdefault(index, result)
    found = [Contest(tuple(map(field.get, range(len(plans))))) for field in fields.values() if len(field) > 1]
    return sorted(found, key=lambda each: (-len(each.order), -(each.order[0][1].concurrency or 0)))
