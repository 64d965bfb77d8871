"""Changing what the whole process shares, so that Ctrl-C cannot leave it changed.

`with` and `finally` are not enough: a `KeyboardInterrupt` may land inside the code that restores.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

Result = TypeVar("Result")


def undone(work: Callable[[], Result], undo: Callable[[], object]) -> Result:
    """Call `work`, and then `undo` whatever happens. `undo` must be harmless to repeat."""
    try:
        try:
            return work()
        finally:
            undo()
    except BaseException:
        undo()  # the first may be what was interrupted
        raise


class Lock:
    """A lock that is free again however the function that it guards ends."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # unlike a plain one, only its holder can release it

    def run(self, function: Callable[..., Result], *args: Any) -> Result:
        try:
            with self._lock:
                return function(*args)
        except BaseException:
            with suppress(RuntimeError):  # `with` has let go, unless it was interrupted doing so
                self._lock.release()
            raise
