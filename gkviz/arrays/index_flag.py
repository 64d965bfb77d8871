"""One flag for all the index checks of a call on a GPU, so that the host waits only to read that.

Whatever meets an index out of range sets the flag, and goes on within the bounds of its arrays.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from gkviz.errors import GkvizError

Result = TypeVar("Result")


class IndexFlag:
    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy
        self._array: Any = None  # a call that checks no index has nothing to wait for

    def array(self) -> Any:
        if self._array is None:
            self._array = self._cupy.zeros((), np.bool_)
        return self._array

    def note(self, is_bad: Any) -> None:
        flag = self.array()
        flag |= is_bad

    def is_set(self) -> bool:
        return self._array is not None and bool(self._array)


# Without one, each check waits for its own answer.
shared_flag: ContextVar[IndexFlag | None] = ContextVar("shared_flag", default=None)


def with_shared_flag(cupy: Any, work: Callable[[], Result]) -> Result:
    """Do `work`. If it sets the flag, do it again check by check, which raises the proper error."""
    token = shared_flag.set(flag := IndexFlag(cupy))
    try:
        try:
            result = work()
            if not flag.is_set():
                return result
        except GkvizError:  # perhaps only from what was read at a bad index
            if not flag.is_set():
                raise
        shared_flag.set(None)
        return work()
    finally:
        shared_flag.reset(token)


def stop_if_flagged() -> None:
    """For a loop, which might never end on what was read at a bad index."""
    if (flag := shared_flag.get()) and flag.is_set():
        raise GkvizError("an index is out of range")
