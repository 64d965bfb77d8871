"""Rounding, division with a remainder, and keeping values within bounds."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import ml_dtypes
import numpy as np

from gkviz.arrays import dtypes
from gkviz.errors import GkvizError
from gkviz.ir.op import Op, no_gradient
from gkviz.ir.promotion import COMMON, NUMERIC, SELECTION
from gkviz.ir.scalars import Var, call, select
from gkviz.ops import exact
from gkviz.ops.arithmetic import maximum, minimum
from gkviz.ops.complex_numbers import complex, imag, real
from gkviz.ops.logic import isnan, isneginf, isposinf, where
from gkviz.ops.pointwise import binary, unary
from gkviz.tracing.define import composite, function, publish
from gkviz.tracing.tensor import Tensor, as_tensor

__all__ = [
    "ceil",
    "clip",
    "floor",
    "floor_divide",
    "fmod",
    "mod",
    "nan_to_num",
    "remainder",
    "rint",
    "round",
    "trunc",
]


def _to_whole(name: str, array: str) -> Op:
    return unary(
        name, NUMERIC.real, array=array, scalar=lambda x: call(name, x) if x.is_float else x
    )


floor = _to_whole("floor", "floor")
ceil = _to_whole("ceil", "ceil")
trunc = _to_whole("trunc", "trunc")
rint = _to_whole("rint", "round")  # xp.rint would take integers through a float


@composite(promote=NUMERIC.real)
def _round(x: Tensor, *, decimals: int) -> Tensor:
    """Round to some decimal places, halves to the even neighbour."""
    scale = 10.0 ** abs(decimals)
    if dtypes.is_float(x.dtype):
        return rint(x * scale) / scale if decimals > 0 else rint(x / scale) * scale
    return (rint(x.astype(dtypes.FLOAT64) / scale) * scale).astype(x.dtype)


_round.gradient(no_gradient)


@function
def round(x: Any, decimals: int = 0) -> Tensor:
    """`x` rounded to `decimals` places, halves to the even neighbour."""
    x = as_tensor(x)
    if not isinstance(decimals, Integral) or abs(decimals) > 308:
        raise GkvizError(f"decimals={decimals!r} is not a number of places", "Give a small int.")
    if decimals == 0 or (decimals > 0 and dtypes.is_integer(x.dtype)):
        return rint(x)
    return _round(x, decimals=decimals)


def _safe_divisor(b: Var) -> Var:
    """Dividing by 0, or the lowest integer by -1, would stop the process."""
    return select(b.equals(0) | b.equals(-1) if b.dtype.kind == "i" else b.equals(0), 1, b)


def _fmod(a: Var, b: Var) -> Var:
    return call("fmod", a, b) if a.is_float else a % _safe_divisor(b)


def _overshoots(rest: Var, b: Var) -> Var:
    """Whether truncating rounded the quotient up, where the floor is wanted."""
    return rest.differs(0) & ((rest < 0) ^ (b < 0))


def _remainder(a: Var, b: Var) -> Var:
    rest = _fmod(a, b)
    floored = select(_overshoots(rest, b), rest + b, rest)
    return select(rest.equals(0), call("copysign", rest, b), floored) if a.is_float else floored


def _floor_divide(a: Var, b: Var) -> Var:
    rest = _fmod(a, b)
    step = _overshoots(rest, b).to(a.dtype)
    if a.is_float:
        quotient = (a - rest) / b - step  # a whole number, but for rounding
        floor = call("floor", quotient)
        whole = select(quotient - floor > 0.5, floor + 1, floor)
        return select(
            b.equals(0), a / b, select(quotient.equals(0), call("copysign", quotient, a / b), whole)
        )
    quotient = a / _safe_divisor(b) - step
    quotient = select(b.equals(-1), -a, quotient) if a.dtype.kind == "i" else quotient
    return select(b.equals(0), 0, quotient)


floor_divide = binary("floor_divide", NUMERIC.real, array=exact.floor_divide, scalar=_floor_divide)
remainder = mod = binary(
    "remainder",
    NUMERIC.real,
    array=exact.remainder,
    scalar=_remainder,
    gradient=lambda g, y, a, b: (g, -g * (a // b)),
)


def _fmod_gradient(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Any:
    # trunc(a / b) may be one too many: 1 / 0.1 rounds to 10, though 0.1 goes into 1 nine times.
    return g, -g * where(isnan(y), a / b, rint((a - y) / b))


fmod = binary("fmod", NUMERIC.real, array=exact.fmod, scalar=_fmod, gradient=_fmod_gradient)


@composite(promote=SELECTION.real)
def _clip(x: Tensor, low: Tensor | None, high: Tensor | None) -> Tensor:
    """Limit to a range. Where the bounds cross, the upper one wins."""
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


@_clip.gradient
def _(g: Tensor, y: Tensor, x: Tensor, low: Any, high: Any) -> Any:
    # On a bound `x` gets the whole gradient, where `maximum` would give it half.
    if high is None:
        return where(x >= low, g, 0), where(x < low, g, 0), None
    if low is None:
        return where(x <= high, g, 0), None, where(x > high, g, 0)
    return (
        where((x >= low) & (x <= high), g, 0),
        where((x < low) & (low < high), g, 0),
        where((x > high) | (high < low), g, 0),
    )


@function
def clip(
    x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Tensor:
    """`x` limited to the range from `a_min` (or `min`) to `a_max` (or `max`), if given."""
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise GkvizError("a bound is given twice", "Use a_min and a_max, or min and max.")
    x = as_tensor(x)
    low, high = a_min if min is None else min, a_max if max is None else max
    if dtypes.is_integer(x.dtype):
        # A bound beyond the dtype's range limits nothing, but would wrap around if converted.
        limits = np.iinfo(x.dtype)
        low = None if isinstance(low, Integral) and int(low) < limits.min else low
        high = None if isinstance(high, Integral) and int(high) > limits.max else high
    return x if low is None and high is None else _clip(x, low, high)


@composite(promote=COMMON)
def _nan_to_num(x: Tensor, *, nan: float, posinf: float, neginf: float) -> Tensor:
    """Replace NaN and the infinities with numbers."""

    def replaced(x: Tensor) -> Tensor:
        return where(isnan(x), nan, where(isposinf(x), posinf, where(isneginf(x), neginf, x)))

    if dtypes.is_complex(x.dtype):
        return complex(replaced(real(x)), replaced(imag(x)))
    return replaced(x)


@function
def nan_to_num(
    x: Any,
    copy: bool = True,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Tensor:
    """`x` with `nan` for NaN, and for the infinities the given or else the extreme numbers."""
    if copy is not True:
        problem = f"copy={copy!r} asks to change the operand, which is not supported"
        raise GkvizError(problem, "Use the result, and give the replacement by keyword: nan=0.0.")
    x = as_tensor(x)
    if not dtypes.is_inexact(x.dtype):
        return x
    largest = float(ml_dtypes.finfo(dtypes.real_dtype(x.dtype)).max)
    return _nan_to_num(
        x,
        nan=nan,
        posinf=largest if posinf is None else posinf,
        neginf=-largest if neginf is None else neginf,
    )


publish(globals(), around=round, fix=trunc)
