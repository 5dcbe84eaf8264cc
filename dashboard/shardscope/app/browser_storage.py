"""Keeps a visitor's work in their own browser, as the text of a review file. The server stores nothing."""

import gzip
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import panel as pn
import param

from shardscope.app.state import State
from shardscope.app.tabs.compare.board import Board, contents
from shardscope.app.ui.kit import templates
from shardscope.app.ui.pane import HtmlPane
from shardscope.app.ui.workers import LatestOnly
from shardscope.core.errors import ShardscopeError
from shardscope.core.html import stylesheet
from shardscope.review.reading import read_review
from shardscope.review.review import Review
from shardscope.review.writing import review_text

_HTML = templates(__file__)


class BrowserStorage(HtmlPane):
    """It also says what is kept, and when the connection is lost. It calls `on_restored` once the work is back."""

    shown: bool = param.Boolean(doc="The pane says what is kept.")  # type: ignore[assignment]

    _esm = stylesheet(__file__, "connection.js") + stylesheet(__file__, "browser_storage.js")

    def __init__(self, state: State, board: Board, on_restored: Callable[[], object]) -> None:
        super().__init__(html=_HTML.storage(), css=stylesheet(__file__, "browser_storage.css"))
        self._state, self._board, self._on_restored = state, board, on_restored
        self._writing = LatestOnly()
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
        work, sent = self._board.work, self._sent
        # Measurements that the browser has already are not sent again at every key that is typed into a note.
        known = sent is not None and sent.runs is work.runs and sent.timings is work.timings
        self._writing.run(partial(_to_keep, work, known), partial(self._send, work))

    def _send(self, work: Review, message: dict[str, Any]) -> None:
        if message["kind"] == "keep":
            self._sent = work
        self._send_msg(message)


def _to_keep(work: Review, measurements_known: bool) -> dict[str, Any]:
    """The browser gets the work in full and, if it has no room for that, without its measurements."""
    brief = replace(work, runs=None, timings=None)
    try:
        texts = {"full": None if measurements_known else _packed(work), "brief": _packed(brief)}
    except ShardscopeError:
        return {"kind": "unwritable"}
    return {"kind": "keep", "label": _label(work), "briefLabel": _label(brief), **texts}


def _packed(work: Review) -> bytes:
    """Sending tens of megabytes as they are would hold up every other visitor."""
    return gzip.compress(review_text(work).encode(), compresslevel=1)


def _label(work: Review) -> str:
    """The label is empty if there is nothing to keep."""
    return f"{work.title[:60]}: {contents(work)}" if work.title.strip() else contents(work)
