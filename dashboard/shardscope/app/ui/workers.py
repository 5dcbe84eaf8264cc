"""Worker processes do the slow work, so that it never holds the interpreter that all visitors share.

Work is a module-level function, or a `partial` of one, whose arguments and answer can be pickled.
"""

import asyncio
import multiprocessing
import os
import signal
import traceback
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import panel as pn

from shardscope.app.ui.pickling import dumps, loads
from shardscope.core.errors import ShardscopeError

_Answer = TypeVar("_Answer")

_REDRAWS = ThreadPoolExecutor(6, thread_name_prefix="shardscope-page")
"""One visitor's redraws cannot fill these, and none of them waits behind a click that waits for the Hub."""


class _Pool:
    """The pool starts a process when none is idle, and prefers the last one used, whose caches are warm."""

    def __init__(self) -> None:
        self.context: Any = None
        self._idle: list[Connection] = []

    def run(self, work: Callable[[], _Answer]) -> _Answer:
        if self.context is None:
            return work()
        request, worker = dumps(work), self._worker()
        try:
            worker.send_bytes(request)
            reply = worker.recv_bytes()
        except (EOFError, OSError):
            raise ShardscopeError("The server's worker was stopped, perhaps for lack of memory.") from None
        self._idle.append(worker)
        answer, error = loads(reply)
        if error:
            raise error
        return answer

    def _worker(self) -> Connection:
        with suppress(IndexError):
            # An idle worker has nothing to say, unless it has died.
            while (idle := self._idle.pop()).poll():
                idle.close()
            return idle
        ours, theirs = self.context.Pipe()
        with theirs:
            self.context.Process(target=_serve, args=[theirs], daemon=True).start()
        return ours


_POOL = _Pool()


def _serve(server: Connection) -> None:
    """A worker answers until the server has gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(10)  # Where cores are few, the server that all visitors wait for goes first.
    with suppress(EOFError, OSError):
        while request := server.recv_bytes():
            try:
                reply = dumps((loads(request)(), None))
            except ShardscopeError as error:
                reply = dumps((None, error))
            except Exception:
                reply = dumps((None, RuntimeError(f"A worker failed:\n{traceback.format_exc()}")))
            server.send_bytes(reply)


def start_workers(modules: Sequence[str]) -> None:
    """A server calls this once. Elsewhere threads do the work, since a new process would rerun the user's script."""
    forks = "forkserver" in multiprocessing.get_all_start_methods()
    _POOL.context = multiprocessing.get_context("forkserver" if forks else "spawn")
    _POOL.context.set_forkserver_preload(list(modules))
    _REDRAWS.submit(_POOL.run, int)


async def in_worker(work: Callable[[], _Answer]) -> _Answer:
    return await asyncio.to_thread(_POOL.run, work)


async def _redraw_in_worker(work: Callable[[], _Answer]) -> _Answer:
    return await asyncio.wrap_future(_REDRAWS.submit(_POOL.run, work))


def on_server_loop() -> bool:
    document = pn.state.curdoc
    try:
        return bool(document and document.session_context and asyncio.get_running_loop())
    except RuntimeError:  # Under --num-threads, Panel has given this update a thread already.
        return False


class LatestOnly:
    """Each thing on the page that is worked out slowly has one. It shows only the answer to its latest request."""

    def __init__(self, *, in_thread: bool = False) -> None:
        """Work that is done `in_thread` stays in this process, and may keep things here."""
        self._perform: Callable[[Any], Awaitable[Any]] = asyncio.to_thread if in_thread else _redraw_in_worker
        self._latest: object = None
        self._turn = asyncio.Lock()

    def run(
        self,
        work: Callable[[], _Answer],
        show: Callable[[_Answer], object],
        meanwhile: Callable[[], object] = lambda: None,
    ) -> None:
        """A served page calls `meanwhile` now and `show` later. Anywhere else, `show` is called at once."""
        self._latest = request = object()
        if on_server_loop():
            meanwhile()
            pn.state.onload(partial(self._answer, request, work, show))
        else:
            show(work())

    def stop(self) -> None:
        self._latest = None

    async def _answer(
        self, request: object, work: Callable[[], _Answer], show: Callable[[_Answer], object]
    ) -> None:
        async with self._turn:
            if request is self._latest:
                answer = await self._perform(work)
                if request is self._latest:
                    show(answer)
