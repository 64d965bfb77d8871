"""Comparisons, and choosing between values."""

from __future__ import annotations

from typing import Any

from gkviz.ir import dtypes
from gkviz.ir.define import function, primitive, publish
from gkviz.ir.op import Kind
from gkviz.ir.promotion import COMMON, COMPARISON, INTEGRAL
from gkviz.ir.tensor import Tensor, as_tensor
from gkviz.ir.types import TensorType
from gkviz.ops.pointwise import binary, broadcast_type, from_module, unary

__all__ = [
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "equal",
    "greater",
    "greater_equal",
    "invert",
    "isnan",
    "less",
    "less_equal",
    "not_equal",
    "where",
]

equal = binary("eq", COMPARISON, array="equal")
not_equal = binary("ne", COMPARISON, array="not_equal")
less = binary("lt", COMPARISON.real, array="less")
less_equal = binary("le", COMPARISON.real, array="less_equal")
greater = binary("gt", COMPARISON.real, array="greater")
greater_equal = binary("ge", COMPARISON.real, array="greater_equal")
isnan = unary("isnan", COMPARISON, array="isnan")

bitwise_and = binary("bitwise_and", INTEGRAL, array="bitwise_and")
bitwise_or = binary("bitwise_or", INTEGRAL, array="bitwise_or")
bitwise_xor = binary("bitwise_xor", INTEGRAL, array="bitwise_xor")
invert = unary("invert", INTEGRAL, array="invert")


@primitive(Kind.POINTWISE, from_module("where"), promote=COMMON, promoted=(1, 2))
def _where(condition: TensorType, a: TensorType, b: TensorType) -> TensorType:
    """`a` where the condition holds, and `b` elsewhere."""
    return broadcast_type(a.dtype, condition, a, b)


@_where.gradient
def _(g: Tensor, y: Tensor, condition: Tensor, a: Tensor, b: Tensor) -> Any:
    return None, _where(condition, g, 0), _where(condition, 0, g)


@function
def where(condition: Any, x: Any, y: Any) -> Tensor:
    """`x` where `condition` is true or non-zero, and `y` elsewhere."""
    return _where(as_tensor(condition).astype(dtypes.BOOL), x, y)


publish(globals())
