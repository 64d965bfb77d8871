"""ATen's elementwise ops."""

from __future__ import annotations

from typing import Any

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import CATEGORIES, Category
from gkviz.errors import DTypeError, GkvizError
from gkviz.ir.op import no_gradient
from gkviz.ir.promotion import COMMON, INT_TO_FLOAT, NUMERIC
from gkviz.ops import activations, arithmetic, elementary, logic, rounding
from gkviz.ops.aten.schemas import Floats, Operand, Scalar, schema
from gkviz.tracing.define import Function, composite
from gkviz.tracing.tensor import Tensor, as_tensor, is_number

_UNARY = {
    "abs": arithmetic.abs,
    "neg": arithmetic.negative,
    "reciprocal": arithmetic.reciprocal,
    "ceil": rounding.ceil,
    "floor": rounding.floor,
    "trunc": rounding.trunc,
    "exp": elementary.exp,
    "expm1": elementary.expm1,
    "log": elementary.log,
    "log10": elementary.log10,
    "log1p": elementary.log1p,
    "log2": elementary.log2,
    "sqrt": elementary.sqrt,
    "rsqrt": elementary.rsqrt,
    "sin": elementary.sin,
    "cos": elementary.cos,
    "tan": elementary.tan,
    "sinh": elementary.sinh,
    "cosh": elementary.cosh,
    "tanh": elementary.tanh,
    "asin": elementary.arcsin,
    "acos": elementary.arccos,
    "atan": elementary.arctan,
    "atanh": elementary.arctanh,
    "erf": elementary.erf,
    "erfc": elementary.erfc,
    "lgamma": elementary.lgamma,
    "relu": activations.relu,
    "sigmoid": activations.sigmoid,
    "bitwise_not": logic.invert,
    "isfinite": logic.isfinite,
    "isinf": logic.isinf,
    "isnan": logic.isnan,
    "isneginf": logic.isneginf,
    "isposinf": logic.isposinf,
    "isreal": logic.isreal,
}

_BINARY = {
    "mul": arithmetic.multiply,
    "atan2": elementary.arctan2,
    "remainder": rounding.remainder,
    "fmod": rounding.fmod,
    "bitwise_and": logic.bitwise_and,
    "__and__": logic.bitwise_and,
    "bitwise_or": logic.bitwise_or,
    "__or__": logic.bitwise_or,
    "bitwise_xor": logic.bitwise_xor,
    "__xor__": logic.bitwise_xor,
    "bitwise_left_shift": logic.left_shift,
    "__lshift__": logic.left_shift,
    "bitwise_right_shift": logic.right_shift,
    "__rshift__": logic.right_shift,
    "eq": logic.equal,
    "ne": logic.not_equal,
    "lt": logic.less,
    "le": logic.less_equal,
    "gt": logic.greater,
    "ge": logic.greater_equal,
}


def _unary(name: str, native: Function) -> None:
    @schema(f"aten::{name}")
    def _(self: Tensor) -> Tensor:
        return native(self)


def _binary(name: str, native: Function) -> None:
    @schema(f"aten::{name}")
    def _(self: Operand, other: Operand) -> Tensor:
        return native(self, other)


for _name, _native in _UNARY.items():
    _unary(_name, _native)
for _name, _native in _BINARY.items():
    _binary(_name, _native)


@schema("aten::round")
def _(self: Tensor, decimals: int = 0) -> Tensor:
    return rounding.round(self, decimals)


@schema("aten::frac")
def _(self: Floats) -> Tensor:
    return self - rounding.trunc(self)


