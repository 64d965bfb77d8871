"""NumPy's random functions during a trace: they draw fillable arrays, and shuffle tensors."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from gkviz.base.source import user_frame
from gkviz.tracing.fillable import fillable
from gkviz.tracing.methods import call
from gkviz.tracing.tensor import Tensor


def drawn(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call one of them, so that `w = rng.normal(size=3)` can be followed by `w -= g`."""
    if function.__name__ in ("shuffle", "permutation") and args and isinstance(args[0], Tensor):
        return _permuted(function, *args, **kwargs)
    result = function(*args, **kwargs)
    if type(result) is np.random.Generator:
        return FollowedGenerator(result.bit_generator)
    return fillable(result, [*args, *kwargs.values()])


def _permuted(function: Callable[..., Any], x: Tensor, axis: int = 0) -> Any:
    """Positions are shuffled in its place. NumPy would swap views of rows, and so lose some."""
    if not x.shape:
        return drawn(function, int(x))
    order = np.arange(int(x.shape[axis]))
    if function.__name__ == "permutation":
        return x.take(function(order), axis)
    function(order)
    return call(
        "setitem", (x, ..., x.take(order, axis)), {}, "shuffle", user_frame(sys._getframe())
    )


class FollowedGenerator(np.random.Generator):
    def __getattribute__(self, name: str) -> Any:
        found = super().__getattribute__(name)
        is_method = callable(found) and not name.startswith("_")
        return functools.partial(drawn, found) if is_method else found
