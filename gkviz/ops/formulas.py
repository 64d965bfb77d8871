"""NumPy's and SciPy's less common elementwise functions, each a formula in the common ones."""

from __future__ import annotations

import math
from typing import Any

from gkviz.arrays import dtypes
from gkviz.ir.promotion import COMMON, COMPARISON, INT_TO_FLOAT
from gkviz.ir.scalars import call, constant
from gkviz.ops.complex_numbers import imag, real
from gkviz.ops.elementary import arctan2, log, sin
from gkviz.ops.logic import isnan, where
from gkviz.ops.pointwise import unary
from gkviz.ops.rounding import floor_divide, remainder, rint
from gkviz.tracing.define import composite, function, publish
from gkviz.tracing.tensor import Tensor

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

signbit = unary(
    "signbit",
    COMPARISON.real,
    array="signbit",
    scalar=lambda x: (call("copysign", constant(1, x.dtype), x) if x.is_float else x) < 0,
)
cbrt = unary(
    "cbrt", INT_TO_FLOAT.real, array="cbrt", scalar="cbrt", gradient=lambda g, y, x: g / (3 * y * y)
)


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
    # Near 0 the quotient's derivatives cancel badly, and a few terms of its series are exact.
    near = abs(x) < 0.25
    small, large = math.pi * where(near, x, 0), where(near, 1, x)
    terms = 8 if dtypes.real_dtype(x.dtype) == dtypes.FLOAT64 else 4
    square = small * small
    series: Any = 1
    for k in range(2 * terms, 0, -2):
        series = 1 - square / (k * (k + 1)) * series
    # Whole periods come off first: rounding pi * x would lose the place within one.
    phase = large - 2 * rint(real(large) / 2)
    return where(near, series, sin(math.pi * phase) / math.pi / large)


@composite(promote=INT_TO_FLOAT.real)
def logit(p: Tensor) -> Tensor:
    """The inverse of `sigmoid`."""
    return log(p / (1 - p))


@logit.gradient
def _(g: Tensor, y: Tensor, p: Tensor) -> Tensor:
    return where((p < 0) | (p > 1), math.nan, g / (abs(p) * (1 - p)))  # -0.0 is in range


def _logged(x: Tensor, y: Tensor) -> Tensor:
    """`y`, or 1 where its logarithm would not let a factor `x` of 0 give 0."""
    return where((x == 0) & ((y <= 0) | (y == math.inf)), 1, y)


@composite(promote=INT_TO_FLOAT.real)
def xlogy(x: Tensor, y: Tensor) -> Tensor:
    """`x * log(y)`, and 0 where `x` is 0, whatever number `y` is."""
    return x * log(_logged(x, y))


@xlogy.gradient
def _(g: Tensor, result: Tensor, x: Tensor, y: Tensor) -> Any:
    y = _logged(x, y)
    return g * log(y), g * (x / y)


@function
def divmod(a: Any, b: Any) -> tuple[Tensor, Tensor]:
    """`(a // b, a % b)`."""
    return floor_divide(a, b), remainder(a, b)


publish(globals(), logit=logit, xlogy=xlogy)
