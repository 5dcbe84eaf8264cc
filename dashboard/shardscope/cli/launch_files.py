"""`shardscope check --launch`: the launches in scripts, manifests and logs, as a gate before they are deployed."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardscope.cli import options, printing
from shardscope.cli.parsing import option, was_typed
from shardscope.core.errors import ShardscopeError
from shardscope.core.files import read_bytes
from shardscope.core.findings import Status, worst

if TYPE_CHECKING:
    from shardscope.launches.diagnosis import Diagnosis
    from shardscope.planning.plan import Plan

allow = option(
    "--allow",
    multiple=True,
    metavar="FLAG",
    help="Take a flag or variable of the launch that Shardscope does not model as harmless. May be repeated.",
)

_BEST_TO_WORST = (0, 3, 1, 2)
"""As among findings, a known failure outranks what we cannot tell."""


def check(
    files: Sequence[str], model: str | None, allowed: Sequence[str], flags: options.Flags, as_json: bool
) -> int:
    """The worst exit code of all the files counts. A file that cannot be read does not stop the others."""
    codes: list[int] = []
    reports: list[dict[str, object]] = []
    for file in files:
        try:
            judged = _judge(file, model, allowed, flags)
        except ShardscopeError as error:
            print(f"Error: {file}: {error}", file=sys.stderr)
            codes.append(2)
            reports.append({"file": file, "error": str(error)})
            continue
        worst_launch = max(judged, key=lambda each: _BEST_TO_WORST.index(_code(each)))
        codes.append(_code(worst_launch))
        reports.append({**_report(worst_launch), "file": file, "notes": _notes(worst_launch)})
        for each in () if as_json else judged:
            _print(file, each)
    if as_json:
        printing.print_json(reports if len(files) > 1 else reports[0])
    return max(codes, key=_BEST_TO_WORST.index)


def exit_code(plan: "Plan") -> int:
    return 0 if plan.works else 3 if plan.starts is None else 1


def _code(found: "Diagnosis") -> int:
    return exit_code(found.plan) if found.plan else 1 if found.findings else 3


def _judge(file: str, source: str | None, allowed: Sequence[str], flags: options.Flags) -> list["Diagnosis"]:
    from shardscope.engines.releases import parse_release
    from shardscope.launches.caller import Caller
    from shardscope.launches.diagnosis import MAX_LOG_BYTES, diagnose_launch, launches_with_evidence
    from shardscope.launches.evidence import Evidence
    from shardscope.launches.reading import PASTE_THE_COMMAND
    from shardscope.launches.transcript import engine_of
    from shardscope.model.loading import load_model

    overrides = {name: value for name, value in options.of_the_launch(flags).items() if was_typed(name)}
    gpu, engine, what_if = overrides.pop("gpu"), overrides.pop("engine", None), options.of_the_model(flags)
    python = overrides.pop("ask", None)
    caller = Caller.beside(
        Path(file).parent,
        model=load_model(source, **what_if) if source else None,
        gpu=gpu,
        engine=engine,
        allowed=tuple(allowed),
        is_gate=True,
        overrides=overrides,
        what_if=what_if,
    )
    found = list(launches_with_evidence(read_bytes(file, MAX_LOG_BYTES), caller))
    if not any(commands for _, commands in found):
        raise ShardscopeError(f"It holds no launch of vLLM or SGLang that can be read. {PASTE_THE_COMMAND}")
    release, judged = parse_release(engine) if engine else None, []
    for evidence, commands in found:
        if release and commands and release.engine != commands[0].engine:
            raise ShardscopeError(f"It launches {commands[0].engine}, but --engine names {release.engine}.")
        # What a log shows holds for its own release only.
        is_other = release and "=" in engine and engine_of(evidence.text)[1] not in ("", release.version)
        if commands or (evidence.failed and evidence.engine):
            judged.append(
                diagnose_launch(Evidence(evidence.text) if is_other else evidence, commands, caller)
            )
    return [_asked(each, python, engine) for each in judged] if python else judged


def _asked(found: "Diagnosis", python: str, engine: str | None) -> "Diagnosis":
    from shardscope.planning.asking import asked

    if not (found.plan and found.plan.written):
        return found
    plan, launch = found.plan, found.plan.written
    answer = asked(replace(plan, written=None), python, engine or plan.release.engine, printing.show_progress)
    return replace(found, plan=launch.judged(answer))


def _report(found: "Diagnosis") -> dict[str, Any]:
    if found.plan:
        return found.plan.to_dict()
    status = worst([Status.UNKNOWN, *(finding.status for finding in found.findings)])
    report = {
        name: value
        for name, value in found.to_dict().items()
        if name in ("schema", "model", "options", "findings")
    }
    return report | {
        "status": status.value,
        "starts": False if found.findings else None,
        "verdict": found.summary,
    }


def _notes(found: "Diagnosis") -> list[str]:
    from shardscope.launches.diagnosis import ASK_FOR_CONFIG

    quoted = [found.summary] if found.unexplained else []
    notes = [
        "Give the model's folder or config.json as MODEL." if note == ASK_FOR_CONFIG else note
        for note in found.notes
    ]
    return list(dict.fromkeys([*quoted, *notes, *(found.plan.notes if found.plan else ())]))


def _print(file: str, found: "Diagnosis") -> None:
    plan = found.plan
    printing.heading(file)
    printing.print_verdict(plan) if plan else printing.say(found.summary, bold=True)
    for note in _notes(found):
        if not (plan and note in plan.notes):
            printing.say(note, dim=True)
    printing.print_findings(plan.findings if plan else found.findings)
    if plan:
        printing.print_memory(plan)
        printing.print_fixes(plan.fixes())
