"""`shardscope.compare`: a design review, made or opened in Python."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from shardscope.advice.fixes import Fix
from shardscope.analysis.arguments import checked_plans, checked_runs
from shardscope.analysis.display import framed_html
from shardscope.analysis.tables import plans_frame
from shardscope.core.errors import ShardscopeError
from shardscope.core.files import read_bytes, write_atomically
from shardscope.core.html import html
from shardscope.measurements.schema import appended
from shardscope.planning.plan import Plan
from shardscope.planning.results import Layouts, Plans
from shardscope.review.answer import answer_html
from shardscope.review.comparison import titles
from shardscope.review.decision import decide
from shardscope.review.reading import read_review
from shardscope.review.report import report_html
from shardscope.review.review import (
    LETTERS,
    MAX_CANDIDATES,
    MAX_NOTE,
    MAX_TITLE,
    Candidate,
    Review,
    shortlist,
    with_alternatives,
)
from shardscope.review.summary import summary_markdown
from shardscope.review.table import LEGEND, STYLESHEET, table_html
from shardscope.review.writing import MAX_REVIEW_BYTES, review_text

_WRITERS = {".json": review_text, ".html": report_html, ".md": summary_markdown}
_SHOWN = (
    "<h3>{{ review.heading }}</h3>{{ answer }}{% for line in lines %}<p>{{ line }}</p>{% endfor %}{{ table }}"
    '<p class="note">{{ legend }}</p>'
)


@dataclass(frozen=True, repr=False)
class Comparison:
    """A comparison is a design review of up to four plans. Make one with `shardscope.compare`."""

    _review: Review
    remarks: tuple[str, ...] = ()
    """These say where this release's answer is not the one that was saved in the file."""
    _opened: tuple[Path, bytes] | None = None

    @property
    def plans(self) -> Plans:
        return Plans(self._review.plans)

    @cached_property
    def recommended(self) -> str | None:
        """The recommended candidate has this letter. It is None if none meets the need."""
        return decide(self._review).letter or None

    @property
    def title(self) -> str:
        return self._review.heading

    @property
    def notes(self) -> str:
        return self._review.notes

    @property
    def runs(self) -> pd.DataFrame | None:
        return self._review.runs

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each candidate, indexed by its letter, with the columns of `layouts`."""
        plans = self.plans
        settings = [
            {"title": title, "model": plan.model.name, "gpu": plan.gpu.name, "engine": str(plan.release)}
            for title, plan in zip(titles(plans), plans, strict=True)
        ]
        table = plans_frame(plans, settings, self._review.tokens)
        table["recommended"] = [letter == self.recommended for letter in LETTERS[: len(plans)]]
        table["note"] = [candidate.note for candidate in self._review.compared]
        return table.set_axis(pd.Index(list(LETTERS[: len(plans)]), name="candidate"))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write a review that the page opens (.json), a report that opens offline (.html) or a summary (.md).

        A different .json file may hold people's notes, so it is replaced only with `overwrite`.
        """
        path = Path(path).expanduser()
        if (write := _WRITERS.get(path.suffix.lower())) is None:
            raise ShardscopeError(f"path must end in .json, .html or .md, not {path.name!r}.")
        text = write(self._review)
        if write is review_text and path.exists() and not overwrite:
            there = read_bytes(path, MAX_REVIEW_BYTES)
            if there != text.encode() and (path.resolve(), there) != self._opened:
                raise ShardscopeError(f"{path} exists, and differs. Give another path, or overwrite=True.")
        write_atomically(path, text)
        return path

    def __repr__(self) -> str:
        return f"<Comparison {self.title!r}: {'; '.join(titles(self.plans))}>"

    def _repr_html_(self) -> str:
        review = self._review
        table = table_html(review.plans, review.rows, notes=[candidate.note for candidate in review.compared])
        lines = [*review.notes.splitlines(), *self.remarks]
        answer = answer_html(review, decide(review), 820)
        return framed_html(
            html(_SHOWN, review=review, answer=answer, lines=lines, table=table, legend=LEGEND), STYLESHEET
        )


def compare(
    plans: Iterable[Plan | Fix] | Plan | str | os.PathLike[str],
    *,
    title: str | None = None,
    notes: str | None = None,
    runs: pd.DataFrame | None = None,
    choose: str | None = None,
    why: str | None = None,
) -> Comparison:
    """Make a design review of up to four plans or fixes, or open the one saved at a path.

    One plan alone, not in a list, is set beside its best alternatives, and of `layouts` the most telling are taken.
    `runs` are from `read_measurements`.
    The review recommends the best candidate for the plans' need, unless you `choose` another by its letter.

    >>> plan = ss.plan("MiniMaxAI/MiniMax-M2.5", gpu="h100", tp=8)
    >>> review = ss.compare([plan, plan.replace(ep=8)], title="TP or EP?")
    >>> ss.compare(review.save("review.json")).to_frame().layout.to_dict()
    {'A': 'TP8', 'B': 'TP8 EP8'}
    """
    if isinstance(plans, str | os.PathLike):
        path = Path(plans).expanduser()
        content = read_bytes(path, MAX_REVIEW_BYTES)
        review, remarks = read_review(content, str(path))
        opened = Comparison(review, remarks, (path.resolve(), content))
    else:
        opened = Comparison(review := _review_of(plans))
    for name, text, most in (("title", title, MAX_TITLE), ("notes", notes, MAX_NOTE), ("why", why, MAX_NOTE)):
        if text is not None and not (isinstance(text, str) and len(text) <= most):
            raise ShardscopeError(f"{name} must be text of at most {most:,} characters.")
    review = replace(
        review,
        title=review.title if title is None else title,
        notes=review.notes if notes is None else notes,
        runs=review.runs if runs is None else appended(review.runs, checked_runs(runs)),
    )
    return replace(opened, _review=review.choosing(choose, why))


def _review_of(plans: Iterable[Plan | Fix] | Plan) -> Review:
    if isinstance(plans, Plan):
        view, gpus = Candidate(plans), plans.layout.gpus
        return Review(view, gpus, with_alternatives(view, gpus))
    found = shortlist(plans) if isinstance(plans, Layouts) else checked_plans(plans)
    if len(found) > MAX_CANDIDATES:
        raise ShardscopeError(
            f"A review holds at most {MAX_CANDIDATES} plans, not {len(found)}. Give plans[:{MAX_CANDIDATES}]."
        )
    gpus = plans.gpus if isinstance(plans, Layouts) else max(plan.layout.gpus for plan in found)
    return Review(Candidate(found[0]), gpus, tuple(map(Candidate, found)))
