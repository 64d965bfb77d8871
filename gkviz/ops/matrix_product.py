"""`matmul`, the primitive that every other product of tensors comes down to."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gkviz.arrays import cublas
from gkviz.arrays.dispatcher import Dispatcher
from gkviz.arrays.dtypes import DType, compute_dtype
from gkviz.errors import ShapeError
from gkviz.ir.op import Kind
from gkviz.ir.promotion import NUMERIC
from gkviz.ir.shapes import broadcast_shapes, require_equal
from gkviz.ir.sizes import product
from gkviz.ir.types import TensorType
from gkviz.ops import long_sums
from gkviz.ops.views import expand_dims, reshape, squeeze
from gkviz.tracing.define import primitive, publish
from gkviz.tracing.tensor import Tensor

__all__ = ["matmul"]


def goes_to_cublas(xp: Any, dtype: DType, a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    """A long sum is cut up first, unless it is rounded to a half type, which hides any drift."""
    would_drift = dtype == compute_dtype(dtype) and long_sums.is_long_and_thin(a, b)
    return xp is not np and not would_drift and cublas.can_multiply(xp, dtype, a, b)


def _multiply_matrices(xp: Any, a: Any, b: Any) -> Any:
    if goes_to_cublas(xp, a.dtype, a.shape, b.shape):
        return cublas.multiply(Dispatcher(xp), a, b)
    a, b = (x.astype(compute_dtype(x.dtype), copy=False) for x in (a, b))
    if a.ndim <= 2 or b.ndim != 2:
        return long_sums.product(xp, a, b)
    rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])  # one large product beats many small
    return long_sums.product(xp, rows, b).reshape(*a.shape[:-1], b.shape[-1])


@primitive(Kind.LIBRARY, _multiply_matrices, promote=NUMERIC)
def matmul(a: TensorType, b: TensorType) -> TensorType:
    """The matrix product over the last two axes; the others broadcast. A vector may be either."""
    left, right = a.dims, b.dims
    if not left or not right:
        raise ShapeError("a 0-d operand is not a matrix or a vector", "Multiply by it with *.")
    inner, columns = (right[0], ()) if len(right) == 1 else (right[-2], right[-1:])
    remedy = "The left operand needs as many columns as the right has rows: is a .T missing?"
    require_equal(left[-1], inner, remedy=remedy)
    return a.with_shape((*broadcast_shapes(left[:-2], right[:-2]), *left[-2:-1], *columns))


@matmul.gradient
def _matmul_gradient(g: Tensor, y: Any, a: Tensor, b: Tensor) -> Any:
    if b.ndim == 1:
        da, db = _matmul_gradient(expand_dims(g, -1), y, a, expand_dims(b, -1))
        return da, squeeze(db, -1)
    if a.ndim == 1:
        da, db = _matmul_gradient(expand_dims(g, -2), y, expand_dims(a, 0), b)
        return squeeze(da, -2), db
    if b.ndim == 2:  # one matrix serves the whole batch, so the batch is just more rows
        return g @ b.T, as_rows(a).T @ as_rows(g)
    return g @ b.mT, a.mT @ g


def as_rows(x: Tensor) -> Tensor:
    """`x` as a matrix, with all axes but the last joined."""
    return reshape(x, (product(x.shape[:-1]), x.shape[-1]))


publish(globals())
