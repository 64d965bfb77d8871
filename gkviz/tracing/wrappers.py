"""Replacing the functions of a module for as long as any thread traces."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple


class Swap(NamedTuple):
    module: Any  # or an object, such as `scipy.stats.norm`
    name: str
    function: Callable[..., Any]
    wrapper: Callable[..., Any]  # it only passes the call on in a thread that does not trace


class Wrappers:
    def __init__(self, swaps: Callable[[], Iterable[Swap]]) -> None:
        self._swaps, self._in_place = swaps, list[Swap]()
        self._lock, self._users = threading.Lock(), set[object]()

    @contextmanager
    def in_place(self) -> Iterator[None]:
        user = object()
        try:
            with self._lock:
                self._users.add(user)
                if len(self._users) == 1:
                    self._in_place = list(self._swaps())
                    self._exchange(wrapped=True)
            yield
        finally:
            with self._lock:
                self._users.discard(user)
                if not self._users:
                    self._exchange(wrapped=False)

    def _exchange(self, wrapped: bool) -> None:
        for module, name, function, wrapper in self._in_place:
            old, new = (function, wrapper) if wrapped else (wrapper, function)
            if vars(module).get(name, function) is old:  # else someone has put their own there
                vars(module)[name] = new
                if not wrapped and hasattr(type(module), name):
                    del vars(module)[name]  # a method, which its class has kept
