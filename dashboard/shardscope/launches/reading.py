"""From a text to the launches in it. Each language is read by its own parser, and secrets end here."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from shardscope.core.errors import ShardscopeError
from shardscope.launches.bash import MAX_COMMANDS, NotBash, Script
from shardscope.launches.expansion import Budget
from shardscope.launches.flags import PLACING
from shardscope.launches.keywords import calls_in, logged_in
from shardscope.launches.manifests import (
    Manifests,
    NotYaml,
    config_arguments,
    config_command,
    documents_in,
    is_config_file,
)
from shardscope.launches.mending import mended_versions
from shardscope.launches.parsed import DEVICES, Commands, ParsedCommand, Unread
from shardscope.launches.parsers import MODEL
from shardscope.launches.programs import MENTION
from shardscope.launches.sharing import with_claims
from shardscope.launches.transcript import is_log, is_log_line
from shardscope.launches.units import DOCKERFILE, UNIT, in_dockerfile, in_unit
from shardscope.launches.words import Word

MAX_SOURCE_LENGTH = 2**19
PASTE_THE_COMMAND = "Paste the command itself."

ReadFile = Callable[[str], str | None]
"""A file that a launch names gives its text, or None if it cannot be had."""

_CUE = re.compile(
    r"(?i)vllm|sglang|LLM\(|sgl\.|EngineArgs|tensor.?parallel|tp.size|model\S{0,9}[:=] |--model"
)
_YAML = re.compile(r"(?:\s*+(?:#|---|\{\{).*+)*+\s*+(?:(?:- )?[a-z][\w.-]*:(?:\s|$)|[\[{]\s*+[\"{])")
_OTHER_SHELL = re.compile(
    r"(?m)[ \t][`^][ \t]*\n\s*--?[a-z]|\$env:|^@echo off|^[\w.-]+:.*\n(?:\t.*\n)*?\t@?.*\$\([A-Z_]+\)"
)
_SETS_UP = re.compile(r"(?:export )?\w+=\S*\s*$|\s*(?:#|$)|set -")
_SIZES = ("tensor_parallel_size", "pipeline_parallel_size", "tp_size", "pp_size")


def no_file(name: str) -> None:
    return None


def launches_in(text: str, read_file: ReadFile = no_file, *, may_mend: bool = False) -> list[Commands]:
    """Where the engine logged its settings, they settle the matter."""
    logged = logged_in(text) if may_mend or is_log(text) else None
    try:
        commands = with_claims(_Reader(read_file, may_mend).commands(text))
    except ShardscopeError:
        if logged is None or logged.unread:
            raise
        commands = []
    if logged and not (logged.unread and commands):
        commands = [each for each in commands if _agrees(each, logged)] or [logged]
    return _grouped([each.without_secrets() for each in commands])


class _Reader:
    def __init__(self, read_file: ReadFile, may_mend: bool) -> None:
        self._read_file, self._may_mend, self._budget = read_file, may_mend, Budget()
        dotenv = re.findall(r"(?m)^[ \t]*(?:export )?(\w+)[ \t]*[=:]", read_file(".env") or "")
        self._manifests = Manifests(self._budget, {name: Word.variable(name) for name in dotenv})
        self._configs: list[dict[str, Any]] = []

    def commands(self, text: str) -> list[ParsedCommand]:
        parts = [part for part in _sources(text) if _CUE.search(part) or "-tp" in part]
        if sum(map(len, parts)) > MAX_SOURCE_LENGTH:
            raise ShardscopeError(f"The text is longer than the limit of {MAX_SOURCE_LENGTH:,} characters.")
        found, errors = [], []
        for part in parts:
            try:
                found += self._mended(part) if self._may_mend else self._exact(part)
            except (NotBash, NotYaml) as error:
                errors += [error] if MENTION.search(part) or re.search(r"--model|vllm-openai", part) else []
        if errors and not (found and self._may_mend):
            raise ShardscopeError(f"{errors[0]} {PASTE_THE_COMMAND}")
        if len(found) > MAX_COMMANDS:
            raise ShardscopeError(f"The text holds more than the limit of {MAX_COMMANDS:,} launches.")
        is_used = any("config" in each.given(each.release) for each in found)
        return [*map(config_command, [] if is_used else self._configs), *map(self._with_config, found)]

    def _exact(self, text: str) -> list[ParsedCommand]:
        if not re.match(r"\s*#!.*sh\b", text):
            if UNIT.search(text):
                return in_unit(text, self._budget)
            if DOCKERFILE.search(text):
                return in_dockerfile(text, self._budget)
            if _OTHER_SHELL.search(text[:50_000]):
                raise ShardscopeError(f"PowerShell, cmd and make are not read. {PASTE_THE_COMMAND}")
            calls = calls_in(text) if "(" in text else None
            if calls or (calls is not None and re.search(r"(?m)^(?:import|from) ", text)):
                return calls
            if _YAML.match(text):
                documents = documents_in(text)
                self._configs += filter(is_config_file, documents)
                manifests = [each for each in documents if not is_config_file(each)]
                return self._manifests.all_launches(manifests)
        return Script({}, self._budget).follow(text)

    def _mended(self, text: str) -> list[ParsedCommand]:
        """The text counts as it is, unless a mend lets more of it be read."""
        best: list[ParsedCommand] = []
        done, error, configs = "", None, len(self._configs)
        for version, mends in mended_versions(text):
            try:  # In prose, a line that only looks like a launch is none.
                found = [each for each in self._exact(version) if not each.suspect]
            except (NotBash, NotYaml) as problem:
                error = error if mends else problem
                continue
            if error and re.search(r"(?m)^[ -]*(?:command|args|image):", text) and not _YAML.match(version):
                break  # A broken manifest is not read as a command.
            if found and (not best or sum(map(_damage, found)) < sum(map(_damage, best))):
                best, done = found, "; ".join(mends)
            is_whole = best and (best[0].form == "manifest" or not any(map(_damage, best)))
            if is_whole or len(self._configs) > configs:
                break
        if error and not best:
            raise error
        remarks = (f"The text was mended before it was read: {done}.",) if done else ()
        return [replace(each, remarks=each.remarks + remarks) for each in best]

    def _with_config(self, command: ParsedCommand) -> ParsedCommand:
        """The settings of its --config file go before those of the command line, as the engines put them."""
        arguments, given = command.parsed(command.release), command.given(command.release)
        if not (config := given.get("config")) or not config.values:
            return command
        name, model = config.values[0].text, given.get(MODEL[command.engine])
        held = self._manifests.files.get(PurePosixPath(name).name, [])
        text = held[0] if len(held) == 1 else self._read_file(command.host_path(name))
        self._budget.spend(len(text or "") // 20)
        documents = self._configs if text is None else documents_in(text)
        if len(documents) != 1 or not isinstance(documents[0], dict) or not config.known:
            return command.doubting(Unread("--config", f"the file {name[:200]} is not at hand"))
        overridden = ("model", "model-path", "model_path") if model else ()
        settings = {key: value for key, value in documents[0].items() if key not in overridden}
        others = (word for each in arguments if each not in (config, model) for word in each.words)
        merged = (*(model.words if model else ()), *config_arguments(command.engine, settings), *others)
        remark = f"The settings of {name[:200]} are read, and written out as flags in any command."
        return replace(command, arguments=merged, remarks=(*command.remarks, remark))


def _damage(command: ParsedCommand) -> int:
    """Pasting leaves stray words, flags that are cut off, a sentence around the command, and <placeholders>."""
    program = "".join(word.text for word in (*command.shell, *command.launcher)[:1])
    return (
        sum(each.known and not (each.name or each.setting) for each in command.parsed(command.release))
        + sum(bool(re.search(r"^\s|\d[,.]$", word.text)) for word in command.arguments)
        + sum(word.text == "<" for word in command.tail)
        + sum(each.name.startswith("-") or each.name == program != "ssh" for each in command.unread)
    )


def _sources(text: str) -> Iterator[str]:
    """Fences stand between sources, and so does a log. A script's own call of INFO or ERROR does not."""
    if not is_log(text) and re.match(r"\s*#!", text):
        yield text
        return
    lines: list[str] = []
    for line in text.split("\n"):
        if not (line.lstrip().startswith("```") or is_log_line(line)):
            lines.append(":" if re.match(r"(?:DEBUG|INFO|WARNING|ERROR) [^\"'$]", line) else line)
        elif len(lines) > 200 or not all(map(_SETS_UP.match, lines)):
            yield "\n".join(lines)  # Mere assignments stay, for a command that follows.
            lines = []
    yield "\n".join(lines)


