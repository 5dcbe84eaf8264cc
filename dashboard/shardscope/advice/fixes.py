"""Ways out of a plan that fails, pads or is unsafe. Each has passed the whole check, and has its price."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from shardscope.advice import cache_fixes
from shardscope.advice.grid import divisors, ep_sizes
from shardscope.advice.leaving_out import without_blocking_weight
from shardscope.advice.padding import describe, grown, least_padding, other_formats, pad_command
from shardscope.advice.ranking import batch_limits
from shardscope.advice.search import MAX_SEARCH_GPUS, Search
from shardscope.core.errors import ShardscopeError
from shardscope.core.findings import Start, Status
from shardscope.core.formats import Block
from shardscope.core.numbers import GIB, gib, listed
from shardscope.engines.backends import AUTO, CHOICES
from shardscope.engines.kernels import KERNEL_NAMES
from shardscope.engines.loading import Rules
from shardscope.engines.releases import ENGINES, RELEASES
from shardscope.model.weights import Model, Role
from shardscope.model.what_if import what_if
from shardscope.planning.plan import Plan, plan_launch
from shardscope.sharding.layout import MAX_GPUS

_CAVEATS = {
    "release": "needs another release",
    "group": "needs a new checkpoint",
    "ignore": "needs a new checkpoint",
    "pad": "needs a new checkpoint, padded with zeros",
    "format": "needs a new checkpoint, quantized from the 16-bit weights at their own widths",
}
_OPTION_NAMES = {
    "moe_backend": "MoE back end",
    "linear_backend": "linear back end",
    "a2a_backend": "all-to-all back end",
}

Candidates = Iterable[tuple[str, Plan]]


@dataclass(frozen=True, slots=True)
class Fix:
    kind: str
    """This is flags, backend, dispatch, memory, context, cache, batch, graphs, dcp, ep, release, tp, dp, pp, group,
    ignore, pad, format, gpus, requests or preset."""
    label: str
    plan: Plan
    rank_bytes: int
    """The weights take this much of the fullest rank."""
    extra_bytes: int | None
    """The fullest rank holds this much more than before. It is None if there was no split before."""
    idle_gpus: int
    kernel: str | None
    """This kernel runs the weight at fault."""
    pad_command: str = ""
    """This command writes the padded checkpoint."""

    @property
    def memory(self) -> str:
        extra = self.extra_bytes or 0
        change = f" ({'+' if extra > 0 else '−'}{gib(abs(extra))})" if abs(extra) >= GIB / 10 else ""
        return gib(self.rank_bytes) + change

    @property
    def caveat(self) -> str:
        shorter = f"context cut to {self.plan.max_model_len:,} tokens" if self.plan.shortened else ""
        fp8 = "an FP8 cache changes the model's output" if self.plan.launch.has_fp8_cache else ""
        return "; ".join(filter(None, [_CAVEATS.get(self.kind, ""), shorter, fp8]))

    @property
    def price(self) -> str:
        parts = [f"{self.memory} a rank"]
        if self.idle_gpus:
            parts.append(f"{self.idle_gpus} GPUs idle" if self.idle_gpus > 1 else "1 GPU idle")
        parts.append(self.plan.status.value + (f" on {self.kernel}" if self.kernel else ""))
        return "; ".join(filter(None, [", ".join(parts), self.caveat])) + "."

    def to_dict(self) -> dict[str, Any]:
        fields = ("kind", "label", "price", "rank_bytes", "extra_bytes", "idle_gpus", "kernel", "pad_command")
        return {**{name: getattr(self, name) for name in fields}, "plan": self.plan.to_dict()}


def fixes(plan: Plan, gpus: int | None = None) -> list[Fix]:
    """Return the best fix of each kind, least disruptive first. `gpus` counts idle ones too."""
    if (
        (plan.status is Status.UNKNOWN and not plan.start_finding)
        or (plan.model.unmodelled and not plan.by_engine)
        or (plan.works and not _worth_fixing(plan))
    ):
        return []
    gpus = min(MAX_GPUS, max(gpus or 1, plan.layout.gpus))
    kinds: list[tuple[str, Candidates]] = [
        ("dispatch", _dispatch(plan)),
        ("backend", automatic_backends(plan)),
        ("memory", cache_fixes.memory_fractions(plan)),
        ("context", cache_fixes.shorter_context(plan)),
        ("cache", cache_fixes.fp8_cache(plan)),
        ("batch", cache_fixes.fewer_sequences(plan)),
        ("dcp", cache_fixes.context_parallel(plan)),
        ("ep", _expert_parallel(plan)),
        ("release", _releases(plan)),
        ("tp", _other_tp(plan, gpus)),
        ("dp", _data_parallel(plan, gpus)),
        ("pp", _pipeline(plan, gpus)),
        ("backend", forced_backends(plan) if plan.findings else ()),
        ("graphs", cache_fixes.no_graphs(plan)),
        ("group", _smaller_groups(plan)),
        ("ignore", _left_in_16_bits(plan)),
        ("pad", _padded_checkpoint(plan)),
    ]
    found: list[Fix] = []
    for kind, candidates in kinds:
        better = _first_better(plan, candidates, may_shorten=kind == "release")
        if better and not any(_same(fix.plan, better[1]) for fix in found):
            found.append(priced(kind, *better, plan, gpus))
    if found and found[-1].kind == "pad" and (better := _first_better(plan, other_formats(plan))):
        found.append(priced("format", *better, plan, gpus))
    if not plan.works and all(fix.kind in (*_CAVEATS, "context", "cache") for fix in found):
        found = [*_searched(plan, gpus, found), *found]
    # Where several users were asked for, their context is part of the need.
    gives_up = "context" if plan.launch.cache.requests > 1 else None
    return sorted(found, key=lambda fix: (fix.kind == gives_up, fix.plan.launch.has_fp8_cache))


def _first_better(
    plan: Plan, candidates: Candidates, *, may_shorten: bool = False
) -> tuple[str, Plan] | None:
    """Return the first that improves on `plan`. Unless it `may_shorten`, one with a shorter context comes last."""
    shortened = None
    for label, other in candidates:
        if _improves(plan, other):
            if may_shorten or not other.shortened:
                return label, other
            shortened = shortened or (label, other)
    return shortened


def _worth_fixing(plan: Plan) -> bool:
    return plan.shortened or any(
        finding.weight and plan.weights[finding.weight].weight.role is not Role.VOCAB
        for finding in plan.findings
    )


def _improves(plan: Plan, other: Plan) -> bool:
    if not (plan.works and other.works):
        return other.works
    if other.max_model_len < plan.max_model_len and other.shortened:
        return False
    if plan.shortened and (not other.shortened or other.max_model_len >= 1.5 * plan.max_model_len):
        return True
    return other.status.severity < plan.status.severity or 2 * (other.padding_bytes or 0) < (
        plan.padding_bytes or 0
    )


def _same(one: Plan, other: Plan) -> bool:
    return one.model is other.model and one.chosen == other.chosen


def priced(kind: str, label: str, other: Plan, plan: Plan, gpus: int) -> Fix:
    held = other.memory.fullest.total if other.memory else 0
    extra = held - plan.memory.fullest.total if plan.memory else None
    at_fault = plan.worst_weight and other.weights.get(plan.worst_weight.weight.name)
    return Fix(
        kind,
        label,
        other,
        held,
        extra,
        max(0, gpus - other.layout.gpus),
        at_fault.kernel if at_fault else None,
        pad_command(plan, other) if kind == "pad" else "",
    )


def _dispatch(plan: Plan) -> Iterator[tuple[str, Plan]]:
    if plan.engine.has_dispatch_dtype and plan.backends.a2a != AUTO:
        yield "Dispatch in BF16", plan.replace(dispatch_dtype="bf16")


def _with_backends(plan: Plan, options: Iterable[str], choice: Any) -> Plan:
    return plan.replace(**dict.fromkeys(options, choice))


def automatic_backends(plan: Plan) -> Iterator[tuple[str, Plan]]:
    forced = [option for option in _OPTION_NAMES if plan.options[option] != AUTO]
    if len(forced) > 1:
        yield "Automatic back ends", _with_backends(plan, plan.backends.to_dict(), AUTO)
    for option in forced:
        yield f"Automatic {_OPTION_NAMES[option]}", _with_backends(plan, [option], AUTO)


def forced_backends(plan: Plan) -> Iterator[tuple[str, Plan]]:
    at_fault = plan.worst_weight
    if at_fault and at_fault.split:
        option = "moe_backend" if at_fault.weight.experts else "linear_backend"
        for name in CHOICES[plan.release.engine][option][1:]:
            yield f"Force {KERNEL_NAMES[name]}", _with_backends(plan, [option], name)


def _expert_parallel(plan: Plan) -> Iterator[tuple[str, Plan]]:
    layout = plan.layout
    for ep in reversed(ep_sizes(plan, layout.tp, layout.dp)):
        if ep != layout.ep:
            label = f"Expert parallelism (EP{ep})" if ep > 1 else "Turn expert parallelism off"
            yield label, plan.replace(ep=ep)


def _releases(plan: Plan) -> Iterator[tuple[str, Plan]]:
    """Yield the later releases, and then the earlier ones, each with the nearest first."""
    engine = plan.release.engine
    rejected_flag = cache_fixes.stopped_by(plan, Start.FLAG)
    if (plan.status.loads and not rejected_flag) or plan.fits is False:
        return
    earlier = [version for version in RELEASES[engine] if plan.release.since(version)]
    tries = [("from", version) for version in RELEASES[engine][len(earlier) :]]
    if plan.status is Status.REFUSED or cache_fixes.meets_defect(plan):
        tries += [("up to", version) for version in reversed(earlier)]
    for bound, version in tries:
        label = f"Loads {bound} {ENGINES[engine]} {version.removesuffix('.0')}"
        yield label, plan.replace(engine=f"{engine}=={version}")


def _resized(plan: Plan, tp: int, *, ep: int = 1, **sizes: Any) -> tuple[str, Plan]:
    sizes = {"dp": 1, "pp": 1, "attention_dp": 1, "replicas": 1, **sizes}
    dcp = plan.launch.cache.dcp
    other = plan.replace(**sizes, tp=tp, ep=ep, dcp=1 if tp // sizes["attention_dp"] % dcp else dcp)
    return other.layout.label, other


def _other_tp(plan: Plan, gpus: int) -> Iterator[tuple[str, Plan]]:
    """Yield other TP sizes: first those that leave the fewest GPUs idle, and of those the nearest."""
    sizes = [
        tp
        for tp in range(1, min(gpus, 64) + 1)
        if tp != plan.layout.tp or plan.layout.dp * plan.layout.pp > 1
    ]
    for tp in sorted(sizes, key=lambda tp: (gpus % tp, abs(tp - plan.layout.tp))):
        for ep in ep_sizes(plan, tp, 1):
            label, other = _resized(plan, tp, ep=ep, replicas=gpus // tp)
            yield f"{gpus // tp} replicas of {label.partition(' ')[2]}" if gpus // tp > 1 else label, other


def _data_parallel(plan: Plan, gpus: int) -> Iterator[tuple[str, Plan]]:
    """Put attention and shared experts on fewer ranks, while all ranks share out the routed experts."""
    for copies in divisors(gpus)[1:] if plan.model.experts else ():
        if plan.engine.has_attention_dp:
            yield _resized(plan, gpus, attention_dp=copies, ep=gpus)
        else:
            yield _resized(plan, gpus // copies, dp=copies, ep=gpus)


def _pipeline(plan: Plan, gpus: int) -> Iterator[tuple[str, Plan]]:
    for pp in divisors(gpus)[1:]:
        for ep in ep_sizes(plan, gpus // pp, 1):
            yield _resized(plan, gpus // pp, ep=ep, pp=pp)


@lru_cache(maxsize=32)
def _requantized(model: Model, block: Block) -> Model | None:
    try:
        return what_if(model, block=block)
    except ShardscopeError:
        return None


def _smaller_groups(plan: Plan) -> Iterator[tuple[str, Plan]]:
    format = plan.model.main_format
    for side in (64, 32):
        block = (side if format.kind == "fp8_block" else 1, side)
        if side < format.group and plan.memory and (model := _requantized(plan.model, block)):
            size = f"{side}×{side} blocks" if block[0] > 1 else f"groups of {side}"
            yield f"Requantize with {size}", plan.replace(model=model)


def _left_in_16_bits(plan: Plan) -> Iterator[tuple[str, Plan]]:
    if found := without_blocking_weight(plan):
        yield f"Leave {listed(found[0])} in 16 bits", found[1]


def _padded_checkpoint(plan: Plan) -> Iterator[tuple[str, Plan]]:
    if padded := least_padding(plan):
        yield f"Pad {describe(grown(plan.model, padded.model))}", padded


def _searched(plan: Plan, gpus: int, found: list[Fix]) -> Iterator[Fix]:
    """No one change meets the need as it stands: yield the best of the whole search, on more GPUs if it must be."""
    automatic = _with_backends(plan, plan.backends.to_dict(), AUTO)
    # An installed engine takes seconds for an answer, so it is asked only about what the rules find.
    search = Search(automatic if plan.model.unmodelled else plan_launch(automatic.launch, Rules()))
    has_fp8_fix = any(fix.kind == "cache" for fix in found)
    may_grow = (plan.fits is False or plan.lacks_room) and not has_fp8_fix
    larger = [2**power for power in range(gpus.bit_length(), 7)] if may_grow else []
    for count in (gpus, *larger) if gpus <= MAX_SEARCH_GPUS else ():
        others = (plan.replace(**each.launch.options) for each in search.plans(count))
        if best := next((each for each in others if each.works), None):
            label = best.label + ", automatic back ends" * (best.backends != plan.backends)
            if best.launch.cache.max_num_seqs != plan.launch.cache.max_num_seqs:
                label += f", {batch_limits(best)} a step"
            if count > gpus:
                yield priced("gpus", f"{best.layout.gpus} GPUs: {label}", best, plan, gpus)
            elif not (has_fp8_fix and best.launch.has_fp8_cache):
                yield priced("tp", label, best, plan, gpus)
            return
