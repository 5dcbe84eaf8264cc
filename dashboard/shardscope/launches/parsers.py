"""The flags of each release, as recorded from its own argument parser, and how that parser reads a list of words."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

from shardscope.core.numbers import listed
from shardscope.engines.releases import Release, number
from shardscope.launches.words import Word, Words

_FLAG = re.compile(r"(--?[A-Za-z][\w-]*)((?:\.[\w+-]+)*)(=|$)")
_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?)([kmgt])|(\d{1,15})([KMGT])")
_NAMES_A_MODEL = re.compile(r"(?i)(?!.*(?:args|opt|flag))(?:.*(?:model|path|dir|ckpt|checkpoint|repo).*|m|1)")
MODEL = {"vllm": "model", "sglang": "model_path"}
"""Each engine's parser stores the model under this name."""


@dataclass(frozen=True, eq=False)
class RecordedFlag:
    names: Sequence[str]
    dest: str
    nargs: int | str | None = None
    type: str = "text"
    """The types are text, int, float, size (as in 8k), length (a size, or auto), json and other (not checked)."""
    optional: bool = False
    default: Any = None
    choices: Sequence[str] | None = None
    keys: Sequence[str] | None = None
    """A JSON object may have only these."""
    off: Sequence[str] = ()
    """A switch is turned off by these names."""
    registered: Sequence[str] | None = None
    """The registered values are built in, and a plug-in may add others."""
    frontend: bool = False
    removed: bool = False


@dataclass(frozen=True)
class Argument:
    """An argument is a flag with its values, or a word that follows no flag."""

    words: Words
    name: str = ""
    values: Words = ()
    setting: str = ""
    """The latest parser that has the flag stores it under this name. It is empty if none has."""
    key: str = ""
    """In --attention-config.backend, this is backend."""
    flag: RecordedFlag | None = field(default=None, compare=False)

    @property
    def known(self) -> bool:
        return all(word.known for word in self.values)

    @property
    def text(self) -> str:
        return " ".join(word.text for word in self.words)[:120]

    @property
    def value(self) -> Any:
        """The value is converted as the parser does it. A ValueError means that the parser rejects it."""
        if self.flag and self.flag.nargs == 0:
            return self.name not in self.flag.off
        texts = [word.text for word in self.values]
        if self.key:
            value = _json_or_text(texts[0])
            for key in reversed(self.key.split(".")):
                value = {key: value}
            return value
        values = [_converted(text, self.flag) for text in texts]
        return values[0] if len(values) == 1 else values or True


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _converted(text: str, flag: RecordedFlag | None) -> Any:
    if flag is None:
        return text
    if flag.optional and text in ("", "None"):
        return None
    if flag.type == "length" and text.strip().lower() == "auto":
        return -1
    if flag.type in ("size", "length") and (size := _SIZE.fullmatch(text.strip())):
        power = "kmgt".index((size[2] or size[4]).lower()) + 1
        return int(float(size[1]) * 1000**power) if size[1] else int(size[3]) * 1024**power
    if flag.type == "json":
        value = _json_or_text(re.sub(r'("(?:[^"\\]|\\.)*+")|(?<=\d)[kmgtKMGT]\b', r"\1", text))
        if not isinstance(value, dict | list | None):
            raise ValueError
        return value
    if flag.type == "other" or flag.dest == "json_model_override_args":
        return text.lower().replace("-", "_") if flag.choices else _json_or_text(text)
    return {"text": str, "float": float}.get(flag.type, int)(text)


@dataclass(frozen=True, eq=False)
class Parser:
    engine: str
    version: str
    flags: Mapping[str, RecordedFlag]
    variables: frozenset[str]
    """The release reads these from the environment. Only vLLM lists its own."""

    def matches(self, name: str) -> list[RecordedFlag]:
        """Both engines take the start of a flag for the whole, if only one starts so."""
        if name in self.flags:
            return [self.flags[name]]
        return list(dict.fromkeys(flag for known, flag in self.flags.items() if known.startswith(name)))

    def objection(self, argument: Argument) -> str:
        """The objection says why the parser stops at `argument`, and is empty if it does not."""
        name, found = argument.name, self.matches(argument.name)
        if not name:
            is_stray = argument.known and not argument.setting
            return f"the word {argument.text!r} belongs to no flag" if is_stray else ""
        if len(found) > 1:
            return f"{name} is short for several flags"
        if not found or found[0].removed:
            return f"it has no flag {name}"
        flag = found[0]
        if flag.nargs == 0:
            return f"{name} takes no value" if argument.values else ""
        if not argument.values:
            return "" if flag.nargs in ("?", "*") else f"{name} has no value"
        if not argument.known:
            return ""
        try:
            value = replace(argument, flag=flag).value
        except ValueError:
            wanted = {"float": "a number", "json": "a JSON object or list"}.get(flag.type, "a whole number")
            return f"{name} must be {wanted}, not {argument.values[0].text[:60]!r}"
        if (
            flag.keys
            and isinstance(value, dict)
            and (strange := sorted({key.rstrip("+") for key in value} - set(flag.keys)))
        ):
            return f"{name} has no field {strange[0][:60]}"
        for each in value if isinstance(value, list) else [value]:
            if flag.choices and each is not None and str(each) not in flag.choices:
                return f"{name} takes {listed(flag.choices, 'or')}, not {str(each)[:60]!r}"
        return ""


