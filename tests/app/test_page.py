import gc
import weakref

from shardscope.app import page
from shardscope.app.state import TABS, State


def test_nothing_keeps_a_page_alive_once_its_visitor_has_left(monkeypatch):
    waiting = [State()]
    state = weakref.ref(waiting[0])
    monkeypatch.setattr(page, "State", waiting.pop)
    root = page.page()
    for tab in TABS:
        state().tab = tab
    del root
    gc.collect()
    assert state() is None
