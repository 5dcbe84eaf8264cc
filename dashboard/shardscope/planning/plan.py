"""The Plan: the one value that pictures, tables, JSON and kernels all read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol

from shardscope.core.findings import LOGGED_LACK_OF_MEMORY, Finding, Start, Status, worst
from shardscope.core.gpu import Gpu
from shardscope.engines.backends import Backends
from shardscope.engines.commands import invocations
from shardscope.engines.engine import ENGINE_RULES, Engine
from shardscope.engines.invocation import Invocation, script
from shardscope.engines.launch import Launch
from shardscope.engines.placement import DryRun, Placement, Source
from shardscope.engines.releases import Release
from shardscope.engines.resolving import resolve_launch
from shardscope.model.tensors import Tensors
from shardscope.model.weights import Model, Role
from shardscope.planning import verdict
from shardscope.planning.fitting import fitted, safer_flag, with_options
from shardscope.planning.memory import Account, Memory
from shardscope.planning.results import Fixes, TabularPlan
from shardscope.planning.starting import flag_finding, start_finding
from shardscope.sharding.layout import Layout

if TYPE_CHECKING:
    from shardscope.advice.fixes import Fix
    from shardscope.advice.sizes import NearestSizes

__all__ = ["Plan", "plan_launch"]

SCHEMA = 1
_ABOUT_ROOM: Mapping[str, str] = {
    Start.WEIGHTS: "too big",
    Start.ROOM: "no room",
    Start.STATES: "no room",
    Start.REQUESTS: "no room",
    Start.MARGIN: "tight",
}


class Origin(Protocol):
    """An origin is a launch that someone wrote. It gives a plan its command, and any finding about that."""

    def judged(self, plan: "Plan") -> "Plan": ...

    def command(self, plan: "Plan") -> str: ...

    def notes(self, plan: "Plan") -> tuple[str, ...]: ...

    def fixes(self, plan: "Plan", gpus: int | None) -> tuple["Fix", ...]: ...


@dataclass(frozen=True, eq=False, repr=False)
class Plan(TabularPlan):
    """A plan says what an engine will do with a model in a layout. Build one with `shardscope.plan`."""

    launch: Launch
    weights: Mapping[str, Placement]
    findings: tuple[Finding, ...]
    """The worst comes first, and of equally bad ones the one that the engine meets first."""
    status: Status
    memory: Memory | None
    source: Source
    """It gave this verdict, and gives those of the plans made from it."""
    by_engine: bool = field(default=False, kw_only=True)
    """An installed engine gave this verdict, not our rules."""
    written: Origin | None = field(default=None, kw_only=True)
    account: Account | None = field(default=None, kw_only=True)
    """It gives the memory of the same weights with other options of the cache."""
    run: DryRun | None = field(default=None, kw_only=True)
    """This is the installed engine's dry run of the start, whose figures take the place of our estimates."""

    @property
    def model(self) -> Model:
        return self.launch.model

    @property
    def gpu(self) -> Gpu:
        return self.launch.gpu

    @property
    def layout(self) -> Layout:
        return self.launch.layout

    @property
    def release(self) -> Release:
        return self.launch.release

    @property
    def engine(self) -> Engine:
        return ENGINE_RULES[self.release.engine]

    @property
    def backends(self) -> Backends:
        return self.launch.backends

    @property
    def memory_fraction(self) -> float:
        """It is the one given, or else the release's own."""
        return self.engine.fraction(self.launch)

    @property
    def default_memory_fraction(self) -> float:
        return self.engine.limits.default_fraction(self.launch)

    @property
    def budget_bytes(self) -> int:
        """The engine may use this much of a GPU's memory."""
        return self.engine.budget_bytes(self.launch)

    @property
    def max_model_len(self) -> int:
        """`command` serves this context length."""
        return self.memory.length if self.memory else self.launch.cache.max_model_len or self.full_context

    @property
    def full_context(self) -> int:
        """The engine takes this context length if a command names none."""
        return self.engine.limits.full_context(self.launch)

    @property
    def shortened(self) -> bool:
        """No length was given and the full context does not fit, so `command` serves a shorter one."""
        return bool(self.memory and self.memory.shortened)

    @property
    def fits(self) -> bool | None:
        """The fullest rank's weights are within `memory_fraction`. It is None where no split exists."""
        return self.memory.fits if self.memory else None

    @cached_property
    def start_finding(self) -> Finding | None:
        """This may keep a launch from serving although no weight is refused. Its rule is a `Start`."""
        if self.status is Status.REFUSED or (self.written and self.status is Status.UNKNOWN):
            return None
        if (flag := flag_finding(self.launch)) or not (self.status.loads and self.memory):
            return flag
        found = start_finding(self.launch, self.memory)
        if found and found.rule == Start.MARGIN and self.account:
            safer = safer_flag(self.launch, self.account, self.memory)
            return replace(found, message=f"{found.message}; {safer} would make it safe") if safer else found
        return found

    @property
    def lacks_room(self) -> bool:
        """The weights or the cache do not fit, or may not."""
        return bool(self.start_finding and self.start_finding.rule in _ABOUT_ROOM)

    @property
    def ran_out_of_memory(self) -> bool:
        """Its log shows that a GPU's memory fell short, whatever the estimate says."""
        return bool(self.findings) and self.findings[0].rule in LOGGED_LACK_OF_MEMORY

    @property
    def memory_is_the_cause(self) -> bool:
        """By the estimate or by its log, it lacks memory, and how much it holds is known."""
        return bool(self.memory) and (self.lacks_room or self.ran_out_of_memory)

    @property
    def outcome(self) -> tuple[Status, str]:
        """This status and word judge the whole start, where that of the weights would look like good news."""
        if (found := self.start_finding) is None:
            return self.status, self.status.value
        wanted = self.launch.cache.requests
        if self.comes_up and (served := self.requests_at(self.max_model_len)) < wanted:
            return found.status, f"serves {served:,} of {wanted:,}"
        return found.status, _ABOUT_ROOM.get(found.rule, found.status.value)

    @property
    def comes_up(self) -> bool:
        """The server starts, though it may hold fewer requests than were asked for."""
        if (found := self.start_finding) is None:
            return self.works
        return found.rule in (Start.REQUESTS, Start.MARGIN) and bool(
            self.memory and self.memory.surely_starts
        )

    def requests_at(self, length: int, error: int = 0) -> int:
        """Estimate how many requests of `length` tokens the server holds at once, within its batch limit.

        An `error` of -1 or 1 gives the ends of the estimate's range.
        """
        if not (self.status.loads and self.memory and self.account):
            return 0
        sequences = self.launch.cache.max_num_seqs or self.memory.max_sequences
        memory = self.memory
        if length != memory.length:
            launch = with_options(self.launch, max_num_seqs=sequences)
            run = self.run if self.run and self.run.request_bytes else None
            memory = self.account.memory(launch, length, reserved_for=max(length, memory.length), run=run)
        held = memory.whole_requests(error)
        return min(held, sequences * memory.caches) if sequences else held

    @property
    def cache_type(self) -> str:
        """The keys and values are really kept in this type, whatever the flag says."""
        fixed = {cache.value_bytes for cache in self.model.caches if not cache.recurrent}
        return "FP8" if self.launch.has_fp8_cache or (1 in fixed and 0 not in fixed) else "16-bit"

    @property
    def states_need(self) -> bool:
        """A number of users or a context length was asked for."""
        return self.launch.cache.requests > 1 or self.launch.cache.max_model_len is not None

    @property
    def label(self) -> str:
        """The label names the layout and what else changes how it runs, such as 'TP8 DCP8, FP8 cache'."""
        dcp = self.launch.cache.dcp
        return self.layout.label + f" DCP{dcp}" * (dcp > 1) + ", FP8 cache" * self.launch.has_fp8_cache

    @property
    def starts(self) -> bool | None:
        """`command` should reach a serving state, with room for `requests`. It is None if that is unknown."""
        if {self.status, self.outcome[0]} & {Status.REFUSED, Status.UNSAFE}:
            return False
        return True if self.works and self.memory and self.memory.full_requests is not None else None

    @property
    def works(self) -> bool:
        """It loads and fits, and nothing that we know of keeps it from serving."""
        return self.status.loads and self.memory is not None and self.start_finding is None

    @property
    def weight_bytes(self) -> int | None:
        """Rank 0 holds this much after loading: weights, scales and padding."""
        return self.memory.stages[0].held.total if self.memory else None

    @property
    def padding_bytes(self) -> int | None:
        """Padding adds this much to the fullest rank."""
        return self.memory.fullest.padding if self.memory else None

    @cached_property
    def invocations(self) -> tuple[Invocation, ...]:
        """`command` starts these processes."""
        return invocations(self.launch, **(self.memory.limits if self.memory else {}))

    @cached_property
    def command(self) -> str:
        return self.written.command(self) if self.written else script(self.invocations)

    @property
    def verdict(self) -> str:
        return verdict.sentence(self.launch, self.status, self.findings, self.memory, self.start_finding)

    @property
    def evidence(self) -> str:
        if self.findings and self.findings[0] in Tensors.of(self.model.documents).findings:
            return "Computed from the headers of the checkpoint's own files."
        if self.findings and self.findings[0].rule.startswith(("CMD-", "LOG-")):
            return "From the text that was given."
        return self.source.evidence(self.launch, self.status, self.run)

    @property
    def notes(self) -> tuple[str, ...]:
        own = self.written.notes(self) if self.written else ()
        return own + verdict.notes(self.launch, self.memory if self.works else None, self.by_engine)

    @cached_property
    def worst_weight(self) -> Placement | None:
        """The verdict is about this weight. With nothing to report, it is the largest."""
        named = next((finding.weight for finding in self.findings if finding.weight), None)
        if (named and self.weights[named].weight.role is not Role.VOCAB) or (named and not self.status.loads):
            return self.weights[named]
        weights = self.weights.values()
        return max(weights, key=lambda each: (each.weight.format.quantized, each.weight.values), default=None)

    def partner(self, name: str) -> Placement | None:
        """Return the down projection that follows a gate/up weight, and the other way round."""
        weight = self.weights[name].weight
        pair = ("gate_up_proj", "up_proj", "down_proj")
        if weight.projection not in pair:
            return None
        wanted = pair[:2] if weight.projection == "down_proj" else pair[2:]
        others = (placed for placed in self.weights.values() if placed.weight.section == weight.section)
        return next(
            (p for p in others if p.weight.projection in wanted and p.weight.layers[:1] == weight.layers[:1]),
            None,
        )

    @property
    def options(self) -> dict[str, Any]:
        """These keywords of `shardscope.plan` give this plan again."""
        return {**self.chosen, "memory_fraction": self.memory_fraction}

    @property
    def chosen(self) -> dict[str, Any]:
        """These are `options`, but a memory fraction left to the release is None, so that it follows a change."""
        gpu = self.gpu.id if self.gpu.shipped else self.gpu.to_dict()
        return {"gpu": gpu, "engine": str(self.release), **self.launch.options}

    def replace(self, *, model: Model | None = None, **options: Any) -> "Plan":
        options = {**self.chosen, "passed": self.launch.passed, **options}
        other = plan_launch(resolve_launch(model or self.model, **options), self.source)
        return self.written.judged(other) if self.written else other

    def fixes(self, *, gpus: int | None = None) -> Fixes:
        """Return the ways out that pass the whole check, on `gpus` GPUs if there are more than this plan uses."""
        from shardscope.advice.fixes import fixes  # Fixes are made of plans.

        return Fixes(self.written.fixes(self, gpus) if self.written else fixes(self, gpus))

    def nearest_sizes(self, dimension: str, *, tp: Sequence[int] | None = None) -> "NearestSizes":
        """Find the nearest values of a config field that shard at each of the sizes `tp`, or at this plan's."""
        from shardscope.advice.sizes import nearest_sizes

        return nearest_sizes(self, dimension, [self.layout.tp] if tp is None else tp)

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "model": self.model.name,
            "options": self.options,
            "status": self.status.value,
            "fits": self.fits,
            "weight_bytes": self.weight_bytes,
            "verdict": self.verdict,
            "evidence": self.evidence,
            "notes": list(self.notes),
            "command": self.command,
            "findings": [finding.to_dict() for finding in self.findings],
            "starts": self.starts,
            "memory": self.memory.to_dict() if self.memory else None,
            **({"dry_run": self.run.to_dict()} if self.run else {}),
        }

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "weights": dict(self.weights)}  # A read-only view cannot be pickled.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, weights=MappingProxyType(state["weights"]))

    def __repr__(self) -> str:
        return f"<Plan {self.model.name}, {self.layout.label} on {self.gpu.name}. {self.verdict}>"


def plan_launch(launch: Launch, source: Source) -> Plan:
    placements = source.place(launch)
    if placements.model:
        launch = replace(launch, model=placements.model)
    weights = MappingProxyType(dict(placements.weights))

    def order(finding: Finding) -> tuple[int, int]:
        about = weights[finding.weight] if finding.weight and finding.status.loads else None
        cost = about.footprint.padding * about.weight.count if about and about.footprint else 0
        return -finding.status.severity, -cost

    findings = tuple(sorted((*Tensors.of(launch.model.documents).findings, *placements.findings), key=order))
    status = worst(finding.status for finding in findings)
    account, run = Account.of(launch, placements), None
    memory = fitted(launch, account) if account else None
    if account and memory and placements.by_engine and status.loads and memory.fits:
        run = source.dry_run(launch, memory.limits)
        if run and run.refusal:
            findings, status = (run.refusal, *findings), run.refusal.status
        elif run and run.request_bytes:
            memory = fitted(launch, account, run)
    return Plan(
        launch,
        weights,
        findings,
        status,
        memory,
        source,
        by_engine=placements.by_engine,
        account=account,
        run=run,
    )