@schema("aten::clamp")
def _(self: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    if min is None and max is None:
        raise GkvizError("it has no bound", "Give min, max or both.")
    return rounding.clip(self, min, max)


@schema("aten::where")
def _(condition: Tensor, self: Operand, other: Operand) -> Tensor:
    if condition.dtype not in (dtypes.BOOL, dtypes.UINT8):
        problem = f"the condition must be bool, not {condition.dtype}"
        raise DTypeError(problem, "Compare it with 0, or use gk.where.")
    return logic.where(condition, self, other)


@schema("aten::pow")
def _(self: Operand, exponent: Operand) -> Tensor:
    return arithmetic.power(self, exponent)


def _as_factor(scalar: Any, like: Tensor, name: str) -> Any:
    """A scalar that scales `like` and takes no part in promotion."""
    category = CATEGORIES[as_tensor(scalar).dtype]
    if category > max(CATEGORIES[like.dtype], Category.INTEGER):
        problem = f"{name} is {category.name.lower()}, but the result is {like.dtype}"
        raise DTypeError(problem, f"Give a {name} of the operands' kind, or convert them.")
    stays_weak = is_number(scalar) and like.dtype != dtypes.BOOL
    return scalar if stays_weak else as_tensor(scalar).astype(like.dtype)


@composite(promote=COMMON, promoted=(0, 1))
def add_scaled(a: Tensor, b: Tensor, alpha: Any) -> Tensor:
    """`a + alpha * b`, in the dtype that `a` and `b` promote to."""
    return a + _as_factor(alpha, b, "alpha") * b


def _is_one(alpha: Any) -> bool:
    return isinstance(alpha, int) and alpha == 1


@schema("aten::add")
def _(self: Operand, other: Operand, alpha: Scalar = 1) -> Tensor:
    return arithmetic.add(self, other) if _is_one(alpha) else add_scaled(self, other, alpha)


@schema("aten::sub")
def _subtract(self: Operand, other: Operand, alpha: Scalar = 1) -> Tensor:
    if dtypes.BOOL in (as_tensor(self).dtype, as_tensor(other).dtype):
        raise DTypeError("it takes no bool operand, as in PyTorch", "Use ~ or ^, or .astype().")
    return arithmetic.subtract(self, other) if _is_one(alpha) else add_scaled(self, other, -alpha)


@schema("aten::rsub")
def _(self: Operand, other: Operand, alpha: Scalar = 1) -> Tensor:
    return _subtract(other, self, alpha)


@composite(promote=NUMERIC.real)
def trunc_divide(a: Tensor, b: Tensor) -> Tensor:
    """`a / b`, rounded toward 0."""
    return rounding.trunc(a / b) if dtypes.is_float(a.dtype) else (a - rounding.fmod(a, b)) // b


trunc_divide.gradient(no_gradient)
_DIVISIONS = {None: arithmetic.divide, "floor": rounding.floor_divide, "trunc": trunc_divide}


@schema("aten::div")
def _(self: Operand, other: Operand, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode not in _DIVISIONS:
        problem = f"rounding_mode={rounding_mode!r} is unknown"
        raise GkvizError(problem, "Use None, 'floor' or 'trunc'.")
    return _DIVISIONS[rounding_mode](self, other)


@composite(promote=COMMON, promoted=(0, 1, 2))
def addcmul(x: Tensor, a: Tensor, b: Tensor, value: Any) -> Tensor:
    """`x + value * a * b`. For integers, `value` is truncated."""
    if not dtypes.is_inexact(x.dtype):
        value = as_tensor(value).astype(x.dtype)
    return x + _as_factor(value, x, "value") * a * b


@schema("aten::addcmul")
def _(self: Tensor, tensor1: Tensor, tensor2: Tensor, value: Scalar = 1) -> Tensor:
    return addcmul(self, tensor1, tensor2, value)


@composite(promote=INT_TO_FLOAT)
def lerp(start: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    """`start + weight * (end - start)`, measured from the nearer end so that both are exact."""
    span = end - start
    return logic.where(abs(weight) < 0.5, start + weight * span, end - (1 - weight) * span)


@schema("aten::lerp")
def _(self: Floats, end: Floats, weight: Operand) -> Tensor:
    return lerp(self, end, weight)
