"""What one visitor has pinned and written, apart from how it is shown."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
import param

from shardscope.advice.examples import EXAMPLES
from shardscope.app.state import USUAL_GPUS, State
from shardscope.app.ui.undo import Undo
from shardscope.app.uploads import Uploads, uploads_of, with_uploads
from shardscope.core.numbers import counted, listed
from shardscope.launches.pasted import PastedLaunch
from shardscope.measurements.schema import appended, with_source, without
from shardscope.review.reading import Opened
from shardscope.review.review import (
    LETTERS,
    MAX_CANDIDATES,
    MAX_NOTE,
    MAX_TITLE,
    Candidate,
    Review,
    Upload,
    printable,
)


def contents(review: Review) -> str:
    """Say what it holds, such as '2 pins, notes and 40 imported runs', or nothing if it has only a view."""

    def some(items: Any, noun: str) -> str:
        return "" if items is None or not len(items) else counted(len(items), noun)

    written = review.title or review.notes or any(each.note for each in review.candidates)
    parts = [
        some(review.candidates, "pin"),
        "notes" if written else "",
        some(review.runs, "imported run"),
        some(review.timings, "kernel timing"),
        some([each for each in review.uploads if not isinstance(each, PastedLaunch)], "upload"),
        some([each for each in review.uploads if isinstance(each, PastedLaunch)], "pasted command"),
    ]
    return listed([part for part in parts if part]) if any(parts) else ""


class Board(param.Parameterized):
    changed = param.Event(doc="It needs drawing again. Typing does not, since the text is already on screen.")
    edited = param.Event(doc="The pins or the words are different.")

    def __init__(self, state: State) -> None:
        super().__init__()
        self._state = state
        self.candidates: list[Candidate] = []
        self.title = self.notes = self.news = ""
        self._undo = Undo()

    @property
    def view(self) -> Candidate:
        state = self._state
        return Candidate(state.plan, state.weight if state.weight in state.plan.weights else "")

    @property
    def review(self) -> Review:
        state = self._state
        candidates = tuple(replace(each, note=printable(each.note[:MAX_NOTE])) for each in self.candidates)
        title, notes = printable(self.title[:MAX_TITLE]), printable(self.notes[:MAX_NOTE])
        return Review(
            self.view, state.gpus, candidates, title, notes, state.runs, state.timings, tokens=state.tokens
        )

    @property
    def work(self) -> Review:
        """The browser keeps all of this. A file that is saved for others leaves out the uploads that no plan uses."""
        return replace(self.review, uploads=tuple(self._state.uploads.values()))

    @property
    def can_undo(self) -> bool:
        return bool(self._undo)

    @property
    def letter_of_view(self) -> str:
        """The letter is empty if the plan on screen is not pinned."""
        pinned = zip(LETTERS, self.candidates, strict=False)
        return next((letter for letter, each in pinned if each.is_plan(self._state.plan)), "")

    def pin(self, new: Iterable[Candidate]) -> None:
        before = len(self.candidates)
        for candidate in new:
            if len(self.candidates) < MAX_CANDIDATES and not any(
                c.is_plan(candidate.plan) for c in self.candidates
            ):
                self.candidates.append(candidate)
        if added := LETTERS[before : len(self.candidates)]:
            self._did(f"Pinned {listed(added)}.", partial(self._keep_first, before), harmless=True)

    def unpin(self, index: int) -> None:
        gone = self.candidates.pop(index)
        also = " and its note" if gone.note else ""
        news = f"Unpinned {_label(gone)}{also}."
        self._did(news, lambda: self.candidates.insert(index, gone))

    def make_first(self, index: int) -> None:
        self._move(index, 0)
        self._did(f"Made {LETTERS[index]} the first.", partial(self._move, 0, index), harmless=True)

    def choose(self, index: int | None) -> None:
        """Recommend this pin, or with None the one that ranks first."""
        self.candidates = [replace(each, chosen=place == index) for place, each in enumerate(self.candidates)]
        self.announce(self.news)
        self.param.trigger("edited")

    def write(self, field: str, text: str) -> None:
        if getattr(self, field) != text:
            setattr(self, field, text)
            self.param.trigger("edited")

    def write_note(self, index: int, note: str) -> None:
        if index < len(self.candidates) and self.candidates[index].note != note:
            self.candidates[index] = replace(self.candidates[index], note=note)
            self.param.trigger("edited")

    def open(self, opened: Opened, name: str) -> None:
        held = contents(self.review)
        news = f"Opened {name}, in place of your {held}." if held else f"Opened {name}."
        review = opened.review
        if review.timings is not None:
            review = replace(review, timings=with_source(review.timings, name))
        self._replace(review, "\n".join([news, *opened.remarks]), uploads=self._state.uploads)

    def start_afresh(self) -> None:
        held = contents(self.work)
        empty = Review(Candidate(EXAMPLES[0].plan()), USUAL_GPUS)
        self._replace(empty, f"Started afresh, without your {held or 'work'}.", uploads={}, tab="compare")

    def restore(self, opened: Opened) -> None:
        """Bring back what the browser has kept, beside what was done meanwhile. The address decides the view."""
        review, state = opened.review, self._state
        self.candidates = [*review.candidates, *self.candidates][:MAX_CANDIDATES]
        self.title, self.notes = review.title or self.title, review.notes or self.notes
        with state.reporting():
            state.param.update(
                runs=_joined(review.runs, state.runs),
                timings=_joined(review.timings, state.timings),
                uploads=with_uploads(state.uploads, _uploads(review)),
            )
        self.announce("\n".join(opened.remarks))

    def undo(self) -> None:
        self._undo.take_back()
        too_long = (
            f"The notes are now past the limit of {MAX_NOTE:,} characters. Shorten them before you save."
        )
        self.announce("\n".join(filter(None, [self._undo.news, too_long if self.notes[MAX_NOTE:] else ""])))
        self.param.trigger("edited")

    def announce(self, news: str = "") -> None:
        self.news = news
        self.param.trigger("changed")

    def _did(self, news: str, take_back: Callable[[], object], *, harmless: bool = False) -> None:
        """A harmless step is recorded only so that the steps before it can still be taken back."""
        if self._undo or not harmless:
            self._undo.record(partial(self._take_back, take_back, self._words()), news)
        self.announce(self._undo.news)
        self.param.trigger("edited")

    def _words(self) -> set[str]:
        return {"", self.title, self.notes, *(each.note for each in self.candidates)}

    def _take_back(self, step: Callable[[], object], words_then: set[str]) -> None:
        """What was typed after the step stays: in its own field if that is free, or else in the review's notes."""
        title, notes, candidates = self.title, self.notes, list(self.candidates)
        step()
        if title not in words_then and not self.title:
            self.title = title
        typed = [("", notes), ("Title: ", title)]
        typed += [(f"On {_label(each)}: ", each.note) for each in candidates]
        safe = words_then | self._words()
        lost = [f"{about}{text}" for about, text in typed if text not in safe]
        self.notes = "\n\n".join(filter(None, [self.notes, *lost]))

    def _keep_first(self, count: int) -> None:
        del self.candidates[count:]

    def _move(self, start: int, end: int) -> None:
        self.candidates.insert(end, self.candidates.pop(start))

    def _replace(self, review: Review, news: str, **others: Any) -> None:
        state = self._state
        before = self.work

        def take_back() -> None:
            # What was imported since then stays.
            runs = None if state.runs is review.runs else state.runs
            timings = None if state.timings is review.timings else state.timings
            with state.reporting():
                joined = replace(
                    before, runs=_joined(before.runs, runs), timings=_joined(before.timings, timings)
                )
                self._show(joined, uploads=state.uploads)

        self._show(review, **others)
        self._did(news, take_back)

    def _show(self, review: Review, *, uploads: Uploads, **others: Any) -> None:
        self.candidates, self.title, self.notes = list(review.candidates), review.title, review.notes
        others |= {
            "runs": review.runs,
            "timings": review.timings,
            "gpus": review.gpus,
            "tokens": review.tokens,
        }
        uploads = with_uploads(uploads, _uploads(review))
        self._state.open(review.view.plan, weight=review.view.weight, uploads=uploads, **others)


def _label(candidate: Candidate) -> str:
    return f"{candidate.plan.label} on {candidate.plan.release.label}"


def _uploads(review: Review) -> list[Upload]:
    plans = [each.plan for each in (*review.candidates, review.view)]
    return [*review.uploads, *(item for plan in plans for item in uploads_of(plan))]


def _joined(old: pd.DataFrame | None, new: pd.DataFrame | None) -> pd.DataFrame | None:
    if old is None or new is None:
        return new if old is None else old
    return appended(old, without(new, old))
