"""Pasted launches in a review file. A word is its text or, if part of it is unresolved, a list of its parts."""

from dataclasses import fields
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, PlainSerializer

from shardscope.core.errors import ShardscopeError
from shardscope.engines.options import DEFAULTS, OPTIONS
from shardscope.engines.releases import parse_release
from shardscope.launches.bash import MAX_COMMANDS
from shardscope.launches.evidence import LogOutcome
from shardscope.launches.parsed import Container, ParsedCommand, Unread
from shardscope.launches.pasted import PastedLaunch
from shardscope.launches.words import Unresolved, Word


def _word(saved: str | list[str | Unresolved]) -> Word:
    return Word.of(saved) if isinstance(saved, str) else Word.of(*saved)


_Word = Annotated[
    str | list[str | Unresolved],
    AfterValidator(_word),
    PlainSerializer(
        lambda word: word.text if word.known else list(word.parts), return_type=str | list[str | Unresolved]
    ),
]
_Words = tuple[_Word, ...]


class _Section(BaseModel, extra="forbid", defer_build=True):
    pass


class SavedContainer(_Section):
    runner: _Words
    options: tuple[Annotated[_Words, Field(min_length=1)], ...]
    image: _Word
    has_entrypoint: bool = False


class SavedCommand(_Section):
    engine: Literal["vllm", "sglang"]
    arguments: _Words
    launcher: _Words = ()
    variables: dict[str, _Word] = {}
    form: Literal["command", "manifest", "keywords", "log"] = "command"
    container: SavedContainer | None = None
    shell: _Words = ()
    setup: tuple[_Words, ...] = ()
    set_inside: tuple[str, ...] = ()
    tail_inside: _Words = ()
    tail: _Words = ()
    image: str = ""
    gpus: tuple[str, ...] | None = None
    mounts: dict[str, str] = {}
    node: str = ""
    claimed: float = 0
    others_gpus: tuple[str, ...] = ()
    manifest_needs: dict[str, str] = {}
    unread: tuple[Unread, ...] = ()
    remarks: tuple[str, ...] = ()


class SavedLaunch(_Section):
    commands: tuple[SavedCommand, ...] = Field(min_length=1, max_length=MAX_COMMANDS)
    model: str
    what_if: str
    options: dict[str, Any]
    log: LogOutcome = LogOutcome()
    allowed: tuple[str, ...] = ()


def _as(kind: type[BaseModel], value: Any, **replaced: Any) -> Any:
    given = {each.name: getattr(value, each.name) for each in fields(value) if each.name in kind.model_fields}
    return kind.model_construct(**given | replaced)


def launch_record(launch: PastedLaunch) -> dict[str, Any]:
    commands = tuple(
        _as(SavedCommand, each, container=each.container and _as(SavedContainer, each.container))
        for each in launch.commands
    )
    return dict(_as(SavedLaunch, launch, commands=commands).model_dump(mode="json", exclude_defaults=True))


def pasted_launch(saved: SavedLaunch) -> PastedLaunch:
    options = {**DEFAULTS, **saved.options}
    for name, option in OPTIONS.items():
        option.check(options[name])
    if {each.engine for each in saved.commands} != {parse_release(options.get("engine")).engine}:
        raise ShardscopeError("Its commands are for another engine than its options.")
    if saved.log.release:
        parse_release(saved.log.release)
    commands = tuple(
        _from(ParsedCommand, each, container=each.container and _from(Container, each.container))
        for each in saved.commands
    )
    launch: PastedLaunch = _from(PastedLaunch, saved, commands=commands, options=options)
    return launch


def _from(kind: type, saved: BaseModel, **replaced: Any) -> Any:
    return kind(**dict(saved) | replaced)
