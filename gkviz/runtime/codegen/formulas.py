"""The scalar form of each pointwise primitive. Each agrees with its array form, edges and all."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

import ml_dtypes
import numpy as np

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType
from gkviz.runtime.codegen.scalars import Var, call, combine, constant, select


def rounded(x: Var, dtype: DType) -> Var:
    """`x` as the dtype of its op holds it: a half type rounds, even inside a kernel."""
    return Var(f"round_{dtype}", x.dtype, (x,)) if dtype in dtypes.HALVES else x


def cast(x: Var, dtype: DType) -> Var:
    if dtype == dtypes.BOOL:
        return x if x.dtype == dtype else x.differs(0)
    if dtypes.is_float(x.dtype) and dtypes.is_integer(dtype):
        return _float_to_integer(x, dtype)
    if x.dtype == dtypes.FLOAT64 and dtype in dtypes.HALVES:
        return _narrowed_to_odd(x)
    if dtypes.is_integer(x.dtype) and x.dtype.itemsize >= 4 and dtype == dtypes.BFLOAT16:
        return _narrowed_to_odd(_integer_to_odd(x))
    return x.to(dtypes.compute_dtype(dtype))


def _float_to_integer(x: Var, dtype: DType) -> Var:
    """Out of range, LLVM and C promise nothing. Give what NumPy does on x86."""
    if dtype == dtypes.UINT64:
        high = _float_to_integer(x - 2.0**63, dtypes.INT64).to(dtype) ^ 2**63
        return select(x >= 2.0**63, high, _float_to_integer(x, dtypes.INT64).to(dtype))
    via = dtypes.INT32 if dtype.itemsize < 4 or dtype == dtypes.INT32 else dtypes.INT64
    lowest = float(np.iinfo(via).min)
    return select((x >= lowest) & (x < -lowest), x, lowest).to(via).to(dtype)


def _narrowed_to_odd(x: Var) -> Var:
    """To float32, with the last bit set if any was lost, so that a second rounding is harmless."""
    near = x.to(dtypes.FLOAT32)
    bits, back = near.bits_as(dtypes.INT32), near.to(dtypes.FLOAT64)
    odd = select(call("fabs", back) > call("fabs", x), bits - 1, bits) | 1
    return select((back < x) | (back > x), odd.bits_as(dtypes.FLOAT32), near)


def _integer_to_odd(x: Var) -> Var:
    """The same from an integer to float64, which has 11 bits too few for the largest."""
    near = x.to(dtypes.FLOAT64)
    if x.dtype.itemsize < 8:
        return near
    low = x & 2047
    odd = (x ^ low) | (low.differs(0).to(x.dtype) << 11)
    return select(call("fabs", near) < 2.0**53, near, odd.to(dtypes.FLOAT64))


def _abs(x: Var) -> Var:
    return call("fabs", x) if dtypes.is_float(x.dtype) else select(x < 0, -x, x)


def _sign(x: Var) -> Var:
    return x if x.dtype == dtypes.BOOL else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def _signbit(x: Var) -> Var:
    return call("copysign", constant(1, x.dtype), x) < 0 if dtypes.is_float(x.dtype) else x < 0


def _of_floats(formula: Callable[[Var], Var], otherwise: bool) -> Callable[[Var], Var]:
    return lambda x: formula(x) if dtypes.is_float(x.dtype) else constant(otherwise, dtypes.BOOL)


def _to_whole(function: str) -> Callable[[Var], Var]:
    return lambda x: call(function, x) if dtypes.is_float(x.dtype) else x


def _power(x: Var, p: Var) -> Var:
    n = p.detail if p.op == "constant" else None
    if not dtypes.is_float(x.dtype) or n in (-2, -1, 0, 1, 2, 3, 4):
        assert n is not None
        return 1 / _repeated(x, int(-n)) if n < 0 else _repeated(x, int(n))
    return call("sqrt", x) if n == 0.5 else call("pow", x, p)


def _repeated(x: Var, n: int) -> Var:
    if n <= 1:
        return x if n else constant(1, x.dtype)
    half = _repeated(x, n // 2)
    return half * half * x if n % 2 else half * half


def _safe_divisor(b: Var) -> Var:
    """Dividing by 0, or the lowest integer by -1, would stop the process."""
    return select(b.equals(0) | b.equals(-1) if b.dtype.kind == "i" else b.equals(0), 1, b)


def _fmod(a: Var, b: Var) -> Var:
    return call("fmod", a, b) if dtypes.is_float(a.dtype) else a % _safe_divisor(b)


def _overshoots(rest: Var, b: Var) -> Var:
    """Whether truncating rounded the quotient up, where the floor is wanted."""
    return rest.differs(0) & ((rest < 0) ^ (b < 0))


def _remainder(a: Var, b: Var) -> Var:
    rest = _fmod(a, b)
    floored = select(_overshoots(rest, b), rest + b, rest)
    return (
        select(rest.equals(0), call("copysign", rest, b), floored)
        if dtypes.is_float(a.dtype)
        else floored
    )


def _floor_divide(a: Var, b: Var) -> Var:
    rest = _fmod(a, b)
    step = _overshoots(rest, b).to(a.dtype)
    if dtypes.is_float(a.dtype):
        quotient = (a - rest) / b - step  # a whole number, but for rounding
        floor = call("floor", quotient)
        whole = select(quotient - floor > 0.5, floor + 1, floor)
        return select(
            b.equals(0), a / b, select(quotient.equals(0), call("copysign", quotient, a / b), whole)
        )
    quotient = a / _safe_divisor(b) - step
    quotient = select(b.equals(-1), -a, quotient) if a.dtype.kind == "i" else quotient
    return select(b.equals(0), 0, quotient)


def _shift(direction: Callable[[Var, Var], Var], a: Var, b: Var) -> Var:
    """A shift by the whole width or more pushes every bit out."""
    last = 8 * a.dtype.itemsize - 1
    in_range = (b >= 0) & (b <= last)
    shifted = direction(a, select(in_range, b, last))
    return select(in_range, shifted, direction(shifted, constant(1, a.dtype)))


def uniform(key: Var, position: Var, dtype: DType) -> Var:
    """Output number `position` of SplitMix64, as a fraction."""
    z = key + (position.to(dtypes.UINT64) + 1) * 0x9E3779B97F4A7C15
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB
    bits = ml_dtypes.finfo(dtype).nmant + 1
    whole = ((z ^ (z >> 31)) >> (64 - bits)).to(dtypes.INT64 if bits > 31 else dtypes.INT32)
    return whole.to(dtypes.compute_dtype(dtype)) * 2.0**-bits


_IN_C = (
    "cbrt cos cosh erf erfc exp exp2 expm1 hypot lgamma log log10 log1p log2 sin sinh sqrt tan tanh"
)
_INVERSES = ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")

FORMULAS: dict[str, Callable[..., Var]] = {
    **{name: partial(call, name) for name in _IN_C.split()},
    **{f"arc{name}": partial(call, f"a{name}") for name in _INVERSES},
    **{name: _to_whole(name) for name in ("ceil", "floor", "rint", "trunc")},
    **{name: getattr(operator, name) for name in ("ge", "gt", "invert", "le", "lt", "neg", "sub")},
    "abs": _abs,
    "add": partial(combine, "sum"),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "conj": lambda x: x,
    "div": operator.truediv,
    "eq": Var.equals,
    "floor_divide": _floor_divide,
    "fmod": _fmod,
    "imag": lambda x: constant(0, x.dtype),
    "isfinite": _of_floats(lambda x: call("fabs", x) < np.inf, True),
    "isinf": _of_floats(lambda x: call("fabs", x).equals(np.inf), False),
    "isnan": _of_floats(lambda x: x.differs(x), False),
    "left_shift": partial(_shift, operator.lshift),
    "maximum": partial(combine, "max"),
    "minimum": partial(combine, "min"),
    "mul": partial(combine, "prod"),
    "ne": Var.differs,
    "pow": _power,
    "real": lambda x: x,
    "remainder": _remainder,
    "right_shift": partial(_shift, operator.rshift),
    "rsqrt": lambda x: 1 / call("sqrt", x),
    "sign": _sign,
    "signbit": _signbit,
    "where": select,
}
