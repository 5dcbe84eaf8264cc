"""The ways out of a pasted launch. Each is the user's own command, and is judged as that command."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from shardscope.advice.fixes import Fix, fixes, priced
from shardscope.advice.layouts import search_layouts
from shardscope.core.errors import ShardscopeError
from shardscope.core.findings import LOGGED_LACK_OF_MEMORY, Status
from shardscope.core.numbers import listed
from shardscope.engines.releases import Release, parse_release
from shardscope.launches.evidence import LogOutcome
from shardscope.launches.log_fixes import GARBLED, Change, by_variables, changes_for
from shardscope.planning.plan import Plan
from shardscope.planning.results import Fixes, Layouts

if TYPE_CHECKING:
    from shardscope.launches.pasted import PastedLaunch

_LACK_OF_MEMORY = LOGGED_LACK_OF_MEMORY | {"LOG-HOST"}


def fixes_of(launch: "PastedLaunch", plan: Plan, gpus: int | None) -> list[Fix]:
    log, count, command = launch.log_of(plan), max(gpus or 1, plan.layout.gpus), launch.commands[0]
    if plan.memory is None and plan.status is Status.UNKNOWN and not log.findings:
        return []
    predicted = launch.predicted(plan)

    def applied(changes: Iterable[Change]) -> Iterator[Fix]:
        for change in changes:
            with suppress(ShardscopeError):
                yield priced(change.kind, change.label, launch.changed(predicted, change), plan, count)

    found: list[Fix] = []
    for finding in [each for each in log.findings if not each.weight][:2]:
        found += applied(
            changes_for(finding.rule, dict(log.figures.get(finding.rule, {})), predicted, command)
        )
    mended, mends = launch.mended(predicted)
    if mends and not log.started:
        found.append(priced("flags", _sentence(mends), mended, plan, count))
    if _rules_see_the_failure(log, predicted):
        if predicted.status in (Status.REFUSED, Status.UNSAFE):
            found += applied(by_variables(predicted, command, {}))
        found += _by_the_rules(launch, predicted, gpus)
    distinct: dict[tuple[str, Release, int], Fix] = {}
    for fix in map(_mended, found):
        if fix.plan.starts is not False and not _failed_already(fix.plan, plan, log):
            distinct.setdefault((fix.plan.command, fix.plan.release, id(fix.plan.model)), fix)
    return list(distinct.values())


def _sentence(mends: Iterable[str]) -> str:
    text = listed(mends)
    return text[0].upper() + text[1:]


def _by_the_rules(launch: "PastedLaunch", predicted: Plan, gpus: int | None) -> Iterator[Fix]:
    """Where our own command starts because it limits the context or the batch, the user's gets the same limits."""
    helped = launch.predicted(predicted, helped=True)
    is_rescued = helped.works and not predicted.works
    if is_rescued and helped.memory and (limits := helped.memory.limits):
        words = {
            "max_model_len": f"a context of {helped.max_model_len:,} tokens",
            "max_num_seqs": "at most {:,} sequences at once",
        }
        label = _sentence(words.get(name, f"{name} {{}}").format(value) for name, value in limits.items())
        limited = helped.replace(**{name: value for name, value in limits.items() if value != "auto"})
        other = launch.rewritten(limited, LogOutcome(), limits).judged(limited)
        yield priced("context" if "max_model_len" in limits else "batch", label, other, predicted, gpus or 0)
    for fix in fixes(predicted if is_rescued else helped, gpus):
        yield replace(fix, plan=launch.judged(fix.plan))


def _mended(fix: Fix) -> Fix:
    """A fix also mends what would stop its own command, such as a flag that its release lacks."""
    if not any(finding.rule.startswith("CMD-") for finding in fix.plan.findings):
        return fix
    plan, mends = cast("PastedLaunch", fix.plan.written).mended(fix.plan)
    return replace(fix, plan=plan, label=", and ".join([fix.label, *mends]))


def layouts_for(plan: Plan, gpus: int, tokens: int, kept: Collection[str] = ()) -> Layouts:
    """The rules rank the layouts. Those of a pasted launch then get the user's command."""
    if (launch := cast("PastedLaunch | None", plan.written)) is None:
        return search_layouts(plan, gpus, tokens, kept)
    predicted = search_layouts(_with_the_logs_fix(launch, plan), gpus, tokens, kept)
    own = (launch.mended(each)[0] for each in predicted)
    found = Layouts((each for each in own if each.starts is not False), tokens=tokens)
    found.gpus, found.limit = gpus, None if found else plan
    found.closest = Fixes(replace(fix, plan=launch.mended(fix.plan)[0]) for fix in predicted.closest)
    return found


def _with_the_logs_fix(launch: "PastedLaunch", plan: Plan) -> Plan:
    """Another layout would run out of memory as the log's did, so it takes the first change that the log calls for."""
    base, log = launch.predicted(plan, helped=True), launch.log_of(plan)
    for rule in (
        each.rule for each in log.findings if each.rule in ("LOG-OOM", "LOG-OOM-WARMUP", "LOG-BUSY")
    ):
        for change in changes_for(rule, dict(log.figures.get(rule, {})), base, launch.commands[0]):
            if change.kind in ("batch", "memory"):
                return base.replace(**change.options)
    return base


def _rules_see_the_failure(log: LogOutcome, predicted: Plan) -> bool:
    """Otherwise they cannot say what would mend the one in the log."""
    rules = {finding.rule for finding in log.findings}
    if (log.started or log.has_room) and predicted.outcome[0] is Status.REFUSED:
        return False
    if not rules or log.findings[0].weight or GARBLED in rules:
        return True
    may_be_memory = not rules.isdisjoint({*_LACK_OF_MEMORY, "LOG-UNKNOWN"})
    return not predicted.works and (may_be_memory or not predicted.status.loads)


def _failed_already(other: Plan, plan: Plan, log: LogOutcome) -> bool:
    """The same command fails again on a release that is no later than its own, or that has no more memory."""
    if other.model is not plan.model or other.release == plan.release:
        return other.model is plan.model and other.command == plan.command
    if not log.release or other.launch.options != plan.launch.options:
        return False
    failed_in = parse_release(log.release)
    is_no_later = other.release == failed_in or plan.release.number < other.release.number < failed_in.number
    return is_no_later or any(finding.rule in _LACK_OF_MEMORY - {"LOG-OOM"} for finding in log.findings)
