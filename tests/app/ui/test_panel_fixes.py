import asyncio
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from bokeh.core.properties import field, validate
from bokeh.document import Document
from bokeh.models import Segment
from panel.io import document as panel_document

import shardscope.app.page  # noqa: F401
from shardscope.app.ui.panel_fixes import deliver_every_update


class Connection:
    protocol = SimpleNamespace(create=lambda kind, events: events)

    def __init__(self):
        self._socket = self


@pytest.mark.parametrize("name", ["_dispatch_msgs", "_WRITE_MSGS", "_WRITE_BLOCK"])
def test_the_fix_fails_loudly_without_one_of_panels_private_names(name, monkeypatch):
    monkeypatch.delattr(panel_document, name)
    with pytest.raises(AttributeError, match=name):
        deliver_every_update()


def test_an_update_queued_just_as_the_last_one_is_written_is_still_sent(monkeypatch):
    sent, document, connections = [], Document(), [Connection()]

    async def two_updates():
        written = asyncio.get_running_loop().create_future()
        handlers = {Connection: lambda connection, msg: sent.extend(msg) or [written]}
        monkeypatch.setattr(panel_document, "extra_socket_handlers", handlers)
        panel_document.schedule_write_events(document, connections, ["progress"])
        await asyncio.sleep(0)
        written.set_result(None)
        panel_document.schedule_write_events(document, connections, ["result"])
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    asyncio.run(two_updates())
    assert sent == ["progress", "result"]


def dash_as_sent():
    return Segment(line_dash="a_column").properties_with_values()["line_dash"]


def test_a_thread_that_turns_validation_off_does_not_spoil_anothers_chart():
    with ThreadPoolExecutor(1) as other, validate(False):
        assert other.submit(dash_as_sent).result() == field("a_column")


def test_two_threads_cannot_leave_validation_off():
    with ThreadPoolExecutor(1) as other:
        with validate(False):
            theirs = other.submit(validate, False).result()
        other.submit(theirs.__exit__, None, None, None).result()
    assert dash_as_sent() == field("a_column")
