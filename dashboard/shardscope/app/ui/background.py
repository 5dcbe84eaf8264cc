"""Slow work, kept off the event loop that all visitors share, and out of its way."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import partial
from typing import Any, Generic, TypeVar

import panel as pn

from shardscope.core.pacing import pacer

_Result = TypeVar("_Result")

PATIENCE_S = 0.05
"""Work that ends this soon is shown in the same update as its cause, so nothing flickers."""
_SLICE_S = 0.01
_LONGEST_PAUSE_S = 1
_REST_S = 0.02
_MOST_RESTS = 6
"""In a crowd the loop may never be quiet."""

_out_of_patience: set[asyncio.AbstractEventLoop] = set()
"""Those that have waited in vain during the update that they are making."""


class _Abandoned(Exception):
    """Nobody waits for the answer any longer."""


class _Job(Generic[_Result]):
    """Threads share one interpreter, so this one stands still whenever the loop has something to do."""

    def __init__(self, work: Callable[[], _Result], *, awaited: bool = False) -> None:
        self._work, self._loop = work, asyncio.get_running_loop()
        self._slice_end = 0.0
        self.awaited, self.abandoned = awaited, False

    def __call__(self) -> _Result:
        self._give_way()
        context = copy_context()
        context.run(pacer.set, self._give_way)
        return context.run(self._work)

    def _give_way(self) -> None:
        if self.abandoned or not self._loop.is_running():
            raise _Abandoned
        if not self.awaited and time.monotonic() > self._slice_end:
            loop_is_free = threading.Event()
            self._loop.call_soon_threadsafe(loop_is_free.set)
            loop_is_free.wait(_LONGEST_PAUSE_S)
            self._slice_end = time.monotonic() + _SLICE_S


async def in_thread(work: Callable[[], _Result]) -> _Result:
    return await asyncio.to_thread(_Job(work))


async def quiet_moment() -> None:
    """Wait for this before a long step on the event loop, so that other visitors are heard between any two."""
    for _ in range(_MOST_RESTS):
        start = time.monotonic()
        await asyncio.sleep(_REST_S)
        if time.monotonic() - start < 4 * _REST_S:
            return


def server_loop() -> asyncio.AbstractEventLoop | None:
    document = pn.state.curdoc
    try:
        return asyncio.get_running_loop() if document and document.session_context else None
    except RuntimeError:  # Under --num-threads, Panel has given this update a thread already.
        return None


class Background:
    """One for each thing on the page that is worked out slowly. A new request stops the one before."""

    def __init__(self, *, patient: bool = True) -> None:
        self._patient = patient
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="shardscope-page")
        self._latest: _Job[Any] | None = None

    def run(
        self,
        work: Callable[[], _Result],
        show: Callable[[_Result], object],
        meanwhile: Callable[[], object] = lambda: None,
    ) -> None:
        """`work` runs in a thread, so it must not touch the page. Off a server's loop, it simply runs."""
        if not (loop := server_loop()):
            show(work())
            return
        self.stop()
        self._latest = job = _Job(work, awaited=self._patient and loop not in _out_of_patience)
        future = self._worker.submit(job)
        if job.awaited:
            if wait([future], PATIENCE_S).done:
                show(future.result())
                return
            job.awaited = False
            _out_of_patience.add(loop)
            loop.call_soon(_out_of_patience.discard, loop)
        meanwhile()
        pn.state.onload(partial(self._show_later, job, future, show))

    def defer(self, step: Callable[[], object]) -> None:
        """For work that must touch the page. Unless `patient`, it gets an update of its own."""
        self.run(lambda: None, lambda _: step())

    def stop(self) -> None:
        if self._latest:
            self._latest.abandoned = True

    async def _show_later(
        self, job: _Job[_Result], future: Future[_Result], show: Callable[[_Result], object]
    ) -> None:
        try:
            result = await asyncio.wrap_future(future)
        except _Abandoned:
            return
        await quiet_moment()
        if not job.abandoned:
            show(result)
