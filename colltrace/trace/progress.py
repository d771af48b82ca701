"""Telling whoever shows progress how far long work has come."""

from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import TypeVar

_T = TypeVar("_T")

# Called with a label, the units done and their total.
listener: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("listener", default=None)


def report(label: str, done: int, total: int) -> None:
    """Tell the listener, if there is one, how much is done."""
    if listen := listener.get():
        listen(label, done, total)


def track(items: Collection[_T], label: str) -> Iterator[_T]:
    """The items, with progress reported after each."""
    for done, item in enumerate(items, 1):
        yield item
        report(label, done, len(items))
