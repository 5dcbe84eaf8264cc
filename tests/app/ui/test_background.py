import asyncio
import threading
from itertools import count
from types import SimpleNamespace

import pytest

import shardscope as ss
from shardscope.app.ui import background
from shardscope.app.ui.background import Background, in_thread
from shardscope.core.pacing import give_way, paced, pacer

PATIENCE_S = 60


@pytest.fixture
def later(monkeypatch):
    """What a served page would go on to run."""
    later = []
    served = SimpleNamespace(curdoc=SimpleNamespace(session_context=True), onload=later.append)
    monkeypatch.setattr(background, "pn", SimpleNamespace(state=served))
    return later


def test_slow_work_leaves_the_loop_free_and_only_the_latest_answer_is_shown(later):
    shown, started, running, release = [], [], threading.Event(), threading.Event()

    def work(name):
        started.append(name)
        running.set()
        release.wait()
        return name

    async def visit():
        search = Background(patient=False)
        for name in ("running", "overtaken", "latest"):
            search.run(lambda name=name: work(name), shown.append, lambda: shown.append("waiting"))
            await asyncio.to_thread(running.wait)
        release.set()
        for finish in later:
            await finish()

    asyncio.run(visit())
    assert started == ["running", "latest"]
    assert shown == ["waiting", "waiting", "waiting", "latest"]


def test_a_new_request_stops_an_endless_one(later):
    shown = []

    async def visit():
        search = Background()
        search.run(lambda: sum(paced(count())), shown.append)
        search.run(lambda: "second", shown.append)
        await asyncio.wait_for(asyncio.gather(*(finish() for finish in later)), PATIENCE_S)

    asyncio.run(visit())
    assert shown == ["second"]


def test_work_stands_still_while_the_loop_is_busy(monkeypatch):
    monkeypatch.setattr(background, "_SLICE_S", -1)
    monkeypatch.setattr(background, "_LONGEST_PAUSE_S", PATIENCE_S)
    started, busy, passed = (threading.Event() for _ in range(3))

    def work():
        started.set()
        busy.wait()
        give_way()
        passed.set()

    async def visit():
        job = asyncio.create_task(in_thread(work))
        await asyncio.to_thread(started.wait)
        busy.set()
        assert not passed.wait(0.2)
        await job

    asyncio.run(visit())
    assert passed.is_set()


def test_an_update_that_panel_runs_in_a_thread_does_its_work_there(later):
    shown = []
    Background().run(threading.get_ident, shown.append)
    assert (shown, later) == ([threading.get_ident()], [])


@pytest.mark.parametrize(
    "work",
    [
        lambda _: ss.layouts("DeepSeek-R1", gpu="h200", gpus=16),
        lambda _: ss.explain("INFO loading\n" * 50),
        ss.read_measurements,
    ],
)
def test_searches_and_readers_give_way_as_they_go(work, tmp_path):
    (runs := tmp_path / "runs.csv").write_text("concurrency,output_tok_s\n" + "1,100\n" * 500)
    pauses = count()
    token = pacer.set(pauses.__next__)
    try:
        work(runs)
    finally:
        pacer.reset(token)
    assert next(pauses) >= 20
