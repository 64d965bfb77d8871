"""The op that stops a call which goes another way than the example did."""

from __future__ import annotations

import reprlib
from typing import Any

import numpy as np

from gkviz.arrays import dtypes
from gkviz.arrays.backends import to_host
from gkviz.errors import DTypeError, GuardError
from gkviz.ir.op import Kind, no_gradient
from gkviz.ir.types import TensorType
from gkviz.tracing.define import primitive


def _check(xp: Any, x: Any, *, value: Any, batch_axes: int = 0) -> Any:
    found = to_host(x)
    wanted = np.ravel(value).tolist()
    examples = np.ndindex(found.shape[:batch_axes])
    other = next((i for i in examples if np.ravel(found[i]).tolist() != wanted), None)
    if other is None:
        return True
    was, now = map(reprlib.repr, (np.asarray(value).tolist(), found[other].tolist()))
    who = f"example {', '.join(map(str, other))} of this call" if other else "this call"
    error = GuardError(
        f"{who} gives {now} where the traced one gave {was}, so it would go another way",
        "Trace again with these arrays. For one graph that serves all, branch with gk.where or "
        "gk.cond, loop with gk.while_loop, and index with gk.take.",
    )
    error.blame("a guard fails")
    raise error


@primitive(Kind.LIBRARY, _check, gradient=no_gradient)
def guard(x: TensorType, *, value: Any, batch_axes: int = 0) -> TensorType:
    """True if `x` has the `value` that it had while it was traced, and else an error.

    Along the first `batch_axes` axes lie examples, each of which must have it.
    """
    if dtypes.is_inexact(x.dtype):
        raise DTypeError("only bools and integers can be guarded", "Guard a comparison.")
    return TensorType((), dtypes.BOOL)
