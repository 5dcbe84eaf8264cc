"""The Compare tab: up to four pinned plans side by side, with notes, and the review file and its exports."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import panel_material_ui as pmui
from panel.io import hold

from shardscope.app.state import State
from shardscope.app.tabs.compare.board import Board
from shardscope.app.tabs.compare.files import ReviewFiles
from shardscope.app.tabs.compare.pictures import Pictures
from shardscope.app.ui.component import Tab
from shardscope.app.ui.kit import (
    button,
    card,
    column,
    hint,
    message,
    paint,
    paragraph,
    row,
    status_label,
    templates,
)
from shardscope.app.ui.pane import HtmlPane
from shardscope.app.ui.workers import LatestOnly
from shardscope.core.html import Html, stylesheet
from shardscope.review import table
from shardscope.review.answer import answer_html
from shardscope.review.comparison import Row
from shardscope.review.decision import decide
from shardscope.review.review import (
    LETTERS,
    MAX_CANDIDATES,
    MAX_NOTE,
    MAX_TITLE,
    Candidate,
    Review,
    with_alternatives,
)

_CSS = table.STYLESHEET + stylesheet(__file__, "compare.css")
_HTML = templates(__file__, MAX_CANDIDATES=MAX_CANDIDATES)
_INPUTS = ("plan", "weight", "gpus", "runs", "timings", "tokens", "dark")
_STALE = {"opacity": "0.4", "pointer-events": "none", "transition": "opacity 0s 0.2s"}
_CURRENT = {"opacity": "1", "pointer-events": "auto", "transition": "none"}
_FIELD: dict[str, Any] = {"size": "small", "margin": 0, "sizing_mode": "stretch_width"}


class _Comparison(NamedTuple):
    candidates: Sequence[Candidate]
    rows: Sequence[Row]
    recommended: str
    answer: Html


class Compare(Tab):
    def __init__(self, state: State, board: Board | None = None, **params: Any) -> None:
        super().__init__(**params)
        self._state = state
        self.board = board = board or Board(state)
        self.files = ReviewFiles(state, board)
        self._pictures = Pictures()
        self._news, self._pinning, self._answer, self._table, self._legend = (
            HtmlPane(self.act, css=_CSS) for _ in range(5)
        )
        self._title = pmui.TextInput(label="Title of the review", max_length=MAX_TITLE, **_FIELD)
        self._notes = _text_area("Notes on the whole review")
        self._candidate_notes = [_text_area(f"Note on {letter}") for letter in LETTERS]
        # As they are typed, so that a click on Save straight afterwards misses nothing.
        self._title.param.watch(lambda event: board.write("title", event.new or ""), "value_input")
        self._notes.param.watch(lambda event: board.write("notes", event.new or ""), "value_input")
        for index, field in enumerate(self._candidate_notes):
            field.param.watch(partial(self._noted, index), "value_input")
            field.param.watch(partial(self._finished_note, index), "value")
        self._notes_row = row(*self._candidate_notes)
        self._notes_row.styles = {"gap": "8px", "padding": "10px 4px 4px 132px"}
        self.layout = column(
            card(row(self._title, self.files.layout), self._news, self._pinning),
            card(self._answer, padding="14px 18px"),
            card(self._table, self._notes_row, self._legend),
            self._pictures.layout,
            card(self._notes),
            styles={"gap": "10px"},
        )
        self._compared: Sequence[Candidate] = ()
        self._last: tuple[Review, bool, _Comparison] | None = None
        self._drawing, self._suggesting = LatestOnly(), LatestOnly()
        self._stale = True
        state.param.watch(self._changed, list(_INPUTS))
        board.param.watch(self._changed, "changed")
        board.param.watch(lambda _: self._suggesting.stop(), "changed")
        self.param.watch(self._draw, "shown")
        self._draw()

    def _noted(self, index: int, event: Any) -> None:
        self.board.write_note(index, event.new or "")

    def _finished_note(self, index: int, _event: Any) -> None:
        if any(each.chosen for each in self.board.candidates[index : index + 1]):
            self._changed()

    def act(self, action: str) -> None:
        board, (verb, _, letter) = self.board, action.partition(" ")
        index = LETTERS.find(letter) if letter else -1
        if verb == "pin":
            board.pin([board.view])
        elif verb == "suggestions" and board.candidates:
            state = self._state
            self._suggesting.run(
                partial(with_alternatives, board.candidates[0], state.gpus, state.tokens), board.pin
            )
        elif verb == "suggestions":
            board.pin(self._compared)
        elif verb == "choose" and 0 <= index < len(self._compared):
            board.pin(self._compared)
            board.choose(index)
        elif verb == "unchoose":
            board.choose(None)
        elif verb == "undo":
            board.undo()
        elif verb == "dismiss":
            board.announce()
        elif verb == "open" and 0 <= index < len(self._compared):
            self._state.open(self._compared[index].plan, weight=self._compared[index].weight, tab="layout")
        elif verb in ("unpin", "first") and 0 <= index < min(len(board.candidates), len(self._compared)):
            (board.unpin if verb == "unpin" else board.make_first)(index)

    def _changed(self, *_: Any) -> None:
        self._stale = True
        self._drawing.stop()
        self._draw()

    def _draw(self, *_: Any) -> None:
        if not (self.shown and self._stale):
            return
        self._stale = False
        with hold():
            self._draw_words()
            review = self.board.review
            dark = self._state.dark
            if self._last and _compares_as(review, self._last[0]) and dark == self._last[1]:
                self._draw_candidates(review, dark, self._last[2])
            else:
                self._drawing.run(
                    partial(_compare, review, dark), partial(self._draw_candidates, review, dark), self._wait
                )

    def _wait(self) -> None:
        """The table on screen is out of date, and so are its buttons."""
        self._compared = ()
        self._table.styles = self._answer.styles = _STALE
        self._legend.html = paragraph("Comparing…", role="status")
        self._pinning.html = _pinning(self.board, 0)

    def _draw_words(self) -> None:
        board, pinned = self.board, len(self.board.candidates)
        paint(self.layout, self._state.dark)
        self._news.html = _news(board)
        self._notes_row.visible = bool(pinned)
        for index, field in enumerate(self._candidate_notes):
            is_chosen = index < pinned and board.candidates[index].chosen
            label = f"Why {LETTERS[index]} is recommended" if is_chosen else f"Note on {LETTERS[index]}"
            field.param.update(visible=index < pinned, label=label)
            _fill(field, board.candidates[index].note if index < pinned else "")
        _fill(self._title, board.title)
        _fill(self._notes, board.notes)

    def _draw_candidates(self, review: Review, dark: bool, found: _Comparison) -> None:
        self._last, self._compared = (review, dark, found), review.candidates or found.candidates
        plans, pinned = [candidate.plan for candidate in self._compared], len(self.board.candidates)
        controls = [
            _HTML.controls(letter, pinned, each.chosen, letter == found.recommended)
            for letter, each in zip(LETTERS, self._compared, strict=False)
        ]
        with hold():
            self._pinning.html = _pinning(self.board, len(plans))
            self._table.param.update(
                html=table.table_html(plans, found.rows, controls=controls), styles=_CURRENT
            )
            self._answer.param.update(html=found.answer, styles=_CURRENT)
            self._legend.html = hint(table.LEGEND)
            self._pictures.draw(self._compared, self._state.dark)


def _compare(review: Review, dark: bool) -> _Comparison:
    decision = decide(review)
    return _Comparison(
        review.compared, review.rows, decision.letter, answer_html(review, decision, 1080, dark)
    )


def _compares_as(review: Review, other: Review) -> bool:
    """The controls on the left change no pinned plan, and only the note on the author's choice is shown."""
    pins, other_pins = ([(c.plan, c.chosen and [c.note]) for c in one.candidates] for one in (review, other))
    same_view = bool(pins) or review.view == other.view
    same_measures = (
        review.runs is other.runs and review.timings is other.timings and review.tokens == other.tokens
    )
    return pins == other_pins and same_measures and review.gpus == other.gpus and same_view


def _text_area(label: str) -> pmui.TextAreaInput:
    return pmui.TextAreaInput(label=label, rows=2, max_rows=12, auto_grow=True, max_length=MAX_NOTE, **_FIELD)


def _fill(field: Any, text: str) -> None:
    if (field.value_input or "") != text:
        field.param.update(value=text, value_input=text)


def _news(board: Board) -> Html:
    undo = [button("undo", "Undo")] if board.can_undo else []
    return message(board.news, "note", *undo, button("dismiss", "Dismiss"))


def _pinning(board: Board, compared: int) -> Html:
    plan = board.view.plan
    status, word = plan.outcome
    label = status_label(status, word.capitalize())
    return _HTML.pinning(plan, label, board.letter_of_view, len(board.candidates), compared)
