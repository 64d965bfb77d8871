"""Undoing a broadcast by summing, as every gradient of a broadcast operand has to."""

from __future__ import annotations

from typing import Any

from gkviz.arrays import dtypes
from gkviz.ir.op import Kind
from gkviz.ir.shapes import require_stretches
from gkviz.ir.sizes import Shape
from gkviz.ir.types import TensorType
from gkviz.ops import long_sums
from gkviz.ops.reductions import sum
from gkviz.ops.views import broadcast_to
from gkviz.tracing.define import primitive
from gkviz.tracing.tensor import Tensor


def _sum_to(xp: Any, x: Any, *, shape: tuple[int, ...]) -> Any:
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(i for i, size in enumerate(padded) if size == 1 and x.shape[i] != 1)
    return long_sums.total(xp, x, axis=axes).reshape(shape)


@primitive(Kind.LIBRARY, _sum_to, gradient=lambda g, y, x, *, shape: broadcast_to(g, x.shape))
def _sum_to_size(x: TensorType, *, shape: Shape) -> TensorType:
    """Sum over whichever axes turn out, at run time, to be stretched from `shape`."""
    require_stretches(shape, x.dims)
    return x.with_shape(shape)


def unbroadcast(x: Tensor, shape: Shape) -> Tensor:
    """Sum `x` back to a `shape` that was broadcast to its own."""
    require_stretches(shape, x.shape)
    new = x.ndim - len(shape)
    stretched = [new + i for i, size in enumerate(shape) if size != x.shape[new + i]]
    if any(shape[i - new] != 1 for i in stretched):
        return _sum_to_size(x, shape=shape)
    if new or stretched:
        keeps_dtype = None if dtypes.is_inexact(x.dtype) else x.dtype
        x = sum(x, (*range(new), *stretched), keeps_dtype, keepdims=not new)
    return x.reshape(shape)
