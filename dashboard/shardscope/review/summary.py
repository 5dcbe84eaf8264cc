"""A review as Markdown for a pull request. People's text is escaped, so that it stays text."""

import re
from collections.abc import Iterable, Iterator

from shardscope.figures.charts.capacity import requests_by_length
from shardscope.figures.theme import MARKS
from shardscope.planning.plan import Plan
from shardscope.review.certainty import certainty
from shardscope.review.comparison import NOTHING, Row, TableCell, sources, titles
from shardscope.review.decision import decide
from shardscope.review.requirement import Requirement
from shardscope.review.review import LETTERS, Review, printable
from shardscope.review.table import LEGEND, command_caveat

# An underscore between two letters or digits means nothing, and weights' names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")


def summary_markdown(review: Review) -> str:
    candidates, plans, compared = review.compared, review.plans, review.rows
    names = [f"{letter}: {_text(title)}" for letter, title in zip(LETTERS, titles(plans), strict=False)]
    blocks = [f"## {_text(review.heading)}", *_answer(review, names), *_note("Notes", review.notes)]
    blocks += ["### The candidates", _table(["", *names], map(_row, compared)), _text(LEGEND)]
    for name, candidate in zip(names, candidates, strict=True):
        plan = candidate.plan
        remarks = [plan.verdict, plan.evidence, *plan.notes]
        blocks += [f"### {name}", f"**Verdict.** {_text(' '.join(remarks))}", *_note("Note", candidate.note)]
        blocks.append(_fenced(plan.command if plan.works else f"# {command_caveat(plan)}\n{plan.command}"))
    if cited := sources(compared):
        blocks += ["### Sources of the measurements", "\n".join(f"- {_text(source)}" for source in cited)]
    return "\n\n".join(blocks) + "\n"


def _answer(review: Review, names: list[str]) -> Iterator[str]:
    plans, decision = review.plans, decide(review)
    yield f"**Requirement.** {_text(decision.requirement)}"
    yield f"**Recommendation.** {_text(decision.headline)}."
    if decision.command:
        yield _fenced(decision.command)
    yield "\n".join(f"- {_text(reason)}" for reason in decision.reasons)
    yield from _capacity(plans, names, Requirement.of(plans, review.gpus))
    if decision.alternatives:
        trades = ([f"{each.letter}: {each.title}", each.gains, each.costs] for each in decision.alternatives)
        yield _table(
            [f"In place of {decision.letter}", "Would gain", "Would cost"],
            (map(_text, row) for row in trades),
        )
    known = certainty(plans, decision.letter, review.gpus)
    yield "\n".join(f"- **{kind}.** {_text(text)}" for kind, text in known.lines.items())
    if known.sweep:
        yield _fenced(known.sweep)


def _capacity(plans: list[Plan], names: list[str], need: Requirement) -> Iterator[str]:
    """A pull request shows no picture that is not uploaded, so the chart's points stand in a table."""
    held = [requests_by_length(plan, need.length) for plan in plans]
    if lengths := sorted({length for each in held for length in each}):
        heads = [f"**{n:,} (need: {need.users:,})**" if n == need.length else f"{n:,}" for n in lengths]
        counts = ([f"{each[n]:,}" if n in each else NOTHING for n in lengths] for each in held)
        lines = ([name, *row] for name, row in zip(names, counts, strict=True))
        yield _table(["Users at once (estimated), at a context of", *heads], lines)


def _table(heads: list[str], lines: Iterable[Iterable[str]]) -> str:
    return "\n".join(map(_line, [heads, ["---"] * len(heads), *lines]))


def _text(text: str) -> str:
    """Escape text for one line. The caller starts that with its own words, so no list or heading can begin."""
    return "<br>".join(_MARKUP.sub(r"\\\g<0>", printable(text.strip())).splitlines())


def _note(label: str, text: str) -> list[str]:
    return [f"**{label}.** {_text(text)}"] if text.strip() else []


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _row(row: Row) -> list[str]:
    label = f"**{row.label}**" + (f" ({_text(row.kind)})" if row.kind else "")
    return [label, *map(_cell, row.cells)]


def _cell(cell: TableCell) -> str:
    # The verdict's sentence stands under the table, where it has room.
    text = f"{MARKS[cell.status]} {cell.text}" if cell.status else _text(cell.text)
    detail = f"<br>{_text(cell.detail)}" if cell.detail and not cell.status else ""
    return f"{'≠ ' if cell.differs else ''}{text}{detail}"


def _fenced(command: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", command))])
    return f"{fence}sh\n{command}\n{fence}"
