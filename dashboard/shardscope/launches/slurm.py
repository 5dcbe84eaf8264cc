"""How many GPUs Slurm gives a launch, by the options of `#SBATCH` and `srun`."""

import re
from dataclasses import replace

from shardscope.launches.parsed import ParsedCommand, Unread, first_gpus
from shardscope.launches.words import Word, Words, joined

_REQUEST = re.compile(
    r"(?:--gres=(?:\S*,)?gpu(?::\d*[A-Za-z][\w.-]*)?|--gpus(?:-per-(?:node|task))?=(?:[\w.-]+(?=:))?|-G=?(?=.))"
    r":?(?P<count>[\w$()]*)(?P<rest>,\S*)?"
)
_SEVERAL = r"[= ]?(?:[2-9]|1\d)"


def _request(line: Words) -> tuple[int, re.Match[str]] | None:
    """Find the last word that asks for GPUs. Its flag may be the word before it."""
    for place in reversed(range(1, len(line))):
        before, text = line[place - 1].text, line[place].text
        if found := _REQUEST.fullmatch(text) or _REQUEST.fullmatch(f"{before}={text}"):
            return place, found
    return None


def _is_step(command: ParsedCommand) -> bool:
    return any(word.text in ("srun", "salloc") for word in command.launcher)


def in_job(command: ParsedCommand, directives: Words, taken: int) -> ParsedCommand:
    """A step's own request comes before the job's, and gets other GPUs than the `taken` ones of running steps.

    What a task gets limits only a step.
    """
    of_step = _request(command.launcher) if _is_step(command) else None
    found = of_step or _request(directives)
    own = joined(command.launcher)
    options = f"{joined(directives)} {own}"
    if (
        _is_step(command)
        and not re.search(" (?:-n|--ntasks)", own)
        and re.search(f"--ntasks-per-node{_SEVERAL}", options)
    ):
        command = command.doubting(
            Unread("--ntasks-per-node", "srun starts it several times on a node", False)
        )
    if found and re.match("--gpus=|-G", found[1][0]) and re.search(f"(?:--nodes|-N){_SEVERAL}", options):
        command = command.doubting(Unread("--gpus", "how the job's nodes share its GPUs is not known", False))
    if not found or command.gpus is not None or ("-per-task" in found[1][0] and not _is_step(command)):
        return command
    count = found[1]["count"] or "1"
    if not re.fullmatch("[0-9]{1,4}", count):
        return command.doubting(Unread("--gres", f"the job's GPUs, {count[:60]}, are not known", False))
    first = taken if of_step else 0
    return replace(command, gpus=tuple(map(str, range(first, first + int(count)))))


def asking_for(command: ParsedCommand, count: int) -> ParsedCommand | None:
    """Have the command's own `srun` ask for `count` GPUs. The result is None if it asks for none."""
    if not (found := _is_step(command) and _request(command.launcher)):
        return None
    (place, request), line = found, list(command.launcher)
    start = line[place].text.removesuffix(request["count"] + (request["rest"] or ""))
    line[place] = Word.of(start, "" if request["count"] else ":", str(count), request["rest"] or "")
    return replace(command, launcher=tuple(line), gpus=tuple(first_gpus(str(count))))
