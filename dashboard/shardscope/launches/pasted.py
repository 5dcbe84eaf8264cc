"""A launch that someone wrote, as the origin of plans. Their commands are the user's own."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from shardscope.advice.cache_fixes import stopped_by
from shardscope.advice.fixes import Fix
from shardscope.core.findings import Finding, Start, Status, worst
from shardscope.engines.launch import Passed
from shardscope.engines.releases import Release, parse_release
from shardscope.engines.vllm.command import FORCE_MARLIN
from shardscope.launches import flags, rewriting
from shardscope.launches.evidence import LogOutcome
from shardscope.launches.fixes import fixes_of
from shardscope.launches.log_fixes import Change
from shardscope.launches.options import modelled_settings, options_of, quantized_at_load, with_context
from shardscope.launches.parsed import Commands, Unread, script
from shardscope.launches.parsers import MODEL, parser_for
from shardscope.launches.refusals import refusals, rejected
from shardscope.launches.unread import is_allowed, unread_in
from shardscope.launches.words import words
from shardscope.model.weights import Model
from shardscope.planning.plan import Plan, plan_launch
from shardscope.planning.planner import GpuSource
from shardscope.planning.planner import plan as make_plan

NOT_UNDERSTOOD = "CMD-UNKNOWN"


def unknown(message: str, rule: str = NOT_UNDERSTOOD, error: str | None = None) -> Finding:
    return Finding(rule, Status.UNKNOWN, None, None, None, message, error)


@dataclass(frozen=True)
class PastedLaunch:
    """A pasted launch is all that a review or the browser keeps of a text."""

    commands: Commands
    model: str
    what_if: str
    options: Mapping[str, Any]
    """With `model` and `what_if`, these describe the commands as written. They name the GPU only if it is known."""
    log: LogOutcome = field(default_factory=LogOutcome)
    """The log holds for that plan only."""
    allowed: tuple[str, ...] = ()

    @classmethod
    def of(cls, commands: Commands, plan: Plan, **others: Any) -> "PastedLaunch":
        return cls(commands, plan.model.unchanged.name, _what_if(plan.model), _options(plan), **others)

    def _differences(self, plan: Plan) -> set[str]:
        changed = {name for name, value in _options(plan).items() if self.options.get(name, value) != value}
        return changed - {"requests"} | ({"model"} if _what_if(plan.model) != self.what_if else set())

    def is_written(self, plan: Plan) -> bool:
        """The plan is that of the commands as they are written, on whichever GPU."""
        return self._differences(plan) <= {"gpu"}

    def log_of(self, plan: Plan) -> LogOutcome:
        """A replica is the same server again, and fares as that did."""
        return LogOutcome() if self._differences(plan) - {"replicas"} else self.log

    def commands_for(self, plan: Plan) -> Commands:
        if self.is_written(plan):
            return self.commands
        limits = set(plan.memory.limits) if plan.memory else set()
        if _fits_length(self.commands, plan.release):
            limits.discard("max_model_len")
        return self.changed_to(plan, limits)

    def changed_to(self, plan: Plan, more: Collection[str] = ()) -> Commands:
        """The options in which `plan` differs are changed in the commands, and so are `more`."""
        changed, was = self._differences(plan), self.options
        names = changed | set(more)
        names |= set(rewriting.SIZES) if names.intersection(rewriting.SIZES) else set()
        names |= set(rewriting.SPELLED_BY_RELEASE) if "engine" in changed else set()
        is_unasked = was["max_model_len"] is None and not _fits_length(self.commands, plan.release)
        if is_unasked and plan.chosen["max_model_len"] == plan.full_context and "max_model_len" not in more:
            names.discard("max_model_len")  # The engine takes that length anyway.

        commands = tuple(rewriting.with_options(each, plan, names) for each in self.commands)
        commands = tuple(rewriting.with_model(each, plan) for each in commands)
        if "pp" in changed:
            commands = tuple(rewriting.with_variables(each, rewriting.NO_STAGES) for each in commands)
        if "engine" in changed:
            commands = tuple(rewriting.with_release(each, plan.release) for each in commands)
        size = was["tp"] * was["dp"] * was["pp"] * was["replicas"], was["replicas"]
        names_ranks = any(map(rewriting.OF_DP_RANKS.fullmatch, commands[0].given(plan.release)))
        must_move = names_ranks or size != (plan.layout.gpus, plan.layout.replicas)
        return rewriting.placed(commands, plan) if must_move and changed & set(rewriting.SIZES) else commands

    def predicted(self, plan: Plan, *, helped: bool = False) -> Plan:
        """The rules alone judge the plan again. If it is `helped`, it may get the limits of our own commands."""
        model = with_context(plan.model, self.commands[0], plan.release, plan.launch.cache.max_model_len)
        passed = _passed(self.commands, plan.release, as_written=self.is_written(plan) and not helped)
        if plan.written is None and model is plan.model and passed == plan.launch.passed:
            return plan
        return plan_launch(replace(plan.launch, model=model, passed=passed), plan.source)

    def judged(self, plan: Plan) -> Plan:
        if (plan.release.engine, plan.model.unchanged.name) != (self.commands[0].engine, self.model):
            return plan_launch(replace(plan.launch, passed=Passed()), plan.source)
        predicted = self.predicted(plan)
        commands, log = self.commands_for(predicted), self.log_of(predicted)
        unread = self._unread(commands, predicted)
        rejections = (each for command in commands for each in rejected(command, predicted.release))
        # A flag that no release has may be a fork's, so it can be allowed.
        own = [finding for each, finding in rejections if each.flag or not is_allowed(each, self.allowed)]
        findings, memory = predicted.findings, predicted.memory
        if any(each.changes_weights for each in unread):
            findings, memory = (), None  # The rules were given other weights, or another layout.
        else:
            own += [finding for each in commands for finding in refusals(each, predicted)]
            unread = [] if log.started or _is_sure_to_fail(predicted) else unread
        if (log.started or log.has_room) and (own or _would_not_come_up(predicted)):
            seen = "that it started" if log.started else "figures by which this fits"
            own = [unknown(f"the log shows {seen}, which our rules do not expect", "LOG-UNKNOWN")]
            findings = ()
        # Where the rules fail it too, the log's finding about a weight only repeats theirs.
        news = [
            each
            for each in log.findings
            if not each.weight or (predicted.works and each.weight in predicted.weights)
        ]
        found = dict.fromkeys([*news, *own, *(unknown(each.message) for each in unread), *findings])
        ordered = tuple(sorted(found, key=lambda each: -each.status.severity))
        status = worst(each.status for each in ordered)
        return replace(predicted, findings=ordered, status=status, memory=memory, written=self)

    def _unread(self, commands: Commands, predicted: Plan) -> list[Unread]:
        return [*{each: None for command in commands for each in unread_in(command, predicted, self.allowed)}]

    def waivable(self, plan: Plan) -> list[str]:
        """The rules could judge the plan if these names were allowed."""
        if not any(each.rule == NOT_UNDERSTOOD for each in plan.findings):
            return []
        predicted = self.predicted(plan)
        return [
            *{each.name: None for each in self._unread(self.commands_for(predicted), predicted) if each.name}
        ]

    def allowing(self, plan: Plan) -> Plan:
        """The plan is judged again, with all that can be waived taken as harmless."""
        return replace(self, allowed=(*self.allowed, *self.waivable(plan))).judged(plan)

    def command(self, plan: Plan) -> str:
        commands = self.commands_for(plan)
        if MODEL[plan.release.engine] not in commands[0].given(plan.release):
            commands = tuple(rewriting.with_model(each, plan) for each in commands)
        return script(commands)

    def notes(self, plan: Plan) -> tuple[str, ...]:
        command, release = self.commands_for(plan)[0], plan.release
        settings, found = command.settings(release), list(command.remarks)
        unread = self._unread((command,), plan) if plan.starts is False else []
        if unread and not any(each.changes_weights for each in unread):
            found.append(f"Besides, {'; and '.join(each.message for each in unread)}.")
        if command.is_on(FORCE_MARLIN) and FORCE_MARLIN not in parser_for(release).variables:
            found.append(f"{release.label} ignores {FORCE_MARLIN}: use --moe-backend and --linear-backend.")
        if settings.get("quantization") in ("awq", "gptq") and command.form != "log":
            found.append("Not modelled: naming awq or gptq makes older releases pass over Marlin.")
        if stopped_by(plan, Start.CONTEXT) and plan.max_model_len <= plan.model.context.by_yarn:
            found.append(
                f"{release.label} does not multiply the context by YaRN's factor: "
                f'add "max_position_embeddings": {plan.max_model_len} to --hf-overrides.'
            )
        if plan.model.remote_code and not settings.get("trust_remote_code"):
            found.append("This model brings its own code, so the engine may need --trust-remote-code.")
        return tuple(found)

    def fixes(self, plan: Plan, gpus: int | None) -> tuple[Fix, ...]:
        return tuple(fixes_of(self, plan, gpus))

    def rewritten(self, plan: Plan, log: LogOutcome, more: Collection[str] = ()) -> "PastedLaunch":
        """The new launch is the one that someone would have written for `plan`."""
        return PastedLaunch.of(self.changed_to(plan, more), plan, log=log, allowed=self.allowed)

    def changed(self, plan: Plan, change: Change) -> Plan:
        other = plan.replace(**change.options) if change.options else plan
        if change.by_the_log:
            return self.rewritten(other, LogOutcome(has_room=True)).judged(other)
        arguments = {setting: words(*text.split()) for setting, text in change.flags.items()}
        commands = (rewriting.with_arguments(each, plan.release, arguments) for each in self.commands)
        edited = tuple(rewriting.with_variables(each, change.variables) for each in commands)
        # With other flags or variables it is another launch, of which no log tells.
        launch = self if edited == self.commands else replace(self, commands=edited, log=LogOutcome())
        return launch.judged(other)

    def mended(self, plan: Plan) -> tuple[Plan, list[str]]:
        """The plan's commands lose the faults that they have as text, and the words say what was done."""
        predicted = self.predicted(plan)
        commands, done = rewriting.mended(self.commands_for(predicted), predicted)
        launch = PastedLaunch.of(commands, predicted, allowed=self.allowed) if done else self
        return launch.judged(predicted), done


