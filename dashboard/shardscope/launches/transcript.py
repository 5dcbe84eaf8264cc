"""The lines of a log: which launch they belong to, which of them are errors, and what they say of the release."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass

from shardscope.launches.error_lines import error_in, level_of, likeliest_first, raises
from shardscope.launches.parsed import LAUNCHER

MAX_LINE_LENGTH = 4000
MAX_ROUTINE_LINES = 2000
"""Further from the start of a launch than this, INFO lines tell nothing of it, and are dropped for speed."""

_ESCAPES = re.compile(r"(?:\x1b|\\x1b|\\033|\\u001b|\^\[|\ufffd)?\[[0-9;]{1,20}m|\x1b\[[0-9;?]{0,20}[A-Za-z]")
_MESSAGE_KEY = re.compile(r"(?i)log|message|msg|textPayload|line|event|error|exc_info|exception")
_VALIDATION = re.compile(
    r"( validation errors? for \w+)\n.{0,200}?(?:Value error|Assertion failed), (.*?)(?: \[type=.*)?$",
    re.MULTILINE,
)
"""Pydantic puts the cause on the line below the error."""

_VERSIONS = {
    "sglang": re.compile(r"\bsglang(?: version:? v?|==|:v|: )(\d+\.\d+\.\d+)", re.IGNORECASE),
    "vllm": re.compile(
        r"(?:LLM engine \(v|vLLM (?:API )?(?:server )?version *:? v?|\bvllm==|█ +version )(\d+\.\d+\.\d+)",
        re.IGNORECASE,
    ),
}
_OPENINGS = (
    re.compile(rf"(?:{LAUNCHER.pattern})[ \t]+[^\s\[]"),
    re.compile(r"API server version|█ +version "),
    re.compile(r"non-default args: |args: Namespace\(|server_args=(?:ServerArgs\(|\{)"),
    re.compile(r"LLM engine \("),
)
"""A launch prints these in this order."""
_READY = re.compile(r"Application startup complete\.|server is fired up and ready to roll")
_SERVING = re.compile(
    r'HTTP/1\.1" 200|Avg generation throughput|Decode batch[.,]|Starting vLLM (?:API )?server .{0,9}on '
)
_STAMP = re.compile(r"(?:DEBUG|INFO|WARNING|ERROR)(?: \d\d-\d\d |:  )|\[\d{4}-\d\d-\d\d \d\d:")
_LOGGED = re.compile(
    rf"[^\"'#`]{{0,200}}?(?:{_STAMP.pattern}|{_READY.pattern}|Traceback \(most|non-default args: |LLM engine \()"
    r"|\(\w+ pid=\d+\)|  File \"|server_args="
)
"""In quotes, these words belong to a script that prints them or waits for them."""
_SERVICE = re.compile(
    r"(?m)^(?:([\w.-]{1,80}[-_]\d{1,4}) {1,80}\| ?|\[(pod/[\w./-]{1,200})\] |([\w.-]{1,80}[-_]\d{1,4}) (?=exited with))"
)
_GARBLED = re.compile(
    r"(?i)(?<!no )(?<!not )\b(?:garbage(?![ _-]collect)|gibberish|garbled|nonsens(?:e|ical)|incoherent|junk)\b"
    r"|\b(?:output|answer|response|generation|completion)s? (?:(?:is|are|looks?|gets?|becomes?) )(?:\w+ )?"
    r"(?:corrupt|wrong|incorrect|random|broken|unreadable)|\boutput corruption|!{8}|乱码"
    r"|\b(?:corrupt(?:ed)?|wrong|incorrect|degenerate|random|repetitive) (?:output|answer|response|tokens|characters)"
    r"|\brepeat(?:s|ing) (?:the same|itself|one)|\bNaN (?:logits|output)"
)


@dataclass(frozen=True)
class Transcript:
    """A transcript is the part of a text that tells of its last launch."""

    text: str
    failing: str
    """These of its lines can tell of a failure: none that a start followed, nor DEBUG lines and warnings."""
    errors: tuple[str, ...]
    """They are in order, but those that only follow from another are at the end."""
    survived: tuple[str, ...]
    """The server started in spite of these errors."""
    garbles: bool
    """Someone says that the server's output is garbage."""
    started: bool
    earlier_launches: int


def as_logged(log: str) -> str:
    """JSON records are unwrapped, and colour codes dropped."""
    if '{"' in log:
        log = "\n".join(map(_message, log.split("\n")))
    log = "\n".join(_ESCAPES.sub("", line) for line in log.split("\n"))
    return _VALIDATION.sub(r"\1: \2", log)


def is_log_line(line: str) -> bool:
    return bool(_LOGGED.match(line)) or raises(line)


def is_log(text: str) -> bool:
    """A script is a log only if its output, with the engine's own marks, was pasted after it."""
    if re.match(r"\s*#!", text):
        return bool(re.search(r"(?m)^(?:```|Traceback|\(\w+ pid=|INFO \d|[\w.]+Error: )", text))
    return any(is_log_line(line) or line.startswith("ERROR ") for line in text.split("\n"))


