"""Keeps a visitor's work in their own browser, as the text of a review file. The server stores nothing."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import panel as pn
import param

from shardscope.app.state import State
from shardscope.app.tabs.compare.board import Board, contents
from shardscope.app.ui.background import Background, quiet_moment
from shardscope.app.ui.kit import templates
from shardscope.app.ui.pane import HtmlPane
from shardscope.core.errors import ShardscopeError
from shardscope.core.html import stylesheet
from shardscope.review.reading import read_review
from shardscope.review.review import Review
from shardscope.review.writing import review_text

_HTML = templates(__file__)
_PIECE_CHARACTERS = 2**20


class Keeper(HtmlPane):
    """Also says what is kept, and when the connection is lost. Calls `on_restored` once the work is back."""

    shown: bool = param.Boolean(doc="Whether to say what is kept.")  # type: ignore[assignment]

    _esm = stylesheet(__file__, "connection.js") + stylesheet(__file__, "keeper.js")

    def __init__(self, state: State, board: Board, on_restored: Callable[[], object]) -> None:
        super().__init__(html=_HTML.keeper(), css=stylesheet(__file__, "keeper.css"))
        self._state, self._board, self._on_restored = state, board, on_restored
        self._writing, self._sending = Background(patient=False), asyncio.Lock()
        self._sent: Review | None = None
        self._follow()
        state.param.watch(self._follow, "tab")

    def _follow(self, *_: Any) -> None:
        self.shown = self._state.tab == "compare"

    def _handle_msg(self, data: Any) -> None:
        match data:
            case ["ping"]:
                self._send_msg({"kind": "pong"})
            case ["afresh"]:
                self._board.start_afresh()
            case ["restore", str(text)]:
                pn.state.onload(partial(self._restore, text))

    async def _restore(self, text: str) -> None:
        state, problem = self._state, ""
        meanwhile = contents(self._board.work)
        if text:
            try:
                read = partial(read_review, text, "The work kept in this browser")
                self._board.restore(await state.wait_for("Opening your work…", read, keep_message=True))
            except ShardscopeError as error:
                problem = f"{error} It is left as it is, on the Compare tab."
                self._send_msg({"kind": "unreadable"})
        self._on_restored()
        if problem:
            state.complain(problem)
        # Only now, so that an empty page never takes the place of what was kept.
        state.param.watch(self._keep, ["runs", "timings", "uploads"])
        self._board.param.watch(self._keep, "edited")
        if meanwhile or (not text and contents(self._board.work)):
            self._keep()

    def _keep(self, *_: Any) -> None:
        work = self._board.work
        self._writing.run(partial(_to_keep, work, self._sent), partial(self._send, work))

    def _send(self, work: Review, message: dict[str, Any]) -> None:
        if message["kind"] == "keep":
            self._sent = work
        pn.state.execute(partial(self._send_in_pieces, message))

    async def _send_in_pieces(self, message: dict[str, Any]) -> None:
        """One long message would stall the other visitors, so all but the end of a long text goes ahead."""
        async with self._sending:
            for field in ("text", "briefText"):
                while len(text := message.get(field) or "") > _PIECE_CHARACTERS:
                    self._send_msg({"kind": "piece", "field": field, "text": text[:_PIECE_CHARACTERS]})
                    message[field] = text[_PIECE_CHARACTERS:]
                    await quiet_moment()
            self._send_msg(message)


def _to_keep(work: Review, sent: Review | None) -> dict[str, Any]:
    """The work in full and, for a browser that has no room for that, without its measurements.

    Measurements that the browser has already are not sent again at every key that is typed into a note.
    """
    brief = replace(work, runs=None, timings=None)
    known = sent is not None and sent.runs is work.runs and sent.timings is work.timings
    try:
        texts = {"text": None if known else review_text(work), "briefText": review_text(brief)}
    except ShardscopeError:
        return {"kind": "unwritable"}
    return {"kind": "keep", "label": _label(work), "briefLabel": _label(brief), **texts}


def _label(work: Review) -> str:
    """Empty if there is nothing to keep."""
    return f"{work.title[:60]}: {contents(work)}" if work.title.strip() else contents(work)
