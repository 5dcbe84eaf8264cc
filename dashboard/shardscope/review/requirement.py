"""What a review's candidates must serve, and how each of them stands against it."""

from collections.abc import Sequence
from typing import NamedTuple

from shardscope.core.findings import Status
from shardscope.planning.plan import Plan
from shardscope.planning.verdict import need_of


class Requirement(NamedTuple):
    users: int
    length: int | None
    gpus: int
    words: str
    """They are empty if no candidate states a need."""

    @classmethod
    def of(cls, plans: Sequence[Plan], gpus: int) -> "Requirement":
        """The first plan that states a need sets it for all."""
        launch = next((plan.launch for plan in plans if plan.states_need), None)
        gpus = max(gpus, plans[0].layout.gpus)
        if launch is None:
            return cls(1, None, gpus, "")
        return cls(launch.cache.requests, launch.cache.max_model_len, gpus, need_of(launch))

    def held_by(self, plan: Plan, error: int = 0) -> int:
        return plan.requests_at(self.length or plan.max_model_len, error) if plan.comes_up else 0

    def shortfall(self, plan: Plan) -> str:
        """Say how the plan misses the need, as in 'serves 31 of 32'. It is empty if the plan meets it."""
        status = plan.outcome[0]
        if not plan.comes_up:
            lead = {Status.UNKNOWN: "is not known to start", Status.UNSAFE: "is unsafe"}
            return lead.get(
                status, "cannot serve one such user" if plan.lacks_room and plan.fits else "does not start"
            )
        if plan.layout.gpus > self.gpus:
            return f"needs {plan.layout.gpus} GPUs"
        if not self.words:
            return ""
        if plan.max_model_len < (self.length or 0):
            return f"serves a context of only {plan.max_model_len:,} tokens"
        if plan.memory and plan.memory.full_requests is None:
            return "has a cache whose size is not known"
        if (held := self.held_by(plan)) < self.users:
            return f"serves {held:,} of {self.users:,}"
        return (
            "holds the users only within the estimate's error" if self.held_by(plan, -1) < self.users else ""
        )