def by_service(text: str) -> list[str]:
    """Compose and kubectl interleave the logs of several containers, with a name before each line."""
    logs: dict[str, list[str]] = {}
    if len({max(found) for found in _SERVICE.findall(text)}) < 2:
        return [text]
    name = ""
    for line in text.split("\n"):
        if found := _SERVICE.match(line):
            name, line = max(found.groups("")), line[found.end() :]
        logs.setdefault(name, []).append(line)
    before = logs.pop("", [])
    return ["\n".join(lines) for lines in (before, *logs.values()) if lines]


def _message(line: str) -> str:
    # A container runtime may put its time and stream in front of the record.
    if (start := line.find('{"', 0, 200)) >= 0 and line.rstrip().endswith("}"):
        with suppress(ValueError, RecursionError):
            record = json.loads(line[start:])
            level = str(record.get("level") or record.get("levelname") or record.get("severity") or "")
            parts = [
                text for key, text in record.items() if _MESSAGE_KEY.fullmatch(key) and type(text) is str
            ]
            if parts:
                return "\n".join(
                    f"{level.upper()} {each}".lstrip() for part in parts for each in part.splitlines()
                )
    return line


def last_launch(text: str) -> Transcript:
    lines = text.split("\n")
    failing, errors, openings, ready, serving = {}, {}, {}, [], []
    garbles, last_opening = False, 0
    for number, whole in enumerate(lines):
        line = whole[:MAX_LINE_LENGTH]
        if re.match(r"\s*#(?!#)", line):
            continue
        stamp = _STAMP.search(line, 0, 200)
        if opening := _opening(line):
            openings[number], last_opening = opening, number
        if _READY.search(line) and _LOGGED.match(line):
            ready.append(number)
        if stamp and _SERVING.search(line):
            serving.append(number)
        is_routine = (stamp[0] if stamp else line).startswith("INFO") and not re.search(
            "rror|ERROR|broadcast block", line
        )
        if is_routine and not opening and number - last_opening > MAX_ROUTINE_LINES:
            lines[number] = ""
        if is_routine or (level := level_of(line)) not in ("", "INFO", "ERROR"):
            continue
        error = error_in(line, loud=level == "ERROR")
        if error or level != "INFO":
            failing[number] = whole
        garbles = garbles or (not (error or stamp) and bool(_GARBLED.search(line, 0, 600)))
        if error and not opening:
            errors[number] = error
    starts, end = _launch_starts(openings, {*errors, *ready}, len(lines))
    first = starts[-1]
    up = max((number for number in ready if number >= first), default=first - 1)
    fatal = dict.fromkeys(error for number, error in errors.items() if number > up)
    return Transcript(
        "\n".join(lines[first:end]),
        "\n".join(dict.fromkeys(line for number, line in failing.items() if number > up)),
        tuple(sorted(fatal, key=likeliest_first)),
        tuple(dict.fromkeys(error for number, error in errors.items() if first <= number < up)),
        garbles,
        up >= first or any(number >= first for number in serving),
        len(starts) - 1,
    )


def _launch_starts(
    openings: dict[int, tuple[int, str]], outcomes: set[int], end: int
) -> tuple[list[int], int]:
    """The result has the line on which each launch begins, and that before which the last one ends."""
    starts, rank, is_over = [0], -1, False
    for number in sorted({*openings, *outcomes}):
        if number not in openings:
            is_over = True
            continue
        opening = openings[number][0]
        # Data-parallel ranks repeat a line, and a script's commands all count, so neither alone begins a launch.
        if (is_over and rank >= 0 and (opening <= rank or rank > 1)) or 0 < opening < rank:
            starts.append(number)
            is_over = False
        rank = opening
    if len(starts) > 1 and not is_over:
        last = {each for number, each in openings.items() if number >= starts[-1]}
        before = {each for number, each in openings.items() if starts[-2] <= number < starts[-1]}
        # With nothing after it, a command is a suggestion, and the same launch again is a restart.
        # Either way, the outcome above is still the matter.
        if rank == 0 or last <= before:
            return starts[:-1], starts[-1]
    return starts, end


def _opening(line: str) -> tuple[int, str] | None:
    """The result has its rank in `_OPENINGS`, and its words without the time or SGLang's new seed."""
    for rank, pattern in enumerate(_OPENINGS if re.search("serve|dynamo|version|args|LLM e", line) else ()):
        # The shell's word of a crash quotes the command.
        if (found := pattern.search(line)) and (rank or not raises(line[: found.start()])):
            return rank, re.sub(r"random_seed'?[=:] ?\d+", "", line[found.start() :])
    return None


def engine_of(log: str) -> tuple[str, str]:
    """The engine and its version are each empty if the log does not show it. SGLang's logs may mention vLLM."""
    log = re.sub(r"(?m)^[ \t]*#.*", "", log)
    for engine, pattern in _VERSIONS.items():
        if version := pattern.search(log):
            return engine, version[1]
    if len(tags := set(re.findall(r"vllm-openai(?::v(\d+\.\d+\.\d+))?", log))) == 1 and (tag := tags.pop()):
        return "vllm", tag
    lower = log.lower()
    if "sglang" in lower or "ServerArgs(" in log or "mem-fraction-static" in log:
        return "sglang", ""
    return "vllm" if "vllm" in lower or "EngineCore" in log else "", ""
