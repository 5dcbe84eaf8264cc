"""Sharing CPU work out by pieces instead of by operator.

torch splits every operator over its threads and waits for all of them. Over thousands of small operators
on a busy machine, that waiting takes twenty times as long as the work. Here each thread takes whole pieces.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import torch

_Work = TypeVar("_Work")

_MOST_THREADS = 8
"""More threads than this would wait for Python's lock."""
_PIECES_A_THREAD = 8
"""A thread needs this many pieces, or its scratch, which is several pieces large, would outgrow the input."""


@contextmanager
def unsplit_operators() -> Iterator[None]:
    """Keep the calling thread's operators on one core. `torch.set_num_threads` would affect other threads too."""
    limit, before = _openmp_limit(), torch.get_num_threads()
    if limit is None:
        yield
        return
    limit(1)
    try:
        yield
    finally:
        limit(before)


def share_out(pieces: Sequence[_Work], work: Callable[[Iterator[_Work]], None], device: torch.device) -> None:
    """Call `work` on one thread or several, which share one iterator over the pieces."""
    untaken = iter(pieces)

    def worker() -> None:
        with unsplit_operators(), torch.inference_mode():
            work(untaken)

    threads = min(torch.get_num_threads(), _MOST_THREADS, len(pieces) // _PIECES_A_THREAD)
    if threads < 2 or device.type != "cpu" or _openmp_limit() is None:
        worker()
        return
    with ThreadPoolExecutor(threads - 1) as pool:
        helpers = [pool.submit(worker) for _ in range(threads - 1)]
        worker()
        for helper in helpers:
            helper.result()


@cache
def _openmp_limit() -> Callable[[int], None] | None:
    """Find the setter of the OpenMP runtime that torch is linked to; None where it cannot be reached."""
    try:
        return ctypes.CDLL(torch._C.__file__).omp_set_num_threads
    except (OSError, AttributeError):
        return None
