"""From an engine's answers to placements. Our rules only explain them, and add what lies past their end."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate
from textwrap import shorten

from shardscope.core.findings import Finding, Status, worst
from shardscope.core.numbers import gib, listed
from shardscope.engines.engine import ENGINE_RULES, all_rules, engine_of
from shardscope.engines.launch import Launch
from shardscope.engines.loading import Rules
from shardscope.engines.placement import DryRun, Placement, Placements
from shardscope.engines.rule import Stage
from shardscope.installed.answers import DOING, Answer
from shardscope.installed.geometry import footprint_of, split_of
from shardscope.installed.weights import Built, as_built, built_weights
from shardscope.model.weights import Role, Unsplit
from shardscope.sharding.geometry import Split

ENGINE = "ENGINE"
"""This stands for a rule's id on a finding that no rule of ours explains."""
_STARTING = ("config", "build", "cache", "profile", "allocate", "decode")


def placements_from(launch: Launch, whole: Answer, stages: Sequence[Answer]) -> Placements:
    """Place the weights by the answer for one GPU (`whole`) and the stages' answers, up to the first that stops."""
    model = as_built(launch.model, whole)
    launch = replace(launch, model=model)
    expected = _by_rules(launch)
    last = stages[-1]
    matrices = [matrix for answer in stages for matrix in answer.matrices]
    built = built_weights(model, matrices, whole.matrices) if last.matrices else []
    placed = {each.weight.name: _placed(launch, each, expected) for each in built}
    if last.outcome == "loads":
        findings = tuple(finding for placement in placed.values() for finding in placement.findings)
        past_loading = (
            replace(finding, weight=None)  # The engine may fuse its layers otherwise than we do.
            for finding in expected.findings
            if finding.weight not in placed and _lies_past(finding, Stage.SERVE)
        )
        return Placements(placed, (*past_loading, *findings), _rest(launch, placed, stages), model)

    # Nothing is known of the weights that it never finished.
    unfinished = {
        name: Placement(each.weight, each.split, each.kernel if placed else None, (), Status.UNKNOWN)
        for name, each in (placed or expected.weights).items()
    }
    if last.outcome == "inconclusive":
        failed = f"our stand-ins for the GPUs and the checkpoint failed while {launch.release.label} was"
        stop = _finding(Status.UNKNOWN, None, f"{failed} {DOING[last.stage]}, with {last.error.rstrip('.')}")
    else:
        stop = _refusal(last, unfinished, expected)
    if stop.rule == ENGINE and whole.outcome != "loads" and model.unchanged.origin == "preset":
        doubt = "a preset may lack a field that it needs, so ask about the checkpoint itself"
        stop = replace(stop, status=Status.UNKNOWN, message=f"{stop.message}; {doubt}")
    if stop.weight:
        unfinished[stop.weight] = replace(unfinished[stop.weight], findings=(stop,), status=stop.status)
    return Placements(unfinished, (stop,), None, model)


def dry_run_from(answer: Answer) -> DryRun:
    stage, refusal = answer.stage, None
    if answer.outcome == "loads":
        report = "Its dry run went through profiling, cache planning and a decode step."
    elif answer.outcome == "inconclusive":
        later = _STARTING[_STARTING.index(stage) :] if stage in _STARTING else _STARTING
        report = (
            f"Its dry run stopped for want of a stand-in ({shorten(answer.error, 80, placeholder=' …')}), "
            f"so these are not checked: {listed(DOING[each] for each in later)}."
        )
    else:
        report, refusal = f"Its dry run was refused while {DOING[stage]}.", _stopped(answer)
    if (found := answer.start) and found.request_bytes:
        report += (
            f" It chose {listed(found.attention) if found.attention else 'no attention'} with blocks of "
            f"{found.block_tokens:,} tokens, and a request of {found.length:,} takes {gib(found.request_bytes)}."
        )
    figures = found.model_dump(exclude={"page_bytes"}) if found else {}
    return DryRun("done" if answer.outcome == "loads" else stage, report, refusal, **figures)


def _finding(status: Status, weight: str | None, message: str, error: str | None = None) -> Finding:
    return Finding(ENGINE, status, weight, None, None, message, error)


def _by_rules(launch: Launch) -> Placements:
    """For an architecture that we lack, the rules of its formats still apply to the weights that were built."""
    if launch.model.described:
        return Rules().place(launch)
    return Rules().place(replace(launch, model=replace(launch.model, described=True, unmodelled=())))


@cache
def _stages(engine: str) -> dict[tuple[str, Status], Stage]:
    return {(rule.id_in(engine), rule.status): rule.stage for rule in all_rules() if rule.predicted}


def _lies_past(finding: Finding, unreached: Stage) -> bool:
    stages = {_stages(engine).get((finding.rule, finding.status)) for engine in ENGINE_RULES}
    return finding.status is Status.UNSAFE or (
        not finding.status.loads and bool(stages & {unreached, Stage.SERVE})
    )


