"""Math functions as arithmetic, so that they run on whole vectors where libm would not.

Ranges are limited by compare-and-select, which lets NaN through.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType
from gkviz.ir.scalars import Var, call, constant, select

# ln 2 in two parts. The first is so short that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469058e-4
_PI_HIGH, _PI_LOW = 3.1415926534682512, 1.2154201013012384e-10  # likewise
_ERF_FLAT, _ERFC_FLAT = 4.0, 9.5  # from here on, erf is 1 and erfc is 0 in float32


class _Format(NamedTuple):
    bits: DType
    mantissa: int
    exp_terms: int  # of each series, to reach this precision
    log_terms: int
    exp_range: tuple[float, float]  # the first and the last x whose exp is a normal number


_FORMATS = {
    dtypes.FLOAT32: _Format(dtypes.INT32, 23, 7, 4, (-87.33654, 88.72283)),
    dtypes.FLOAT64: _Format(dtypes.INT64, 52, 13, 10, (-708.3964185322641, 709.782712893384)),
}


def _horner(x: Var, coefficients: Sequence[float]) -> Var:
    """The polynomial with these coefficients, lowest first."""
    if len(coefficients) > 4:  # as two chains in x*x, which the CPU can overlap
        square = x * x
        return call("fma", _chain(square, coefficients[1::2]), x, _chain(square, coefficients[::2]))
    return _chain(x, coefficients)


def _chain(x: Var, coefficients: Sequence[float]) -> Var:
    result = constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = call("fma", result, x, coefficient)
    return result


def _reduced(x: Var) -> tuple[Var, Var]:
    """Write `exp(x)` as `2**n * (1 + q)`. Returns `n`, shifted to an exponent's place, and `q`."""
    form = _FORMATS[x.dtype]
    shifter = 1.5 * 2.0**form.mantissa  # adding it rounds to a whole number, left in the low bits
    shifted = call("fma", x, 1 / math.log(2), shifter)
    n = shifted - shifter
    r = call("fma", n, -_LN2_LOW, call("fma", n, -_LN2_HIGH, x))
    tail = _horner(r, [1 / math.factorial(k) for k in range(2, form.exp_terms + 1)])
    return shifted.bits_as(form.bits) << form.mantissa, call("fma", r * r, tail, r)


def _scaled(x: Var, exponent: Var) -> Var:
    return (x.bits_as(exponent.dtype) + exponent).bits_as(x.dtype)


def exp(x: Var) -> Var:
    """0 where the result would be denormal, since those are slow."""
    lowest, highest = _FORMATS[x.dtype].exp_range
    exponent, q = _reduced(x)
    finite = select(x <= highest, _scaled(1 + q, exponent), x + math.inf)
    return select(x < lowest, 0, finite)


def _expm1(x: Var) -> Var:
    """For x from -40 to 0."""
    exponent, q = _reduced(x)
    scale = _scaled(constant(1, x.dtype), exponent)
    return call("fma", scale, q, scale - 1)


def _limited(x: Var, most: float) -> Var:
    size = call("fabs", x)
    return select(size > most, most, size)


def tanh(x: Var) -> Var:
    """With `t = exp(-2|x|)`, it is `(1 - t) / (1 + t)`.

    Near 1 it is found as `1 - 2t / (1 + t)`, which rounds once: a GELU adds 1 to it, and keeps
    only its last digits.
    """
    size = _limited(x, 20)
    is_near_1 = size > 0.7
    exponent, q = _reduced(-2 * size)
    scale = _scaled(constant(1, x.dtype), exponent)  # t is scale * q + scale
    numerator = call("fma", scale, q, select(is_near_1, scale, scale - 1))  # t, or t - 1
    ratio = numerator / call("fma", scale, q, scale + 1)
    return call("copysign", select(is_near_1, call("fma", ratio, -2, 1), ratio), x)


def erf(x: Var) -> Var:
    """`1 - exp(log erfc)`: it cannot pass 1, and keeps its relative precision near 0."""
    a = _limited(x, _ERF_FLAT)
    return call("copysign", _expm1(a * _horner(a, _log_erfc_coefficients())), x)


@cache
def _log_erfc_coefficients() -> list[float]:
    """A fit of `log(erfc(a)) / a`, weighted by what an error in it does to erf."""
    a = _ERF_FLAT * (1 - np.cos(np.linspace(0.01, math.pi, 200))) / 2
    erfc = np.array([math.erfc(point) for point in a])
    weights = a * erfc / (1 - erfc) + 1e-6
    return [float(c) for c in np.polyfit(a, np.log(erfc) / a, 8, w=weights)[::-1]]


