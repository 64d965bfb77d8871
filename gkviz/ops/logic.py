"""Comparisons, and choosing between values."""

from __future__ import annotations

import math
from typing import Any

from gkviz.arrays import dtypes
from gkviz.errors import GkvizError
from gkviz.ir.op import Kind
from gkviz.ir.promotion import COMPARISON, INTEGER, INTEGRAL, SELECTION
from gkviz.ir.types import TensorType
from gkviz.ops import exact
from gkviz.ops.complex_numbers import imag
from gkviz.ops.nonzero import nonzero
from gkviz.ops.pointwise import binary, broadcast_type, from_module, unary
from gkviz.tracing.define import composite, function, primitive, publish
from gkviz.tracing.tensor import Tensor, as_tensor

__all__ = [
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "equal",
    "greater",
    "greater_equal",
    "invert",
    "isclose",
    "isfinite",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "isreal",
    "left_shift",
    "less",
    "less_equal",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "not_equal",
    "right_shift",
    "where",
]

equal = binary("eq", COMPARISON, array="equal")
not_equal = binary("ne", COMPARISON, array="not_equal")
less = binary("lt", COMPARISON.real, array="less")
less_equal = binary("le", COMPARISON.real, array="less_equal")
greater = binary("gt", COMPARISON.real, array="greater")
greater_equal = binary("ge", COMPARISON.real, array="greater_equal")
isnan = unary("isnan", COMPARISON, array="isnan")
isinf = unary("isinf", COMPARISON, array="isinf")
isfinite = unary("isfinite", COMPARISON, array="isfinite")


@composite(promote=COMPARISON.real)
def isposinf(x: Tensor) -> Tensor:
    """Whether `x` is positive infinity."""
    return x == math.inf


@composite(promote=COMPARISON.real)
def isneginf(x: Tensor) -> Tensor:
    """Whether `x` is negative infinity."""
    return x == -math.inf


@composite(promote=COMPARISON)
def isreal(x: Tensor) -> Tensor:
    """Whether `x` has no imaginary part."""
    return imag(x) == 0


@composite(promote=COMPARISON)
def isclose(
    a: Tensor, b: Tensor, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `a` is within `atol + rtol * abs(b)` of `b`. An infinity is close only to itself."""
    if rtol < 0 or atol < 0:
        raise GkvizError("a tolerance is negative", "Give rtol and atol as numbers >= 0.")
    if not dtypes.is_inexact(a.dtype):
        a, b = a.astype(dtypes.FLOAT64), b.astype(dtypes.FLOAT64)
    gap = abs(a - b)
    close = (a == b) | (isfinite(gap) & (gap <= atol + rtol * abs(b)))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


bitwise_and = binary("bitwise_and", INTEGRAL.wrapping(), array="bitwise_and")
bitwise_or = binary("bitwise_or", INTEGRAL.wrapping(), array="bitwise_or")
bitwise_xor = binary("bitwise_xor", INTEGRAL.wrapping(), array="bitwise_xor")
invert = unary("invert", INTEGRAL, array="invert")
left_shift = binary("left_shift", INTEGER.wrapping(1), array=exact.left_shift)
right_shift = binary("right_shift", INTEGER, array=exact.right_shift)


def _truth(x: Any) -> Tensor:
    return as_tensor(x).astype(dtypes.BOOL)


@composite
def logical_and(a: Tensor, b: Tensor) -> Tensor:
    """Whether both are true or non-zero."""
    return _truth(a) & _truth(b)


@composite
def logical_or(a: Tensor, b: Tensor) -> Tensor:
    """Whether either is true or non-zero."""
    return _truth(a) | _truth(b)


@composite
def logical_xor(a: Tensor, b: Tensor) -> Tensor:
    """Whether exactly one is true or non-zero."""
    return _truth(a) ^ _truth(b)


@composite
def logical_not(x: Tensor) -> Tensor:
    """Whether `x` is false or zero."""
    return ~_truth(x)


@primitive(Kind.POINTWISE, from_module("where"), promote=SELECTION, promoted=(1, 2))
def _where(condition: TensorType, a: TensorType, b: TensorType) -> TensorType:
    """`a` where the condition holds, and `b` elsewhere."""
    return broadcast_type(a.dtype, condition, a, b)


@_where.gradient
def _(g: Tensor, y: Tensor, condition: Tensor, a: Tensor, b: Tensor) -> Any:
    return None, _where(condition, g, 0), _where(condition, 0, g)


@function
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """`x` where `condition` is true or non-zero, and `y` elsewhere. With neither, `nonzero`."""
    return nonzero(condition) if x is None and y is None else _where(_truth(condition), x, y)


publish(
    globals(),
    bitwise_not=invert,
    bitwise_invert=invert,
    bitwise_left_shift=left_shift,
    bitwise_right_shift=right_shift,
)
