"""What a text says of where a launch ran, and what had to be assumed."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from shardscope.core.gpu import shipped_gpus
from shardscope.core.numbers import listed
from shardscope.engines.releases import RELEASES, Release, parse_release
from shardscope.launches.caller import Caller
from shardscope.launches.evidence import Evidence
from shardscope.launches.log_fixes import forced_names
from shardscope.launches.parsed import OFFICIAL_IMAGE, Commands, ParsedCommand, Unread
from shardscope.launches.parsers import MODEL, parser_for
from shardscope.launches.rewriting import with_release
from shardscope.launches.transcript import engine_of
from shardscope.planning.plan import Plan
from shardscope.planning.planner import GpuSource

_TAGGED_IMAGE = re.compile(r"(?:vllm|sglang)[^/:]*:(?!latest)[^/]+$")


@dataclass
class Clues:
    """What is not known of a launch is empty."""

    engine: str
    version: str
    gpu: GpuSource | None
    commands: Commands
    options: Mapping[str, Any] = field(default_factory=dict)
    """Without commands, this layout is tried first."""
    model: str | None = None
    notes: list[str] = field(default_factory=list)
    is_gpu_stated: bool = False

    @property
    def release(self) -> str:
        return f"{self.engine}=={self.version}" if self.version else self.engine

    def assumed(self, found: Plan, *, guessed_layout: bool) -> Iterator[str]:
        forced = [f"{name} forced" for name in forced_names(found)]
        guesses = [found.layout.label, *forced] if guessed_layout else []
        guesses += [] if self.version else [found.release.label]
        guesses += [] if self.gpu else [found.gpu.name]
        if guesses:
            yield f"Not stated in the text, so assumed: {listed(guesses)}."
        if self.version and found.release != (stated := parse_release(self.release)):
            yield f"Our rules give this error in {found.release.label}, which stands in for {stated.label}."


def clues_in(evidence: Evidence, commands: Commands, caller: Caller) -> Clues:
    """The commands get the image of the release that the caller names, or a doubt about their own."""
    command, screen = commands[0] if commands else None, caller.on_screen
    engine, version = _engine_and_version(evidence.text, command, caller.engine)
    clues = Clues(engine or evidence.engine, version, caller.gpu or _gpu_named_in(evidence.text), commands)
    clues.is_gpu_stated, taken = clues.gpu is not None, []
    if screen and clues.engine in ("", screen.release.engine):
        taken += [] if version else [screen.release.label]
        clues.engine, clues.version = screen.release.engine, version or screen.release.version
        clues.options = {} if command else {**screen.layout.to_dict(), **screen.backends.to_dict()}
    if command and command.version not in ("", clues.version):
        clues.commands = tuple(with_release(each, parse_release(clues.release)) for each in commands)
    elif command and not (clues.version or caller.engine) and (doubt := _doubtful_release(command)):
        clues.version = doubt[0].version
        if caller.is_gate:
            unread = Unread("", f"{doubt[1]} (give it with --engine)", False)
            clues.commands = tuple(each.doubting(unread) for each in commands)
        else:
            clues.notes.append(f"{doubt[0].label} is assumed, since {doubt[1]}.")
    clues.model = _model_of(command, parse_release(clues.release)) if command else _model_in(evidence.text)
    if screen:
        taken += [] if clues.gpu else [screen.gpu.name]
        taken += [] if clues.model else [screen.model.name]
        clues.gpu = clues.gpu or screen.gpu
    if taken:
        clues.notes.append(f"Not stated in the text, so taken from the controls: {listed(taken)}.")
    return clues


def _engine_and_version(text: str, command: ParsedCommand | None, given: str | None) -> tuple[str, str]:
    """A command decides the engine, then the caller, then the log. The caller's version comes first."""
    claims = [(command.engine, command.version)] if command else []
    if given is not None:
        release = parse_release(given)
        claims.insert(0, (release.engine, "" if given.strip().lower() == release.engine else release.version))
    # Beside the engine's own image, another tag in the text is another service's.
    is_own = command and OFFICIAL_IMAGE.fullmatch(command.image)
    if not is_own or re.search(r"LLM engine \(|server version", text):
        claims.append(engine_of(text))
    engine = command.engine if command else claims[0][0]
    return engine, next((version for name, version in claims if name == engine and version), "")


def _doubtful_release(command: ParsedCommand) -> tuple[Release, str] | None:
    """Where the usual release may not be the command's, the result has the newest that takes it, and the reason."""
    usual = parse_release(command.engine)
    if _TAGGED_IMAGE.search(command.image):
        return usual, f"the release in the image {command.image[:100]} is not known"

    def lacking(release: Release) -> list[str]:
        objection = parser_for(release).objection
        return [each.name for each in command.parsed(release) if each.flag and objection(each)]

    older = (Release(usual.engine, each) for each in reversed(RELEASES[usual.engine]) if usual.since(each))
    if (removed := lacking(usual)) and (release := next((each for each in older if not lacking(each)), None)):
        return release, f"{usual.label} stops on {listed(removed)}, and the text does not state its release"
    return None


def _model_of(command: ParsedCommand, release: Release) -> str | None:
    texts = {setting: each.values[0].text for setting, each in command.given(release).items() if each.values}
    name = texts.get("hf_config_path") or texts.get(MODEL[command.engine])
    revision = texts.get("revision", "main")
    return f"{name}@{revision}" if name and revision != "main" and name[0] not in "/.~" else name or None


def _model_in(text: str) -> str | None:
    found = re.findall(r"Starting to load model (\S{1,300}?)\.\.\.|█ +model +(\S{1,300})", text)
    return max(found[-1]) if found else None


def _gpu_named_in(text: str) -> str | None:
    """A shipped profile counts if the text mentions just one kind."""
    spelled = re.sub(r"\dx", "", re.sub(r"[\s_]+", "-", text[:200_000].lower()))
    named = [name for name in shipped_gpus() if re.search(rf"(?<![a-z0-9]){name}(?![a-z0-9])", spelled)]
    longest = [name for name in named if not any(other != name and other.startswith(name) for other in named)]
    return longest[0] if len(longest) == 1 else None
