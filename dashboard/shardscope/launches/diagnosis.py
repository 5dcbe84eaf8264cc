"""From a pasted error, log or command to the cause, the layer at fault and the ways out."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from shardscope.advice.fixes import Fix
from shardscope.core.errors import ShardscopeError
from shardscope.core.files import check_size, decode
from shardscope.core.findings import Finding
from shardscope.engines.releases import parse_release
from shardscope.engines.vllm.limits import fraction_of
from shardscope.launches.caller import Caller
from shardscope.launches.clues import Clues, clues_in
from shardscope.launches.evidence import Evidence, LogOutcome, evidence_in
from shardscope.launches.failures import advice_for
from shardscope.launches.log_fixes import garbled
from shardscope.launches.mending import straightened
from shardscope.launches.options import options_of
from shardscope.launches.parsed import Commands
from shardscope.launches.pasted import PastedLaunch, launch_of, pasted_plan, unknown
from shardscope.launches.reading import PASTE_THE_COMMAND, launches_in
from shardscope.launches.refusals import rejected
from shardscope.launches.reproduction import LIKELY_GPUS, finding_behind, reproduce
from shardscope.launches.transcript import as_logged, by_service, is_log
from shardscope.launches.unread import is_waived
from shardscope.model.loading import ModelSource, load_model
from shardscope.model.weights import Model
from shardscope.planning.plan import SCHEMA, Plan
from shardscope.planning.planner import GpuSource

MAX_LOG_BYTES = 16 * 2**20
MAX_SERVICES = 100
NOT_KNOWN = "This is not a shape rule that we know."
NOTHING_FOUND = f"The text holds no error, and no launch that Shardscope can read. {PASTE_THE_COMMAND}"
LEFT_ASIDE = "The command in the text was left aside."
ASK_FOR_CONFIG = "Give the model's config.json to see the verdict, the layer at fault and the fixes."


@dataclass(frozen=True, repr=False)
class Diagnosis:
    findings: tuple[Finding, ...]
    """The findings are the text's errors that we know. With `plan`, those of a rule name the weight."""
    plan: Plan | None
    """The plan is the launch that gives those errors, or the one that a pasted command describes."""
    model: str | None
    """The text names the model so."""
    options: Mapping[str, Any]
    """The text itself gives these keywords of `shardscope.plan`."""
    notes: tuple[str, ...]
    unexplained: str = ""
    """An error that we do not know stopped the launch."""
    no_model: str = ""
    """The model cannot be had for this reason."""
    supposing: str = ""
    """The headline starts with these words if another model was taken for one that could not be read."""

    @property
    def summary(self) -> str:
        if self.unexplained and not self.findings:
            return f"The text holds an error that Shardscope cannot explain: {self.unexplained}"
        if self.findings:
            message = self.findings[0].message
            words = f"{message if self.findings[0].weight else message[0].upper() + message[1:]}."
        else:
            words = self.plan.verdict if self.plan else self.no_model or NOT_KNOWN
        return f"{self.supposing}: {words}" if self.supposing and self.plan else words

    @property
    def explained(self) -> bool:
        return bool(self.findings or (self.plan and not self.unexplained))

    def fixes(self) -> tuple[Fix, ...]:
        return self.plan.fixes() if self.plan else ()

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "summary": self.summary,
            "findings": [finding.to_dict() for finding in self.findings],
            "model": self.model,
            "options": dict(self.options),
            "notes": list(self.notes),
            "plan": self.plan and self.plan.to_dict(),
            "fixes": [fix.to_dict() for fix in self.fixes()],
        }

    def __repr__(self) -> str:
        return f"<Diagnosis: {self.summary}>"


def explain(
    log: str | bytes,
    *,
    model: ModelSource | None = None,
    gpu: GpuSource | None = None,
    engine: str | None = None,
    allow: Sequence[str] = (),
) -> Diagnosis:
    """Explain an error, a whole log or a launch: a command, a script or a manifest.

    A model that the text names is read from its path, the presets or the Hub. What neither the text nor the
    keywords say is inferred from the error's numbers, and `notes` says so. The flags in `allow` are taken as harmless.

    >>> ss.explain("vllm serve MiniMaxAI/MiniMax-M2.5 -tp 8", gpu="h100", engine="vllm==0.26.0").plan.starts
    False
    """
    known = None if model is None else load_model(model)
    allowed = (allow,) if isinstance(allow, str) else tuple(allow)
    return diagnose(log, Caller.beside(Path(), model=known, gpu=gpu, engine=engine, allowed=allowed))


