"""What a script has done before a launch, as far as that bears on the launch."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from shardscope.launches.parsed import ParsedCommand, Unread
from shardscope.launches.words import Words, words

_REPEATED = re.compile(
    r"(?:cd|mkdir|sleep|ulimit|ldconfig|source|\.|apt(?:-get)?|(?:uv |python3? -m )?pip3?)(?: |$)"
)
"""Only these steps of an inner shell's script are printed again. The arguments of any other may hold a secret."""
_MOST_REPEATED = 50
_PLACEHOLDER = words(":", "PUT_YOUR_EARLIER_STEPS_HERE")


@dataclass
class EarlierSteps:
    texts: list[str] = field(default_factory=list)
    """These commands started no engine, in whichever branch they stand."""
    repeatable: tuple[Words, ...] = ()
    """Of those, these surely run before the launch, and are safe to print."""
    doubts: tuple[Unread, ...] = ()
    """These hold for any later launch that has no container of its own."""
    slurm_directives: Words = ()

    def add(self, line: Words, tail: Words) -> None:
        if not tail and line[0].text in ("set", "echo", ":"):
            return
        self.texts.append(" ".join(word.text for word in (*line, *tail)))
        is_plain = _REPEATED.match(self.texts[-1]) and not any(word.runs_a_command for word in line)
        if is_plain and len(self.repeatable) < _MOST_REPEATED:
            self.repeatable += ((*line, *tail),)

    @property
    def printed(self) -> tuple[Words, ...]:
        """A fix repeats all of an inner script's steps, or marks their place."""
        return self.repeatable if len(self.repeatable) == len(self.texts) else (_PLACEHOLDER,)

    @property
    def cost(self) -> int:
        """Each launch spends this much of the budget to look through them."""
        return (len(self.slurm_directives) + len(self.doubts)) // 5 + len(self.texts) // 20

    def doubts_about(self, command: ParsedCommand) -> Iterator[Unread]:
        # The file beside the script is not the one that the engine reads if a step changed it, or moved.
        if config := command.given(command.release).get("config"):
            path = PurePosixPath(config.words[-1].text.removeprefix("--config="))
            has_moved = any(re.match("(?:cd|pushd) (?!.*dirname)", text) for text in self.texts)
            if any(path.name in text for text in self.texts) or (has_moved and not path.is_absolute()):
                yield Unread("--config", f"an earlier step may change which {path.name[:100]} is read")
        if not command.container:
            yield from self.doubts