def launch_of(plan: Plan) -> PastedLaunch | None:
    return plan.written if isinstance(plan.written, PastedLaunch) else None


def _options(plan: Plan) -> dict[str, Any]:
    return {**plan.launch.options, "engine": str(plan.release), "gpu": plan.gpu.name}


def _what_if(model: Model) -> str:
    return json.dumps(dict(model.what_if), sort_keys=True)


def _is_sure_to_fail(predicted: Plan) -> bool:
    """No flag that leaves the weights alone can mend it."""
    return predicted.starts is False and (not predicted.lacks_room or predicted.fits is False)


def _would_not_come_up(predicted: Plan) -> bool:
    rule = predicted.start_finding and predicted.start_finding.rule
    return predicted.status is Status.REFUSED or rule not in (None, Start.REQUESTS, Start.MARGIN)


def _fits_length(commands: Commands, release: Release) -> bool:
    return commands[0].settings(release).get("max_model_len") == -1


def _passed(commands: Commands, release: Release, *, as_written: bool) -> Passed:
    """What ties the launch to its own nodes and ports is left out, as is whatever is unresolved or secret."""
    command, own = commands[0], {MODEL[release.engine], "nnodes", *modelled_settings(release.engine)}
    placing = re.compile(f"{flags.PLACING.pattern}|{rewriting.OF_DP_RANKS.pattern}")
    others = [each for each in command.parsed(release) if each.known]
    others = [each for each in others if each.setting not in own and not placing.fullmatch(each.setting)]
    known = {name: value.text for name, value in command.variables.items() if value.known}
    return Passed(
        tuple(word.text for each in others for word in each.words),
        {name: known[name] for name in known if flags.is_engine_variable(name) or name.startswith("NCCL_")},
        as_written=as_written,
        fits_length=_fits_length(commands, release),
        copies_vision=command.settings(release).get("mm_encoder_tp_mode") == "data",
    )


def pasted_plan(commands: Commands, model: Model, gpu: GpuSource, engine: str) -> Plan:
    """The commands are judged as they are written."""
    release = parse_release(engine)
    model = quantized_at_load(model, commands[0], release)
    plan = make_plan(model, gpu=gpu, engine=engine, **options_of(commands, release))
    return PastedLaunch.of(commands, plan).judged(plan)
