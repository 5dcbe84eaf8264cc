"""Points at which long work can be paused or stopped by whoever runs it. For anyone else they do nothing."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

_Item = TypeVar("_Item")

pacer: ContextVar[Callable[[], None]] = ContextVar("pacer", default=lambda: None)


def give_way() -> None:
    """Call this every few milliseconds, with no lock held."""
    pacer.get()()


def paced(items: Iterable[_Item]) -> Iterator[_Item]:
    pace = pacer.get()
    for item in items:
        pace()
        yield item
