"""Computing with NumPy's warnings off: overflow and NaN are results, as in PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import copy_context
from functools import wraps
from typing import ParamSpec, TypeVar

import numpy as np

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def quiet(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Ignore floating-point errors while `function` runs. Not for generators.

    `np.errstate` alone stays in force if Ctrl-C lands as it begins or ends. NumPy keeps its state
    in a context variable, so in a copy of the context there is nothing to restore.
    """

    def ignoring(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return copy_context().run(ignoring, *args, **kwargs)

    return call
