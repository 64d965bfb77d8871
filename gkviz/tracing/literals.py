"""Fitting the plain numbers among an op's operands to the dtype that it computes in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType
from gkviz.errors import DTypeError
from gkviz.ir.shapes import require_at_most
from gkviz.ir.sizes import Polynomial
from gkviz.ir.symbolic import Symbolic

_WIDEN = "Convert the tensor to a wider dtype with .astype()."


def is_huge(number: Any) -> bool:
    """Whether `number` is an int that no integer dtype holds, although a float64 comes close."""
    return isinstance(number, int) and not -(2**63) <= number < 2**64 and abs(number) < 2**1023


def comparison_dtype(dtype: DType, numbers: Sequence[Any]) -> DType:
    """`dtype`, or a wider one if some of the `numbers` could wrap around in it."""
    if any(_overflows(number, dtype) for number in numbers):
        return dtypes.FLOAT64
    if dtypes.is_integer(dtype) and any(isinstance(number, Polynomial) for number in numbers):
        return dtypes.FLOAT64 if dtype == dtypes.UINT64 else dtypes.INT64
    return dtype


def as_compared(number: Any, dtype: DType) -> Any:
    """`number` as a tensor of `dtype` is to be compared with it, in its `comparison_dtype`."""
    if isinstance(number, Symbolic):
        return number
    if _overflows(number, dtype):
        # In float64 the largest int64 rounds up to 2**63. The number has to stay beyond it.
        limit = np.iinfo(dtype).max if number > 0 else np.iinfo(dtype).min
        if float(number) == float(limit):
            return math.nextafter(float(number), math.copysign(math.inf, number))
    if is_huge(number):
        number = float(number)
    if dtype != dtypes.compute_dtype(dtype):  # a half is compared in float32, so round it first
        with np.errstate(over="ignore"):
            return float(dtype.type(number))
    return number


def require_holds(dtype: DType, number: Any) -> None:
    """Refuse a `number` that would wrap around in `dtype`. A size is checked when it is known."""
    if _overflows(number, dtype):
        raise DTypeError(f"{number} is outside the range of {dtype}", _WIDEN)
    # For 32 bits and more, the constraint would be noise in every graph that holds indices.
    if isinstance(number, Polynomial) and dtypes.is_integer(dtype) and dtype.itemsize < 4:
        subject = f"{number} is outside the range of {dtype}"
        require_at_most(int(np.iinfo(dtype).min), number, subject, _WIDEN)
        require_at_most(number, int(np.iinfo(dtype).max), subject, _WIDEN)


def _overflows(number: Any, dtype: DType) -> bool:
    if not (dtypes.is_integer(dtype) and isinstance(number, int)):
        return False
    return not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
