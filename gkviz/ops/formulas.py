"""NumPy's and SciPy's less common elementwise functions, each a formula in the common ones."""

from __future__ import annotations

import math
from typing import Any

from gkviz.ir import dtypes
from gkviz.ir.define import composite, function, publish
from gkviz.ir.promotion import COMMON, COMPARISON, INT_TO_FLOAT
from gkviz.ir.tensor import Tensor
from gkviz.ops.complex_numbers import imag, real
from gkviz.ops.elementary import arctan2, log, sin
from gkviz.ops.logic import isnan, where
from gkviz.ops.pointwise import unary
from gkviz.ops.rounding import floor_divide, remainder

__all__ = [
    "angle",
    "cbrt",
    "copysign",
    "deg2rad",
    "degrees",
    "divmod",
    "fabs",
    "fmax",
    "fmin",
    "heaviside",
    "rad2deg",
    "radians",
    "signbit",
    "sinc",
]

signbit = unary("signbit", COMPARISON.real, array="signbit")
cbrt = unary("cbrt", INT_TO_FLOAT.real, array="cbrt", gradient=lambda g, y, x: g / (3 * y * y))


@composite(promote=INT_TO_FLOAT.real)
def fabs(x: Tensor) -> Tensor:
    """The absolute value, as a float."""
    return abs(x)


@composite(promote=INT_TO_FLOAT.real)
def copysign(a: Tensor, b: Tensor) -> Tensor:
    """The size of `a` with the sign of `b`. The sign of a zero counts."""
    return where(signbit(b), -abs(a), abs(a))


@composite(promote=COMMON.real)
def fmax(a: Tensor, b: Tensor) -> Tensor:
    """The larger one, or the one that is not NaN. At a tie, `a` gets the gradient."""
    return where((a >= b) | isnan(b), a, b)


@composite(promote=COMMON.real)
def fmin(a: Tensor, b: Tensor) -> Tensor:
    """The smaller one, or the one that is not NaN. At a tie, `a` gets the gradient."""
    return where((a <= b) | isnan(b), a, b)


@composite(promote=INT_TO_FLOAT.real)
def heaviside(x: Tensor, at_zero: Tensor) -> Tensor:
    """The step function: 0 below 0, `at_zero` there, and 1 above. NaN stays NaN."""
    return where(x == 0, at_zero, where(isnan(x), math.nan, (x > 0).astype(x.dtype)))


@composite(promote=INT_TO_FLOAT.real)
def deg2rad(x: Tensor) -> Tensor:
    """Degrees as radians."""
    return x * (math.pi / 180)


@composite(promote=INT_TO_FLOAT.real)
def rad2deg(x: Tensor) -> Tensor:
    """Radians as degrees."""
    return x * (180 / math.pi)


radians, degrees = deg2rad, rad2deg


@composite(promote=INT_TO_FLOAT)
def angle(z: Tensor, *, deg: bool = False) -> Tensor:
    """The angle from the positive real axis, in radians unless `deg`."""
    theta = arctan2(imag(z), real(z))
    return rad2deg(theta) if deg else theta


@composite(promote=INT_TO_FLOAT)
def sinc(x: Tensor) -> Tensor:
    """`sin(pi * x) / (pi * x)`, and 1 at 0."""
    t = math.pi * x
    # Near 0 the quotient's derivatives cancel badly, and a few terms of its series are exact.
    near = abs(t) < (0.01 if dtypes.real_dtype(x.dtype) == dtypes.FLOAT64 else 0.25)
    small, large = where(near, t * t, 0), where(near, 1, t)
    return where(near, 1 - small / 6 * (1 - small / 20 * (1 - small / 42)), sin(large) / large)


@composite(promote=INT_TO_FLOAT.real)
def logit(p: Tensor) -> Tensor:
    """The inverse of `sigmoid`."""
    return log(p / (1 - p))


@composite(promote=INT_TO_FLOAT.real)
def xlogy(x: Tensor, y: Tensor) -> Tensor:
    """`x * log(y)`, and 0 where `x` is 0, whatever number `y` is."""
    return x * log(where((x == 0) & ((y <= 0) | (y == math.inf)), 1, y))


@function
def divmod(a: Any, b: Any) -> tuple[Tensor, Tensor]:
    """`(a // b, a % b)`."""
    return floor_divide(a, b), remainder(a, b)


publish(globals(), logit=logit, xlogy=xlogy)
