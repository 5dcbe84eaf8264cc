"""Caching by a frame's identity, since frames cannot be hashed."""

import weakref
from collections.abc import Callable
from functools import wraps
from typing import TypeVar

import pandas as pd

T = TypeVar("T")


def per_frame(work: Callable[[pd.DataFrame], T]) -> Callable[[pd.DataFrame], T]:
    """Keep each result for as long as its frame lives, so that a visitor's memory goes with the visitor.

    A result must not hold the frame itself.
    """
    results: dict[int, T] = {}

    @wraps(work)
    def cached(frame: pd.DataFrame) -> T:
        if id(frame) not in results:
            results[id(frame)] = work(frame)
            weakref.finalize(frame, results.pop, id(frame), None)
        return results[id(frame)]

    return cached
