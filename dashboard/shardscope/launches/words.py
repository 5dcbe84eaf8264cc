"""The words of a command. Each is known exactly, or says which of its parts are not."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby


@dataclass(frozen=True, slots=True)
class Unresolved:
    """Only running the launch would give this part of a word a value."""

    shell: str
    """The shell's words for it, such as ${PORT} or $(hostname)."""
    splits: bool = False
    """A part that splits may become any number of words."""

    @property
    def variable(self) -> str:
        found = re.match(r"\$\{?(\w+|[@*])", self.shell)
        return found[1] if found else ""


@dataclass(frozen=True, slots=True)
class ProcessId(Unresolved):
    """This is `$!` after the launch at `place` in a script was started in the background."""

    place: int = 0


Part = str | Unresolved


@dataclass(frozen=True, slots=True)
class Word:
    parts: tuple[Part, ...]

    @classmethod
    def of(cls, *parts: Part) -> "Word":
        joined: list[Part] = []
        for is_text, group in groupby(parts, key=lambda part: isinstance(part, str)):
            run = list(group)
            joined += ["".join(map(str, run))] if is_text else run
        return cls(tuple(part for part in joined if part != ""))

    @classmethod
    def variable(cls, name: str) -> "Word":
        return cls((Unresolved(f"${{{name}}}"),))

    @property
    def unresolved(self) -> list[Unresolved]:
        return [part for part in self.parts if isinstance(part, Unresolved)]

    @property
    def known(self) -> bool:
        return not self.unresolved

    @property
    def runs_a_command(self) -> bool:
        """A part is the output of a command, whose own arguments may hold a secret."""
        return any(re.search(r"[(`]", part.shell) for part in self.unresolved)

    @property
    def text(self) -> str:
        """The text is the value, with each unresolved part as the shell would write it."""
        return "".join(part if isinstance(part, str) else _short(part.shell) for part in self.parts)

    @property
    def start(self) -> str:
        """The start is the text in front of the first unresolved part."""
        return self.parts[0] if self.parts and isinstance(self.parts[0], str) else ""

    def after(self, count: int) -> "Word":
        """The first `count` characters, which must be known, are cut off."""
        return Word.of(self.start[count:], *self.parts[1:])

    @property
    def quoted(self) -> str:
        """A shell reads this text as the same word."""
        pieces = [_quoted(part, is_last=place == len(self.parts)) for place, part in enumerate(self.parts, 1)]
        if self.text.startswith("~/"):
            pieces[0] = "~/" + shlex.quote(self.start[2:])
        return "".join(pieces) or "''"


Words = tuple[Word, ...]
ANY_ARGUMENTS = Word((Unresolved("${@}", splits=True),))


def _short(shell: str) -> str:
    return re.sub(r"^\$\{([A-Za-z_]\w*|[@*\d])\}$", r"$\1", shell)


def _quoted(part: Part, *, is_last: bool) -> str:
    if isinstance(part, str):
        return shlex.quote(part)
    if part.splits and not part.shell.endswith(("@}", "[@]}")):
        return _short(part.shell) if is_last else part.shell
    return f'"{_short(part.shell)}"'


def words(*texts: str) -> Words:
    return tuple(map(Word.of, texts))


def operator(text: str) -> Word:
    """An operator such as > or | is printed without quotes."""
    return Word((Unresolved(text, splits=True),))


def joined(line: Iterable[Word]) -> str:
    return " ".join(word.quoted for word in line)


def assignment(word: Word) -> tuple[str, Word] | None:
    """Only a word of the form NAME=value is an assignment, and vllm==0.35.0 is none."""
    found = re.match(r"([A-Za-z_][\w.-]*)=(?!=)", word.start)
    return (found[1], word.after(found.end())) if found else None
