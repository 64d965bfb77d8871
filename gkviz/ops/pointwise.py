"""How pointwise primitives are defined: from an array form, a scalar form and a derivative."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType
from gkviz.ir.active import current_builder
from gkviz.ir.op import Kind, Op, no_gradient
from gkviz.ir.promotion import Promotion
from gkviz.ir.scalars import Scalar
from gkviz.ir.shapes import broadcast_shapes
from gkviz.ir.types import TensorType
from gkviz.tracing.apply import convert
from gkviz.tracing.define import Function, primitive
from gkviz.tracing.tensor import Tensor, value_of


def broadcast_type(dtype: DType, *operands: TensorType) -> TensorType:
    if any(operand.sizes is None for operand in operands):
        return TensorType(None, dtype)
    return TensorType(broadcast_shapes(*(operand.dims for operand in operands)), dtype)


def unary(
    name: str,
    promote: Promotion,
    *,
    array: str | Function,
    scalar: Scalar | None,
    gradient: Function = no_gradient,
) -> Op:
    """A primitive of one operand. `array` and `scalar` may name a function of NumPy and of C."""

    def infer(x: TensorType) -> TensorType:
        return x.with_dtype(dtypes.BOOL) if promote.compares else x

    return _define(name, infer, promote, array, scalar=scalar, gradient=gradient)


def binary(
    name: str,
    promote: Promotion,
    *,
    array: str | Function,
    scalar: Scalar | None,
    gradient: Function = no_gradient,
) -> Op:
    """A primitive of two operands that broadcast. Its rule may ignore that they do."""

    def infer(a: TensorType, b: TensorType) -> TensorType:
        return broadcast_type(dtypes.BOOL if promote.compares else a.dtype, a, b)

    return _define(name, infer, promote, array, scalar=scalar, gradient=gradient)


def _define(
    name: str, infer: Function, promote: Promotion, array: str | Function, **rules: Any
) -> Op:
    infer.__doc__ = f"Elementwise `{array if isinstance(array, str) else name}`."
    compute = from_module(array) if isinstance(array, str) else array
    return primitive(Kind.POINTWISE, compute, name=name, promote=promote, **rules)(infer)


def in_float32(rule: Function) -> Function:
    """`rule`, with half types widened first, for one whose steps a half type would spoil.

    In float16, `x * x` overflows from 256 on. In bfloat16, rounding it moves `exp(-x * x)` by 28%.
    """

    def widened(x: Tensor) -> Tensor:
        if x.dtype not in dtypes.HALVES:
            return x
        if value_of(x).is_literal:  # a cast would round it, which the op itself did not
            return Tensor(current_builder().literal(value_of(x).data, dtypes.FLOAT32))
        return convert(x, dtypes.FLOAT32, f"This rule computes {x.dtype} in float32.")

    return functools.wraps(rule)(lambda *tensors: rule(*map(widened, tensors)))


def from_module(name: str) -> Callable[..., Any]:
    """The array module's function of this name."""
    return lambda xp, *arrays, **attrs: getattr(xp, name)(*arrays, **attrs)


def special(name: str) -> Callable[..., Any]:
    """The special function of this name, from the SciPy that goes with the array module."""

    def compute(xp: Any, *arrays: Any) -> Any:
        module = "scipy.special" if xp.__name__ == "numpy" else "cupyx.scipy.special"
        return getattr(importlib.import_module(module), name)(*arrays)

    return compute
