"""Replacing the functions of a module for as long as any thread traces."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import contextmanager
from typing import Any, NamedTuple


class Swap(NamedTuple):
    module: Any  # or a class, or an object such as `scipy.stats.norm`
    name: str
    function: Callable[..., Any]
    wrapper: Callable[..., Any]  # it only passes the call on in a thread that does not trace


class Wrappers:
    def __init__(self, swaps: Callable[[], Iterable[Swap]]) -> None:
        self._swaps, self._in_place = swaps, list[Swap]()
        self._lock = threading.Lock()
        self._users: dict[object, Set[int]] = {}  # each trace, with what it spares

    @contextmanager
    def in_place(self, spared: Set[int] = frozenset()) -> Iterator[None]:
        """`spared` has the ids of functions that are to stay as they are."""
        user = object()
        try:
            with self._lock:
                self._users[user] = spared
                if len(self._users) == 1:
                    self._in_place = list(self._swaps())
                self._update()
            yield
        finally:
            with self._lock:
                self._users.pop(user, None)
                self._update()

    def _update(self) -> None:
        spared = set[int]().union(*self._users.values())
        for module, name, function, wrapper in self._in_place:
            wrapped = bool(self._users) and id(function) not in spared
            old, new = (function, wrapper) if wrapped else (wrapper, function)
            if vars(module).get(name, function) is old:  # else someone has put their own there
                setattr(module, name, new)
                classes = module.__mro__[1:] if isinstance(module, type) else type(module).__mro__
                if not wrapped and any(name in vars(inherited) for inherited in classes):
                    delattr(module, name)  # a method, which its class has kept
