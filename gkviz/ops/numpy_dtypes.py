"""NumPy's choice of dtypes, for the functions that have only its spelling."""

from __future__ import annotations

from typing import Any

import numpy as np

from gkviz.arrays import dtypes
from gkviz.tracing.tensor import Tensor, as_tensor


def numpy_dtype(*operands: Any) -> dtypes.DType:
    """The dtype in which NumPy has these meet. Only Python's own numbers are weak."""
    python = (bool, int, float, complex)
    return np.result_type(*(x if type(x) in python else as_tensor(x).dtype for x in operands))


def in_floats(x: Any) -> Tensor:
    """`x`, with bools and integers in float64."""
    x = as_tensor(x)
    return x if dtypes.is_inexact(x.dtype) else x.astype(dtypes.FLOAT64)
