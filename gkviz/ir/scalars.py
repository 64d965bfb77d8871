"""Expressions on single numbers, in which an op says how one of its elements is computed.

They say nothing of memory, loops or vectors. The code generator adds those.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType
from gkviz.base.quiet import quiet

if TYPE_CHECKING:
    from gkviz.ir.records import Node

Opcode = Literal[
    "add", "sub", "mul", "div", "rem", "neg", "max", "min", "and", "or", "xor", "not", "shl", "shr",
    "eq", "ne", "lt", "le", "gt", "ge", "select", "convert", "bitcast",
]  # fmt: skip
Combiner = Literal["sum", "prod", "max", "min"]

_MATH_H = """acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2
expm1 fabs fdim floor fma fmod hypot lgamma log log10 log1p log2 logb nextafter pow rint sin sinh
sqrt tan tanh tgamma trunc"""
MATH_FUNCTIONS = frozenset(_MATH_H.split())  # what a kernel may call: C99 and CUDA have them all


def _operator(
    opcode: Opcode, *, swapped: bool = False, gives: DType | None = None
) -> Callable[..., Var]:
    def method(self: Var, other: Any) -> Var:
        other = _as_var(other, self.dtype)
        return Operation(
            gives or self.dtype, opcode, args=(other, self) if swapped else (self, other)
        )

    return method


@dataclass(frozen=True, eq=False, repr=False)
class Var:
    """One scalar, computed from `args` as its subclass says. Half types are held as float32."""

    dtype: DType
    args: tuple[Var, ...] = field(default=(), kw_only=True)

    @property
    def operands(self) -> tuple[Var, ...]:
        """All that must be computed before it."""
        return self.args

    @property
    def is_float(self) -> bool:
        return dtypes.is_float(self.dtype)

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)  # ints truncate
    __mod__ = _operator("rem")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __gt__ = _operator("lt", gives=dtypes.BOOL), _operator("gt", gives=dtypes.BOOL)
    __le__, __ge__ = _operator("le", gives=dtypes.BOOL), _operator("ge", gives=dtypes.BOOL)
    equals, differs = _operator("eq", gives=dtypes.BOOL), _operator("ne", gives=dtypes.BOOL)

    def __neg__(self) -> Var:
        return Operation(self.dtype, "neg", args=(self,))

    def __invert__(self) -> Var:
        return Operation(self.dtype, "not", args=(self,))

    def to(self, dtype: DType) -> Var:
        """Convert. A float must be in the range of an integer dtype."""
        return self if dtype == self.dtype else Operation(dtype, "convert", args=(self,))

    def bits_as(self, dtype: DType) -> Var:
        return Operation(dtype, "bitcast", args=(self,))

    def rounded(self, dtype: DType) -> Var:
        """As a tensor of `dtype` holds it: a half type rounds, even inside a kernel."""
        return Rounded(self.dtype, dtype, args=(self,)) if dtype in dtypes.HALVES else self


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Var):
    number: float


@dataclass(frozen=True, eq=False, repr=False)
class Operation(Var):
    opcode: Opcode


@dataclass(frozen=True, eq=False, repr=False)
class MathCall(Var):
    function: str  # one of `MATH_FUNCTIONS`


@dataclass(frozen=True, eq=False, repr=False)
class Rounded(Var):
    half: DType


@quiet
def constant(number: Any, dtype: DType) -> Var:
    """`number` as `dtype` holds it."""
    return Constant(dtypes.compute_dtype(dtype), np.asarray(number).astype(dtype).item())


def _as_var(x: Any, dtype: DType) -> Var:
    return x if isinstance(x, Var) else constant(x, dtype)


def call(function: str, x: Var, *others: Any) -> Var:
    assert function in MATH_FUNCTIONS, f"a kernel cannot call {function}"
    return MathCall(x.dtype, function, args=(x, *(_as_var(other, x.dtype) for other in others)))


def select(condition: Var, a: Any, b: Any) -> Var:
    dtype = a.dtype if isinstance(a, Var) else b.dtype
    return Operation(dtype, "select", args=(condition, _as_var(a, dtype), _as_var(b, dtype)))


def combine(kind: Combiner, a: Var, b: Var) -> Var:
    """One step of a reduction. `max` and `min` pass NaN on."""
    if a.dtype == dtypes.BOOL:
        return a | b if kind in ("sum", "max") else a & b
    return (
        a + b
        if kind == "sum"
        else a * b
        if kind == "prod"
        else Operation(a.dtype, kind, args=(a, b))
    )


@dataclass(frozen=True)
class ScalarForm:
    """`formula(*operands, **attrs)` gives an element as the op's array form does, edges and all."""

    formula: Callable[..., Var]
    takes_position: bool = False  # one more operand: the element's place in the flattened result
    applies_to: Callable[[Node], bool] = lambda node: True

    @staticmethod
    def of(given: Scalar) -> ScalarForm:
        if isinstance(given, str):
            return ScalarForm(lambda *operands: call(given, *operands))
        return given if isinstance(given, ScalarForm) else ScalarForm(given)


Scalar = ScalarForm | Callable[..., Var] | str  # in full, its formula, or one of `MATH_FUNCTIONS`
