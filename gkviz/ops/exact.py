"""Array functions as NumPy defines them, for CuPy, whose own take short cuts.

CuPy floors the rounded quotient, so that `1 // 0.1` is 10 and not 9. It takes integers through
float64 for `fmod`, and leaves a shift by the whole width to the hardware. It drops the sign
of a lone `-0.0` on its way to the GPU, and sorts a NaN by its sign.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

Binary = Callable[[Any, Any, Any], Any]


def _unless_numpy(formula: Binary) -> Binary:
    own = getattr(np, formula.__name__)
    return lambda xp, a, b: own(a, b) if xp is np else formula(xp, a, b)


def full(xp: Any, shape: tuple[int, ...], number: Any, dtype: np.dtype) -> Any:
    return xp.full(shape, np.asarray(number).astype(dtype)[()], dtype)


def argsort(xp: Any, x: Any, axis: int) -> Any:
    """Stable, and with every NaN last."""
    if xp is not np and x.dtype.kind == "f":
        x = xp.where(xp.isnan(x), xp.nan, x)
    return xp.argsort(x, axis, kind="stable")


def _overshoots(rest: Any, b: Any) -> Any:
    """Whether truncating rounded the quotient up, where the floor is wanted."""
    return (rest != 0) & ((rest < 0) != (b < 0))


@_unless_numpy
def fmod(xp: Any, a: Any, b: Any) -> Any:
    if a.dtype.kind == "f":
        return xp.fmod(a, b)
    rest = xp.remainder(a, b)
    return xp.where(_overshoots(rest, a), rest - b, rest)


@_unless_numpy
def remainder(xp: Any, a: Any, b: Any) -> Any:
    if a.dtype.kind != "f":
        return xp.remainder(a, b)
    rest = xp.fmod(a, b)
    return xp.where(rest == 0, xp.copysign(rest, b), xp.where(_overshoots(rest, b), rest + b, rest))


@_unless_numpy
def floor_divide(xp: Any, a: Any, b: Any) -> Any:
    if a.dtype.kind != "f":
        return xp.floor_divide(a, b)
    rest, rough = xp.fmod(a, b), a / b
    quotient = (a - rest) / b - _overshoots(rest, b)  # a whole number, but for rounding
    floor = xp.floor(quotient)
    whole = xp.where(quotient == 0, xp.copysign(quotient, rough), floor + (quotient - floor > 0.5))
    return xp.where(b == 0, rough, whole)


def _shift(xp: Any, direction: Any, a: Any, b: Any) -> Any:
    last = 8 * a.dtype.itemsize - 1
    in_range = (b >= 0) & (b <= last)
    shifted = direction(a, xp.where(in_range, b, last))
    return xp.where(in_range, shifted, direction(shifted, 1))


@_unless_numpy
def left_shift(xp: Any, a: Any, b: Any) -> Any:
    return _shift(xp, xp.left_shift, a, b)


@_unless_numpy
def right_shift(xp: Any, a: Any, b: Any) -> Any:
    return _shift(xp, xp.right_shift, a, b)
