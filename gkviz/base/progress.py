"""Letting whoever started a long pass see how far it is, and stop it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TypeVar

from gkviz.base import hooks

T = TypeVar("T")

# Called with a label, the items done and their total. It stops the work by raising.
Listener = Callable[[str, int, int], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def shown() -> AbstractContextManager[None]:
    """For work that is always long: a progress bar, unless someone is listening already."""
    return nullcontext() if _listener.get() else hooks.progress_bar()


def tracked(items: Collection[T], label: str) -> Iterable[T]:
    """`items`, each reported to the listener if there is one."""
    listener = _listener.get()
    return items if listener is None else _reporting(items, label, listener)


def _reporting(items: Collection[T], label: str, listener: Listener) -> Iterator[T]:
    for done, item in enumerate(items):
        listener(label, done, len(items))
        yield item


def still_working(label: str) -> None:
    """For work of no known length, such as a loop: it gives the listener a chance to stop it."""
    if listener := _listener.get():
        listener(label, 0, 1)