def erfc(x: Var) -> Var:
    """`exp(-x*x) * (1 + p) / (1 + 2|x|)`, where `p` is small and smooth in `|x| / (|x| + 2)`."""
    a = _limited(x, _ERFC_FLAT)
    s = a / (a + 2)
    p = s * _horner(s - 0.5, _erfc_coefficients())
    lost = call("fma", a, -a, a * a)  # in rounding the square, which `exp` would magnify
    bell = exp(-(x * x))
    tail = call("fma", bell, call("fma", lost, 1 + p, p), bell) / call("fma", a, 2, 1)
    return select(x < 0, 2 - tail, tail)


@cache
def _erfc_coefficients() -> list[float]:
    """A fit of `p / s`."""
    s = _ERFC_FLAT / (_ERFC_FLAT + 2) * (1 - np.cos(np.linspace(0.01, math.pi, 200))) / 2
    p = np.array([math.erfc(a) * math.exp(a * a) * (1 + 2 * a) - 1 for a in 2 * s / (1 - s)])
    return [float(c) for c in np.polyfit(s - 0.5, p / s, 8, w=s)[::-1]]


def log(x: Var) -> Var:
    """Write `x` as `2**n * m` with `m` near 1; then `log m = 2 atanh((m - 1) / (m + 1))`."""
    form, is_tiny = _FORMATS[x.dtype], x < np.finfo(x.dtype).tiny
    bits = select(is_tiny, x * 2.0**form.mantissa, x).bits_as(form.bits)
    exponent = (bits - constant(math.sqrt(0.5), x.dtype).bits_as(form.bits)) >> form.mantissa
    m = (bits - (exponent << form.mantissa)).bits_as(x.dtype)
    n = exponent.to(dtypes.INT32).to(x.dtype)
    n = select(is_tiny, n - form.mantissa, n)
    s = (m - 1) / (m + 1)
    square = s * s
    tail = _horner(square, [2 / (2 * k + 1) for k in range(1, form.log_terms + 1)])
    near_one = call("fma", s * square, tail, s + s)
    result = call("fma", n, _LN2_HIGH, call("fma", n, _LN2_LOW, near_one))
    special = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, special)


def log1p(x: Var) -> Var:
    """The logarithm of `1 + x`, corrected by what rounding that sum lost."""
    u = 1 + x
    lost = select((u > 0) & (u < math.inf), (x - (u - 1)) / u, 0)
    return call("copysign", log(u) + lost, x)  # the sum alone would turn -0.0 into 0.0


def _sine(x: Var, quarter_turns: int) -> Var:
    """`sin(x + quarter_turns * pi/2)` for float32, reduced in float64 to within pi/2 of 0."""
    wide = x.to(dtypes.FLOAT64)
    turns = call("rint", wide * (1 / math.pi) + quarter_turns / 2)
    n = turns - quarter_turns / 2
    r = (wide - n * _PI_HIGH - n * _PI_LOW).to(x.dtype)
    square = r * r
    tail = _horner(square, [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 7)])
    sine = call("fma", r * square, tail, r)
    sine = call("copysign", _limited(sine, 1), sine)
    return select((turns.to(dtypes.INT32) & 1).differs(0), -sine, sine)


def _pow(x: Var, p: Var) -> Var:
    return exp(log(x.to(dtypes.FLOAT64)) * p.to(dtypes.FLOAT64)).to(x.dtype)


def _hypot(x: Var, y: Var) -> Var:
    """For float32, whose squares are exact in float64. An infinity wins even over NaN."""
    a, b = x.to(dtypes.FLOAT64), y.to(dtypes.FLOAT64)
    is_infinite = call("fabs", x).equals(math.inf) | call("fabs", y).equals(math.inf)
    return select(is_infinite, math.inf, call("sqrt", a * a + b * b).to(x.dtype))


def _is_moderate(x: Var) -> Var:
    return call("fabs", x) < 1e6


class Approximation(NamedTuple):
    formula: Callable[..., Var]
    holds_for: Callable[..., Var] | None = None  # a vector with any other lane goes to libm


APPROXIMATIONS: dict[tuple[str, DType], Approximation] = {
    **{
        (f.__name__, dtype): Approximation(f) for f in (exp, log, log1p, tanh) for dtype in _FORMATS
    },
    ("erf", dtypes.FLOAT32): Approximation(erf),
    ("erfc", dtypes.FLOAT32): Approximation(erfc),
    ("hypot", dtypes.FLOAT32): Approximation(_hypot),  # Windows has no `hypotf`
    ("sin", dtypes.FLOAT32): Approximation(
        lambda x: select(x.equals(0), x, _sine(x, 0)), _is_moderate
    ),
    ("cos", dtypes.FLOAT32): Approximation(lambda x: _sine(x, 1), _is_moderate),
    ("pow", dtypes.FLOAT32): Approximation(
        _pow, lambda x, p: (x > 0) & (x < math.inf) & _is_moderate(p)
    ),
}