def _placed(launch: Launch, built: Built, by_rules: Placements) -> Placement:
    weight, matrix = built
    expected = by_rules.weights.get(weight.name)
    expected_block = expected.split.block if expected and expected.split else None
    split = split_of(weight, matrix, launch.layout.tp, expected_block)
    findings = list(_changes(split, matrix.kernel))
    foreseen = expected and expected.split and _geometry(expected.split) == _geometry(split)
    if expected and expected.split and foreseen:
        # The rules know the parts' heads, where the zeros sit, and why.
        weight = replace(expected.weight, layers=weight.layers, format=weight.format)
        split = replace(expected.split, weight=replace(weight, parallel=expected.split.weight.parallel))
        findings = [finding for finding in expected.findings if finding.status.loads] or findings
    if expected and (foreseen or launch.model.described):
        unreached = Stage.SERVE if matrix.loader_ran else Stage.LOAD
        findings += [finding for finding in expected.findings if _lies_past(finding, unreached)]
    if all(finding.status.loads for finding in findings):
        vouched_for = matrix.loader_ran or (foreseen and expected and expected.status.loads)
        if matrix.truncated:
            message = f"{weight.name} loads without an error, but {matrix.truncated}"
            findings.append(_finding(Status.UNSAFE, weight.name, message))
        elif split.stays_cut and not vouched_for:
            message = f"the split cuts the scale blocks of {weight.name}, and its loader could not be run"
            findings.append(_finding(Status.UNKNOWN, weight.name, message))
    findings.sort(key=lambda finding: -finding.status.severity)
    footprint = footprint_of(split, matrix, engine_of(launch).ranks_per_copy(launch))
    status = worst(finding.status for finding in findings)
    return Placement(weight, split, matrix.kernel, tuple(findings), status, footprint)


def _geometry(split: Split) -> tuple[object, ...]:
    return split.shape, split.block, split.axis, split.ep_size


def _changes(split: Split, kernel: str) -> Iterator[Finding]:
    name = split.weight.name
    if split.padded:
        rows = sum(cut.total * cut.copies // split.tp_size for cut in split.rows)
        columns = split.columns.total * split.columns.copies // split.tp_size
        message = f"{name} is padded from {rows}×{columns} to {split.shape[0]}×{split.shape[1]} a rank, for {kernel}"
        yield _finding(Status.PADDED, name, message)
    if split.refined and split.block:
        message = f"the scales of {name} are refined to {split.block[0]}×{split.block[1]}"
        yield _finding(Status.REFINED, name, message)


def _rest(launch: Launch, placed: Mapping[str, Placement], stages: Sequence[Answer]) -> tuple[Unsplit, ...]:
    """Return what each stage holds besides the weights that are drawn, so that its total is the engine's own."""
    sizes = engine_of(launch).stage_sizes(launch.model.layer_count, len(stages))
    edges, rest = [0, *accumulate(sizes)], []
    for stage, answer in enumerate(stages):
        layers = range(edges[stage], edges[stage + 1])
        drawn = sum(
            placement.footprint.total * placement.copies_in(launch, stage, layers)
            for placement in placed.values()
            if placement.footprint
        )
        rest.append(Unsplit((layers.start,), max(0, answer.rank_bytes - drawn)))
    return tuple(rest)


def _refusal(answer: Answer, placed: Mapping[str, Placement], expected: Placements) -> Finding:
    numbers = set(map(int, re.findall(r"\d{1,12}", answer.error)))
    suspects = [name for name, each in placed.items() if _within(each, answer.failed_module)]

    def same_error(finding: Finding) -> bool:
        foretold = (finding.engine_error or "").partition("Error: ")[2] or finding.engine_error
        return bool(foretold and foretold.rstrip(".") in answer.error)

    refusals = [f for f in expected.findings if f.status is Status.REFUSED and f.weight in (None, *placed)]
    explaining = [
        finding
        for finding in refusals
        if same_error(finding)
        or (finding.size in numbers and finding.multiple in numbers)
        or (finding.weight in suspects and (finding.size in numbers or placed[finding.weight].split is None))
    ]
    if explaining:
        best = min(explaining, key=lambda finding: (finding.weight not in suspects, not same_error(finding)))
        return replace(best, engine_error=answer.error)
    if answer.stage == "config" or not suspects:
        return _stopped(answer)
    verb = "crashes" if answer.outcome == "crashed" else "stops"
    culprit = min(suspects, key=lambda name: not ((split := placed[name].split) and split.stays_cut))
    message = f"it {verb} at {culprit} while {DOING[answer.stage]}, in {answer.raised_in}"
    return _finding(Status.REFUSED, culprit, message, answer.error)


def _stopped(answer: Answer) -> Finding:
    message = f"it stops while {DOING[answer.stage]}, in {answer.raised_in}, with {answer.error.rstrip('.')}"
    return _finding(Status.REFUSED, None, message, answer.error)


def _within(placement: Placement, failed_module: str) -> bool:
    """Tell whether the weight is, or is inside, the module that the engine was working on."""
    weight, (*_, inside_layer) = placement.weight, re.split(r"\.\d+\.", failed_module, maxsplit=1)
    if weight.role is Role.VOCAB:
        return failed_module.endswith(weight.name)
    if (weight.role is Role.VISION) != bool(re.search("vis(ion|ual)", failed_module)):
        return False
    module = weight.fused_module.rpartition("{}.")[2]
    return bool(inside_layer) and f"{module}.".startswith(f"{inside_layer.removesuffix('.routed_experts')}.")
