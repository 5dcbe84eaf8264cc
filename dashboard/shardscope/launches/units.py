"""The launch in a Dockerfile or a systemd unit."""

import json
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from shardscope.launches.bash import Script
from shardscope.launches.expansion import Budget
from shardscope.launches.interpolation import as_compose, split
from shardscope.launches.parsed import ParsedCommand, Unread, unread_variables
from shardscope.launches.programs import commands_in, in_container, installed_by
from shardscope.launches.secrets import hidden_variables
from shardscope.launches.words import Word, Words, assignment, words

DOCKERFILE = re.compile(r"(?m)^(?:FROM|ENTRYPOINT|CMD) ")
UNIT = re.compile(r"(?m)^ExecStart *=")


def _lines(text: str) -> list[str]:
    """Both forms drop comment lines, even among lines that a backslash joins."""
    return re.sub(r"\\[ \t]*\n", " ", re.sub(r"(?m)^[ \t]*#.*\n", "", text)).split("\n")


@dataclass
class _Stage:
    """A stage that is built from another starts with all of this."""

    image: str
    variables: dict[str, Word] = field(default_factory=dict)
    lines: dict[str, Words] = field(default_factory=dict)
    installed: tuple[Unread, ...] = ()


def in_dockerfile(text: str, budget: Budget) -> list[ParsedCommand]:
    """The last stage is the one that runs."""
    stage, stages, arguments = _Stage(""), dict[str, _Stage](), dict[str, Word]()
    for line in _lines(text):
        instruction, rest = [*line.split(None, 1), "", ""][:2]
        instruction = instruction.upper()
        budget.spend(1 + (len(arguments) + len(stage.variables)) // 50)
        if instruction == "FROM":
            image, *named = re.sub(r"--\S+ +", "", as_compose(rest, arguments).text).split() or [""]
            base = stages.get(image.lower(), _Stage(image))
            lines = dict(base.lines)
            stage = stages["".join(named[-1:]).lower()] = _Stage(
                base.image, dict(base.variables), lines, base.installed
            )
        elif instruction in ("ARG", "ENV"):
            rest = re.sub(r"^(\w+) +(.*)", r'\1="\2"', rest.strip())  # The older form has no sign.
            pairs = map(assignment, split(as_compose(rest, arguments | stage.variables)))
            (arguments if instruction == "ARG" else stage.variables).update(
                hidden_variables(dict(filter(None, pairs)))
            )
        elif instruction == "RUN":
            stage.installed += installed_by(" ".join(rest.split()))
        elif instruction in ("ENTRYPOINT", "CMD"):
            stage.lines[instruction] = _exec_form(rest)
    entrypoint, command = stage.lines.get("ENTRYPOINT"), stage.lines.get("CMD", ())
    found = in_container(stage.image, entrypoint, command, stage.variables, (), Script({}, budget).inner)
    return [each.without_shell().doubting(*stage.installed) for each in found]


def _exec_form(text: str) -> Words:
    """Docker hands anything but a JSON list of texts to a shell."""
    with suppress(ValueError, RecursionError):
        if isinstance(items := json.loads(text), list) and all(isinstance(item, str) for item in items):
            return words(*items)
    return words("/bin/sh", "-c", text)


def in_unit(text: str, budget: Budget) -> list[ParsedCommand]:
    settings: dict[str, list[str]] = defaultdict(list)
    for key, _, value in (line.partition("=") for line in _lines(text)):
        if value.strip():
            settings[key.strip()].append(value.strip())
        else:  # An empty value drops the earlier ones.
            settings[key.strip()] = []
    given = (word for value in settings["Environment"] for word in split(Word.of(value)))
    variables = hidden_variables(dict(filter(None, map(assignment, given))))
    known = {} if settings["EnvironmentFile"] else variables  # A file overrides what the unit sets.
    doubts = [unread_variables("EnvironmentFile", file) for file in settings["EnvironmentFile"]]
    starts, found = [value.lstrip("-@+!:") for value in settings["ExecStart"]], []
    if (starts[1:] and settings["Type"] != ["oneshot"]) or any(
        re.match(r"[\w.~-]+/", each) for each in starts
    ):
        doubts.append(
            Unread("ExecStart", "systemd takes one ExecStart, whose program has no relative path", False)
        )
    if lost := next((key.split()[0] for key in settings if key.startswith("-")), None):
        doubts.append(Unread(lost, f"systemd never passes {lost[:60]}: a backslash is missing"))
    for value in starts:
        line: list[Word] = []
        for word in split(Word.of(re.sub(r"%([a-zA-Z])", r"${SPECIFIER_\1}", value))):
            # Only a word that is $NAME and no more is split. A bare name within a word is left to a shell.
            is_bare = re.fullmatch(r"\$\w+", word.text)
            expanded = as_compose(
                word.text if is_bare else re.sub(r"(?<!\$)\$(?=\w)", "$$", word.text), known
            )
            line += split(expanded) if is_bare else [expanded]
            budget.spend(1 + len(expanded.text) // 50)
        found += commands_in(tuple(line), variables, Script({}, budget).inner) if line else []
    return [each.doubting(*doubts) for each in found]
