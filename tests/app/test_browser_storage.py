"""The server's side of keeping work in the browser. tests/browser/test_keeping.py has the browser's."""

import gzip
import json

import pytest

from shardscope.app.browser_storage import BrowserStorage
from shardscope.app.state import State
from shardscope.app.tabs.compare.board import Board
from tests.review.samples import VERSION_1, VERSION_2


@pytest.fixture
def page(monkeypatch):
    state, sent = State(), []
    board = Board(state)
    storage = BrowserStorage(state, board, lambda: None)
    monkeypatch.setattr(storage, "_send_msg", sent.append)
    return state, board, storage, sent


@pytest.mark.parametrize("kept", [VERSION_1, VERSION_2], ids=["version 1", "version 2"])
def test_kept_work_returns_beside_the_links_view_and_measurements_are_sent_once(page, kept):
    state, board, storage, sent = page
    shown = state.plan
    storage._handle_msg(["restore", kept.read_text(encoding="utf-8")])
    assert (state.plan, len(board.candidates), len(state.runs), sent) == (shown, 4, 2, [])
    board.write("notes", "a")
    board.write("notes", "ab")
    assert len(json.loads(gzip.decompress(sent[0]["full"]))["runs"]) == 2
    assert (sent[1]["full"], json.loads(gzip.decompress(sent[1]["brief"]))["notes"]) == (None, "ab")


def test_nothing_is_written_before_the_browser_has_said_what_it_keeps(page):
    _, board, storage, sent = page
    board.pin([board.view])
    assert sent == []
    storage._handle_msg(["restore", ""])
    assert [message["label"] for message in sent] == ["1 pin"]


def test_work_that_cannot_be_read_is_named_and_not_overwritten(page):
    state, _, storage, sent = page
    storage._handle_msg(["restore", '{"format": "shardscope-review", "version": 99}'])
    assert "saved by a newer Shardscope" in state.message
    assert sent == [{"kind": "unreadable"}]
