"""A command as data: a program, its flags and its variables. It becomes text once, in `script`."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shardscope.checkpoints.hub import parse_hub_id
from shardscope.engines.launch import Launch
from shardscope.engines.options import OPTIONS
from shardscope.model.what_if import needs_new_checkpoint


class Flag(NamedTuple):
    name: str
    """A positional argument has no name."""
    value: str | None = None
    """A switch has no value."""

    @property
    def words(self) -> list[str]:
        return [word for word in (self.name or None, self.value) if word is not None]


NamedFlags = dict[str, Flag]
"""A key is the name of an option, or else of what the flag sets, such as model, port or node_rank."""


@dataclass(frozen=True, slots=True)
class Invocation:
    program: tuple[str, ...]
    flags: Mapping[str, Flag]
    variables: Mapping[str, str] = field(default_factory=dict)
    node: int = 0

    @property
    def arguments(self) -> list[str]:
        return [word for flag in self.flags.values() for word in flag.words]

    def __str__(self) -> str:
        assignments = (f"{name}={shlex.quote(value)}" for name, value in self.variables.items())
        return " ".join([*assignments, shlex.join([*self.program, *self.arguments])])


def script(invocations: Iterable[Invocation]) -> str:
    """Print one line for each process, under a comment for each node if there are several."""
    by_node: dict[int, list[str]] = {}
    for each in invocations:
        by_node.setdefault(each.node, []).append(str(each))
    texts = {node: " &\n".join(lines) for node, lines in by_node.items()}
    return texts[0] if len(texts) == 1 else "\n".join(f"# Node {n}\n{text}" for n, text in texts.items())


def option_flags(engine: str, values: Mapping[str, Any]) -> NamedFlags:
    """Spell each value that is not its option's default, if the table has the engine's flag for it."""
    flags = {}
    for name, value in values.items():
        option = OPTIONS[name]
        if (value != option.default or name == "tp") and option.spellings(engine):
            text = None if option.type is bool else option.write(value)
            flags[name] = Flag(option.spellings(engine)[0], text)
    return flags


def model_flags(launch: Launch, flag: str) -> NamedFlags:
    """Name the model so that it cannot be taken for a flag, and its revision."""
    model, name, revision = launch.model, launch.model.name, ""
    if needs_new_checkpoint(model):
        name = "path/to/new-checkpoint"
    elif name in (model.architecture, model.stated_architecture):
        name = "path/to/checkpoint"
    elif model.unchanged.origin == "hub" and (hub := parse_hub_id(name)):
        # The engines load only a repository's root, so a model in a folder must be downloaded.
        name = "path/to/checkpoint" if hub.folder else hub.repository
        revision = "" if hub.folder or hub.revision == "main" else hub.revision
    flags = {"model": Flag(flag, f"./{name}" if name.startswith("-") else name)}
    return flags | ({"revision": Flag("--revision", revision)} if revision else {})
