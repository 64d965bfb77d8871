"""A stopwatch for steps that nest, and a count of the memory that arrays hold."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from gkviz.arrays.backends import Backend

_MOST_UNREAD = 4096  # marks


class Stopwatch:
    """Charges each moment to one step at most. It reads its marks late, so no GPU has to wait."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._running: tuple[Hashable, Any] | None = None
        self._unread: list[tuple[Hashable, Any, Any]] = []
        self._seconds: dict[Hashable, float] = defaultdict(float)

    def start(self, step: Hashable) -> None:
        self._running = step, self._backend.mark()

    def stop(self) -> Hashable:
        """Gives the step that was running, so that it can be started again."""
        assert self._running is not None
        end = self._backend.mark()
        self._unread.append((*self._running, end))
        if len(self._unread) == _MOST_UNREAD:
            self.seconds()
        return self._running[0]

    def seconds(self) -> dict[Hashable, float]:
        for step, start, end in self._unread:
            self._seconds[step] += self._backend.seconds(start, end)
        self._unread.clear()
        return self._seconds


class Ledger:
    """Counts the memory behind some arrays, once for all the views of each block."""

    def __init__(self, ignored: Iterable[Any]) -> None:
        self.bytes = 0
        self._users: dict[int, int] = {}
        self._ignored = {id(block): block for block in map(block_of, ignored)}

    def ignore(self, array: np.ndarray) -> None:
        self._ignored[id(block_of(array))] = block_of(array)  # no other may get its id

    def add(self, arrays: Iterable[Any]) -> None:
        for block in map(block_of, arrays):
            if id(block) not in self._ignored:
                self._users[id(block)] = self._users.get(id(block), 0) + 1
                self.bytes += block.nbytes if self._users[id(block)] == 1 else 0

    def remove(self, arrays: Iterable[Any]) -> None:
        for block in map(block_of, arrays):
            if self._users.get(id(block)):
                self._users[id(block)] -= 1
                self.bytes -= 0 if self._users[id(block)] else block.nbytes


def block_of(array: Any) -> Any:
    while hasattr(array.base, "strides") and hasattr(array.base, "base"):
        array = array.base
    return array
