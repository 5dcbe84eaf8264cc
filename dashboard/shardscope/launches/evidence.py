"""What the last launch in a text is seen to have done: the errors that we know, and the one that we do not."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from shardscope.core.findings import Finding, Status
from shardscope.core.numbers import listed
from shardscope.launches.error_lines import is_consequence
from shardscope.launches.failures import Figures, find_failures
from shardscope.launches.logs import RuleMatch, match_errors
from shardscope.launches.secrets import without_secrets
from shardscope.launches.transcript import Transcript, engine_of, last_launch

MAX_QUOTE_LENGTH = 300

_ROOM = (
    r"Load weight end\..{0,300}?avail mem=(?P<spare>\d+\.\d+) GB, mem usage=(?P<held>\d+\.\d+) GB",
    r"Available KV cache memory: -(?P<lacking>\d+\.\d+) GiB",
)
_STATED_MEMORY = {
    "{} of weights a rank": r"Model loading took (\d+\.\d+ ?Gi?B)|Load weight end\..{0,300}?usage=(\d+\.\d+ GB)",
    "{} for the KV cache": r"Available KV cache memory: (-?\d+\.\d+ GiB)|available KV cache memory \((\d+\.\d+ GiB)",
    "room for {} tokens": r"GPU KV cache size: ([\d,]+) tokens|max_total_num_tokens=(\d+)",
}
_NARROW_GATE = (
    "So narrow a weight is usually a gate that was meant to stay in 16 bits, such as DeltaNet's in_proj_a and "
    "in_proj_b. See that the config's ignore list names it as this release spells it, or lower TP."
)


@dataclass(frozen=True)
class LogOutcome:
    """This is what a log shows happening to one launch. It outranks the rules."""

    findings: tuple[Finding, ...] = ()
    figures: Mapping[str, Figures] = field(default_factory=dict)
    """The log states these for the finding of each rule."""
    started: bool = False
    has_room: bool = False
    """The figures in its log, or in that of a like launch, show that this one fits."""
    release: str = ""
    """The launch failed on this release, for which the rules may have needed another to stand in."""


@dataclass(frozen=True)
class Evidence:
    text: str
    """The launch is looked for in this."""
    engine: str = ""
    errors: tuple[RuleMatch, ...] = ()
    failures: Mapping[Finding, Figures] = field(default_factory=dict)
    unexplained: str = ""
    """No error is unexplained while any is known."""
    garbles: bool = False
    started: bool = False
    has_room: bool = False
    notes: tuple[str, ...] = ()

    @property
    def failed(self) -> bool:
        return bool(self.errors or self.failures or self.unexplained)


def _quoted(error: str) -> str:
    return without_secrets(error[: 10 * MAX_QUOTE_LENGTH])[:MAX_QUOTE_LENGTH]


def evidence_in(text: str) -> Evidence:
    launch = last_launch(text)
    errors = match_errors(launch.failing)
    failures = find_failures(launch.failing, [error.text for error in errors])
    known = [error.text for error in errors] + [finding.engine_error or "" for finding in failures]
    others = [
        error
        for error in map(_quoted, launch.errors[:1000])
        # A known error may have been wrapped, so that this line holds only its start.
        if not any(each in error or error[:100] in each or error.endswith(each[:20]) for each in known)
    ]
    unexplained = others[0] if others and not known else ""
    if unexplained == "AssertionError" and (statement := re.search(r"\bassert .{1,200}", launch.failing)):
        unexplained += f", at {_quoted(statement[0])}"
    matches = filter(None, (re.search(pattern, launch.text) for pattern in _ROOM))
    room = {name: value for match in matches for name, value in match.groupdict().items()}
    # A rule's error comes from loading, so the server that was up was another.
    started, garbles = launch.started and not errors, launch.garbles and not (known or others)
    status = Status.UNSAFE if started else Status.REFUSED
    notes = [_NARROW_GATE for each in errors if each.rule.id == "MAR-REPACK" and (each.size or 64) < 64][:1]
    return Evidence(
        launch.text,
        engine_of(launch.text)[0] or engine_of(launch.failing)[0],
        tuple(errors),
        {replace(each, status=status): room | figures for each, figures in failures.items()},
        unexplained,
        garbles,
        started or garbles,
        "Maximum concurrency for " in launch.text and not (known or others),
        (*notes, *_notes(launch, others, is_known=bool(known))),
    )


def _notes(launch: Transcript, others: list[str], *, is_known: bool) -> Iterator[str]:
    stated = {words: re.search(pattern, launch.text) for words, pattern in _STATED_MEMORY.items()}
    if figures := [words.format(match[match.lastindex or 0]) for words, match in stated.items() if match]:
        yield f"The log states {listed(figures)}; trust that before our estimate."
    causes = [error for error in others if not is_consequence(error)]
    # A bare assertion's text is on the line above it, and every worker repeats a failure in other figures.
    news = (error for error in causes if error.partition(": ")[2] and not find_failures(error, []))
    if is_known and (error := next(news, "")):
        yield f"The text also holds an error that Shardscope cannot explain: {error}"
    if others and not (is_known or causes):
        yield "That error only follows from another. Paste the whole log, as the cause is printed earlier."
    if launch.survived:
        yield f"The server started in spite of this error: {_quoted(launch.survived[0])}"
    if launch.earlier_launches:
        yield f"The log holds {launch.earlier_launches + 1} launches, and only the last is read."