def diagnose(log: str | bytes, caller: Caller) -> Diagnosis:
    """The diagnosis is of the last launch in the text that failed or, if none did, of the last."""
    found = list(launches_with_evidence(log, caller))
    evidence, commands = max(reversed(found), key=lambda each: (each[0].failed, bool(each[1])))
    diagnosis = diagnose_launch(evidence, commands, caller)
    if (count := sum(bool(commands) for _, commands in found)) > 1:
        which = "the last that failed" if evidence.failed else "the last"
        note = f"The text holds {count} different launches, and this is {which}."
        return replace(diagnosis, notes=(*diagnosis.notes, note))
    return diagnosis


def launches_with_evidence(log: str | bytes, caller: Caller) -> Iterator[tuple[Evidence, Commands]]:
    """A log in which no launch can be read comes with no commands."""
    if not isinstance(log, str | bytes):
        raise ShardscopeError(f"The log must be text, not {type(log).__name__}.")
    check_size(len(log), MAX_LOG_BYTES, "The log")
    text = decode(log, "The log")
    if caller.is_gate and isinstance(log, bytes) and re.match(rb"#![^\n]*sh\r\n", log):
        raise ShardscopeError("The script has Windows line ends, and no shell would run it. Save it with LF.")
    if not text.strip():
        raise ShardscopeError("There is nothing to explain: the text is empty.")
    has_log = is_log(logged := as_logged(text))
    is_exact = caller.is_gate and not has_log
    text = text if is_exact else straightened(logged)
    if len(logs := by_service(text) if has_log else [text]) > MAX_SERVICES:
        raise ShardscopeError(f"The text holds the logs of more than the limit of {MAX_SERVICES} containers.")
    for each in logs:
        evidence = Evidence(each) if is_exact else evidence_in(each)
        source = evidence.text if has_log else each
        try:
            launches = launches_in(source, caller.read_file, may_mend=not caller.is_gate)
        except ShardscopeError as error:
            if caller.is_gate or not evidence.failed:
                raise
            launches, evidence = [], replace(evidence, notes=(f"{LEFT_ASIDE} {error}", *evidence.notes))
        launches = [own for own in launches if not is_waived(own[0].suspect, caller.allowed)]
        if len(launches) > 1:  # A server that came up does not vouch for the others in the same text.
            evidence = replace(evidence, started=False, has_room=False)
        yield from ((evidence, commands) for commands in launches or [()])


def diagnose_launch(evidence: Evidence, commands: Commands, caller: Caller) -> Diagnosis:
    clues = clues_in(evidence, commands, caller)
    command, notes = clues.commands[0] if commands else None, clues.notes
    findings = (*(error.finding(clues.engine) for error in evidence.errors), *evidence.failures)
    plan, model, supposing, no_model = None, None, "", ""
    try:
        model, supposing = _model(clues, caller)
        if model:
            plan, findings = _plan(model, evidence, clues, findings, caller)
    except ShardscopeError as error:
        if model and not evidence.failed:
            raise
        notes += [f"{LEFT_ASIDE} {error}"] if model else [str(error)] if findings else []
        no_model = "" if model else str(error)
    if model is None and command:
        findings += tuple(finding for _, finding in rejected(command, parse_release(clues.release)))
    if plan is None and evidence.garbles:
        findings += (garbled(None, None),)
        notes += [] if command else ["Give the command too, to see which of these it has."]
    if model and not (plan or command) and evidence.failures:
        on_screen = "The controls do not show this launch. " if caller.on_screen else ""
        notes.append(f"{on_screen}Give the command that started {clues.model or 'it'} too, to get fixes.")
    if model is None and (command or clues.model or evidence.errors):
        notes.append(ASK_FOR_CONFIG)
    if plan and not caller.on_screen and (launch := launch_of(plan)) and (names := launch.waivable(plan)):
        notes.insert(0, f"If you know that to be harmless, say so with {_waivers(names)}.")
    elif command and command.suspect:
        notes[:] = [f"If it starts none, say so with {_waivers([command.suspect])}."]
    if not (command or evidence.failed or evidence.garbles):
        notes.append(NOTHING_FOUND)
    remarks = plan.written.notes(plan) if plan and plan.written else command.remarks if command else ()
    notes = [*_advice(evidence, clues, plan), *remarks, *notes, *evidence.notes]
    stated = _stated(clues, plan) if command else {}
    if command or evidence.engine or caller.engine:
        stated["engine"] = clues.release
    unexplained = evidence.unexplained
    return Diagnosis(findings, plan, clues.model, stated, tuple(notes), unexplained, no_model, supposing)


def _waivers(names: Sequence[str]) -> str:
    return shlex.join(word for name in names for word in ("--allow", name))