@cache
def _recordings(engine: str) -> dict[str, Parser]:
    """The oldest release comes first."""
    data = json.loads((files("shardscope") / "data" / "flags" / f"{engine}.json").read_text("utf-8"))
    entries = [
        (number(first), number(last), entry.get("variable") or RecordedFlag(**entry))
        for first, last, entry in data["entries"]
    ]
    parsers = {}
    for version in data["releases"]:
        own = [entry for first, last, entry in entries if first <= number(version) <= last]
        flags = {name: flag for flag in own if isinstance(flag, RecordedFlag) for name in flag.names}
        parsers[version] = Parser(engine, version, flags, frozenset(e for e in own if isinstance(e, str)))
    return parsers


@lru_cache(maxsize=256)
def parser_for(release: Release) -> Parser:
    """A release whose parser is not recorded gets the nearest one."""

    def distance(parser: Parser) -> list[int]:
        return [abs(a - b) for a, b in zip(number(parser.version), release.number, strict=True)]

    return min(_recordings(release.engine).values(), key=distance)


@cache
def any_release(engine: str) -> Parser:
    """This parser has every flag that some release has had, as the latest of those has it."""
    parsers = _recordings(engine).values()
    flags = {name: flag for each in parsers for name, flag in each.flags.items() if not flag.removed}
    return Parser(engine, "", flags, frozenset().union(*(each.variables for each in parsers)))


@lru_cache(maxsize=256)
def arguments_in(line: Words, release: Release) -> tuple[Argument, ...]:
    """A flag that this release lacks is read as another release would read it."""
    found = list(_grouped(line, (parser_for(release), any_release(release.engine))))
    model = MODEL[release.engine]
    loose = next((place for place, each in enumerate(found) if not each.name), None)
    if loose is not None and all(each.setting != model for each in found):
        (word,) = found[loose].words
        if all(_NAMES_A_MODEL.fullmatch(part.variable) for part in word.unresolved if part.splits):
            found[loose] = Argument((word,), "", (word,), model)
    return tuple(found)


def _flag_at(word: Word) -> re.Match[str] | None:
    found = _FLAG.match(word.start)
    return found if found and (found[3] or len(word.parts) == 1) else None


def _grouped(line: Words, parsers: Sequence[Parser]) -> Iterator[Argument]:
    place, is_vllm = 0, parsers[0].engine == "vllm"
    while place < len(line):
        word, start, place = line[place], place, place + 1
        if not (spelled := _flag_at(word)):
            yield Argument((word,), values=(word,))
            continue
        name, key = spelled[1].replace("_", "-") if is_vllm else spelled[1], spelled[2][1:]
        values = [word.after(spelled.end())] if spelled[3] else []
        if is_vllm and re.match(r"-O|-[nqr]\d", name):
            values = values or ([word.after(2)] if name != "-O" else [])
            name = name[:2].replace("-O", "--optimization-level")
        matches = next(filter(None, (parser.matches(name) for parser in parsers)), [])
        flag = matches[0] if len(matches) == 1 else None
        nargs = 1 if key else flag.nargs if flag else "*"
        most = len(line) if nargs in ("+", "*") else nargs if isinstance(nargs, int) else 1
        if not values:
            while place < len(line) and len(values) < most and _is_value(line[place], is_first=not values):
                values.append(line[place])
                place += 1
        setting = parsers[-1].flags.get(flag.names[0], flag).dest if flag else ""
        yield Argument(line[start:place], name, tuple(values), setting, key, flag)


def _is_value(word: Word, *, is_first: bool) -> bool:
    splitting = [part for part in word.unresolved if part.splits]
    return not (_flag_at(word) or any(not is_first or "@" in part.shell for part in splitting))


def settings_of(arguments: Sequence[Argument]) -> dict[str, Any]:
    """Only known and valid values are kept. As in the engines, the last of a repeated flag counts."""
    found: dict[str, Any] = {}
    # vLLM gathers dotted flags into one object, which it puts last.
    dotted: dict[str, Any] = {}
    for each in arguments:
        try:
            if each.setting and each.known and each.key:
                _merge(dotted.setdefault(each.setting, {}), each.value)
            elif each.setting and each.known:
                found[each.setting] = each.value
            else:
                found.pop(each.setting, None)
        except (ValueError, IndexError):
            found.pop(each.setting, None)
    return found | dotted


def _merge(into: dict[str, Any], more: dict[str, Any]) -> None:
    for key, value in more.items():
        if isinstance(value, dict) and isinstance(into.get(key), dict):
            _merge(into[key], value)
        else:
            into[key] = value
