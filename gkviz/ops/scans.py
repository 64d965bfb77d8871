"""Running sums and products along an axis, and the ops that are built on them."""

from __future__ import annotations

from typing import Any

from gkviz.ir.define import function, primitive, publish
from gkviz.ir.op import Kind, Op
from gkviz.ir.promotion import INT_TO_INT64
from gkviz.ir.tensor import Tensor, as_tensor
from gkviz.ir.types import TensorType
from gkviz.ops.pointwise import from_module
from gkviz.ops.rearranging import flip
from gkviz.ops.views import along

__all__ = ["cumsum"]


@primitive(Kind.LIBRARY, from_module("cumsum"), promote=INT_TO_INT64)
def _cumsum(x: TensorType, *, axis: int) -> TensorType:
    """The running sum along an axis."""
    return x


@_cumsum.gradient
def _(g: Tensor, y: Tensor, x: Tensor, *, axis: int) -> Tensor:
    return flip(cumsum(flip(g, axis), axis), axis)


def _scan(op: Op, x: Any, axis: int | None, dtype: Any) -> Tensor:
    x, axis = along(x if dtype is None else as_tensor(x).astype(dtype), axis)
    result = op(x, axis=axis)
    return result if dtype is None else result.astype(dtype)


@function
def cumsum(x: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The running sum along `axis`, or of the flattened `x`."""
    return _scan(_cumsum, x, axis, dtype)


publish(globals())