def _agrees(typed: ParsedCommand, logged: ParsedCommand) -> bool:
    ours, theirs = (each.settings(each.release) for each in (typed, logged))
    model = MODEL[logged.engine]
    if (
        typed.engine != logged.engine
        or not typed.is_read_whole
        or theirs.get(model) not in (None, ours.get(model))
    ):
        return False
    model_and_sizes = (
        each for each in typed.parsed(typed.release) if not each.name or each.setting in _SIZES
    )
    is_resolved = all(each.known for each in model_and_sizes)
    return is_resolved and all(ours.get(size, 1) == theirs.get(size, 1) for size in _SIZES)


def _grouped(commands: Sequence[ParsedCommand]) -> list[Commands]:
    """Commands that differ only in where they run make one launch. A mere repeat counts once."""
    launches: dict[object, dict[object, ParsedCommand]] = {}
    for command in commands:
        arguments = command.parsed(command.release)
        variables = tuple(pair for pair in command.variables.items() if pair[0] != DEVICES)
        own = tuple(each.words for each in arguments if not PLACING.fullmatch(each.setting))
        key = command.engine, command.image, own, variables, command.unread
        ranks = tuple(each.words for each in arguments if each.setting.endswith("_rank"))
        place = command.node, command.devices, ranks, bool(command.claimed)
        launches[key] = launches.pop(key, {}) | {place: command}
    return [tuple(copies.values()) for copies in launches.values()]
