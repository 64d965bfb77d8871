"""Comparisons, and choosing between values."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from gkviz.arrays import dtypes
from gkviz.errors import GkvizError
from gkviz.ir.op import Kind, Op
from gkviz.ir.promotion import COMPARISON, INTEGER, INTEGRAL, SELECTION
from gkviz.ir.scalars import Var, call, constant, select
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

equal = binary("eq", COMPARISON, array="equal", scalar=Var.equals)
not_equal = binary("ne", COMPARISON, array="not_equal", scalar=Var.differs)
less = binary("lt", COMPARISON.real, array="less", scalar=operator.lt)
less_equal = binary("le", COMPARISON.real, array="less_equal", scalar=operator.le)
greater = binary("gt", COMPARISON.real, array="greater", scalar=operator.gt)
greater_equal = binary("ge", COMPARISON.real, array="greater_equal", scalar=operator.ge)


def _float_test(name: str, test: Callable[[Var], Var], of_integers: bool) -> Op:
    def scalar(x: Var) -> Var:
        return test(x) if x.is_float else constant(of_integers, dtypes.BOOL)

    return unary(name, COMPARISON, array=name, scalar=scalar)


isnan = _float_test("isnan", lambda x: x.differs(x), False)
isinf = _float_test("isinf", lambda x: call("fabs", x).equals(math.inf), False)
isfinite = _float_test("isfinite", lambda x: call("fabs", x) < math.inf, True)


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


def _shift(direction: Callable[[Var, Var], Var], a: Var, b: Var) -> Var:
    """A shift by the whole width or more pushes every bit out."""
    last = 8 * a.dtype.itemsize - 1
    in_range = (b >= 0) & (b <= last)
    shifted = direction(a, select(in_range, b, last))
    return select(in_range, shifted, direction(shifted, constant(1, a.dtype)))


bitwise_and = binary("bitwise_and", INTEGRAL.wrapping(), array="bitwise_and", scalar=operator.and_)
bitwise_or = binary("bitwise_or", INTEGRAL.wrapping(), array="bitwise_or", scalar=operator.or_)
bitwise_xor = binary("bitwise_xor", INTEGRAL.wrapping(), array="bitwise_xor", scalar=operator.xor)
invert = unary("invert", INTEGRAL, array="invert", scalar=operator.invert)
left_shift = binary(
    "left_shift",
    INTEGER.wrapping(1),
    array=exact.left_shift,
    scalar=partial(_shift, operator.lshift),
)
right_shift = binary(
    "right_shift", INTEGER, array=exact.right_shift, scalar=partial(_shift, operator.rshift)
)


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


@primitive(Kind.POINTWISE, from_module("where"), promote=SELECTION, promoted=(1, 2), scalar=select)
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
