"""The three ways in which work reaches a GPU. A subclass records them, to replay a plan."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from gkviz.arrays.dtypes import DType

# Takes a tuple of CuPy arrays, or of just their addresses, and queues work on the current stream.
Launcher: TypeAlias = Callable[[tuple[Any, ...]], object]


class Dispatcher:
    def __init__(self, cupy: Any) -> None:
        self.cupy = cupy

    def empty(self, shape: Sequence[int], dtype: DType) -> Any:
        return self.cupy.empty(shape, dtype)

    def launch(self, launcher: Launcher, arrays: tuple[Any, ...], capturable: bool = True) -> None:
        """Work on memory that is there already. `capturable`: a CUDA graph may hold it."""
        launcher(arrays)

    def call(self, function: Callable[..., Any], *arrays: Any) -> Any:
        """A function of CuPy's arrays that gives a new one, or a view of one of them."""
        return function(*arrays)


def is_aligned(array: Any) -> bool:
    """Whether each element starts at a multiple of its size, as a GPU needs it to."""
    size = array.itemsize
    return not (array.data.ptr % size or any(step % size for step in array.strides))


@contextmanager
def on_stream(cupy: Any, stream: Any) -> Iterator[None]:
    """CuPy's own `with stream:` would end by forgetting one that the caller set with `.use()`."""
    before = cupy.cuda.get_current_stream()
    try:
        stream.use()
        yield
    finally:
        before.use()