def _model(clues: Clues, caller: Caller) -> tuple[Model | None, str]:
    """The words say what was supposed of the model. The one on screen never stands in for one that is named."""
    command = clues.commands[0] if clues.commands else None
    if command and command.unread and not command.arguments:
        raise ShardscopeError(f"No verdict: {command.unread[0].message}.")
    if caller.model is None and clues.model:
        model, supposing = caller.named_model(command.host_path(clues.model) if command else clues.model)
        if supposing:
            remark = f"The path could not be read, so it is taken for {model.name} by its name."
            clues.commands = tuple(replace(each, remarks=(*each.remarks, remark)) for each in clues.commands)
        return model, supposing
    known = caller.model or (caller.on_screen.model if caller.on_screen else None)
    if known is None and command:
        unresolved = (f"{word.text[:80]} is not known" for word in command.arguments if not word.known)
        causes = [*(each.message for each in command.unread), *unresolved][:2]
        raise ShardscopeError(f"{', and '.join(['The launch names no model', *causes])}.")
    return known, ""


def _plan(
    model: Model, evidence: Evidence, clues: Clues, findings: tuple[Finding, ...], caller: Caller
) -> tuple[Plan | None, tuple[Finding, ...]]:
    """The findings come back with the weight behind each, beside the launch's plan. The clues gain notes."""
    if reproduced := reproduce(model, list(evidence.errors), clues):
        plan, as_stated = reproduced
        behind = (finding_behind(each, plan) or each.finding(clues.engine) for each in evidence.errors)
        findings = (*behind, *evidence.failures)
    else:
        if evidence.errors:
            tried = "this launch" if clues.commands else "any layout that we tried"
            cause = "It may come from another model, or from a kernel that we do not model."
            clues.notes.append(f"Our rules do not give this error for {model.name} in {tried}. {cause}")
        if not clues.commands:
            return None, findings
        plan, as_stated = pasted_plan(clues.commands, model, clues.gpu or LIKELY_GPUS[0], clues.release), True
    clues.notes += clues.assumed(plan, guessed_layout=not as_stated)
    if not (launch := launch_of(plan)):
        return plan, findings
    predicted = launch.predicted(plan)
    seen = findings = (*findings, garbled(predicted, launch.commands[0])) if evidence.garbles else findings
    if evidence.unexplained:
        message = "its log holds an error that Shardscope cannot explain"
        seen = (unknown(message, "LOG-UNKNOWN", evidence.unexplained),)
        clues.notes += (
            [] if predicted.works or evidence.started else [f"Apart from that error: {predicted.verdict}"]
        )
    elif findings and predicted.works:
        clues.notes.append("Our rules did not predict this, so any fixes are likely ones, and not proven.")
    failed_in = str(parse_release(clues.release) if clues.version else plan.release) if seen else ""
    figures = {finding.rule: figures for finding, figures in evidence.failures.items()}
    log = LogOutcome(seen, figures, evidence.started, evidence.has_room, failed_in)
    if not clues.is_gpu_stated:  # What the log shows must outlast a correction of our guess.
        launch = replace(
            launch, options={name: each for name, each in launch.options.items() if name != "gpu"}
        )
    return _overridden(
        replace(launch, log=log, allowed=caller.allowed), predicted, caller.overrides
    ), findings


def _overridden(launch: PastedLaunch, predicted: Plan, overrides: Mapping[str, Any]) -> Plan:
    """The launch is judged as if the overrides had been written into it."""
    options, names = dict(overrides), overrides.keys() - {"requests"}
    if names and launch.commands[0].settings(predicted.release).get("enable_expert_parallel"):
        options.setdefault(
            "ep", options.get("tp", predicted.layout.tp) * options.get("dp", predicted.layout.dp)
        )
    other = predicted.replace(**options) if options else predicted
    return (launch.rewritten(other, launch.log_of(other), names) if names else launch).judged(other)


def _advice(evidence: Evidence, clues: Clues, plan: Plan | None) -> Iterator[str]:
    given = clues.commands[0].given(plan.release) if plan and clues.commands else {}
    for finding, figures in evidence.failures.items():
        if advice := advice_for(finding.rule, figures, clues.engine or "vllm", plan, given):
            yield f"To mend it, {advice}."


def _stated(clues: Clues, plan: Plan | None) -> dict[str, Any]:
    """The release's memory fraction stands in if the command names none. SGLang's is unknown without a model."""
    release = parse_release(clues.release)
    options = options_of(clues.commands, release)
    usual = plan.memory_fraction if plan else fraction_of(release) if release.engine == "vllm" else None
    fraction = options.pop("memory_fraction") or usual
    return options | ({"memory_fraction": fraction} if fraction else {})
