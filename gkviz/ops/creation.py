"""Tensors made from nothing but a shape."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType, as_dtype
from gkviz.errors import DTypeError, ShapeError
from gkviz.ir.op import Kind
from gkviz.ir.scalars import ScalarForm, constant
from gkviz.ir.shapes import as_shape
from gkviz.ir.sizes import Polynomial, Shape, Size
from gkviz.ir.types import TensorType
from gkviz.ops import exact
from gkviz.ops.views import broadcast_to, expand_dims
from gkviz.tracing.define import function, primitive, publish
from gkviz.tracing.literals import require_holds
from gkviz.tracing.tensor import Tensor, as_tensor, is_number, number_dtype

__all__ = ["arange", "full", "full_like", "ones", "ones_like", "zeros", "zeros_like"]

_SINGLE_PRECISION = {dtypes.FLOAT64: dtypes.FLOAT32, dtypes.COMPLEX128: dtypes.COMPLEX64}


@primitive(
    Kind.SOURCE,
    lambda xp, *, shape, value, dtype: exact.full(xp, shape, value, dtype),
    scalar=lambda *, shape, value, dtype: constant(value, dtype),
)
def _full(*, shape: Shape, value: Any, dtype: DType) -> TensorType:
    """One number everywhere."""
    return TensorType(shape, dtype)


@primitive(
    Kind.SOURCE,
    lambda xp, *, size: xp.arange(size),
    scalar=ScalarForm(lambda position, *, size: position, takes_position=True),
)
def _iota(*, size: Size) -> TensorType:
    """0, 1, 2 and so on, up to `size`."""
    return TensorType((size,), dtypes.INT64)


@function
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    """A tensor that holds `fill_value` everywhere. A float gives float32 unless told otherwise."""
    if not is_number(fill_value):
        value = as_tensor(fill_value)
        return broadcast_to(value if dtype is None else value.astype(dtype), shape)
    if dtype is None:
        dtype = number_dtype(fill_value)
        if not isinstance(fill_value, np.generic):
            dtype = _SINGLE_PRECISION.get(dtype, dtype)
    dtype = as_dtype(dtype)
    require_fits(fill_value, dtype)
    return _full(shape=as_shape(shape), value=fill_value, dtype=dtype)


def require_fits(number: Any, dtype: DType) -> None:
    """Refuse a fill value that `dtype` would turn into some unrelated number."""
    if number_dtype(number).kind == "c" and number.imag and not dtypes.is_complex(dtype):
        raise DTypeError(f"{number} does not fit in {dtype}", "Use a complex dtype.")
    if isinstance(number, Polynomial):
        require_holds(dtype, number)
    if dtypes.is_integer(dtype) and isinstance(number, Real):
        limits = np.iinfo(dtype)
        if not limits.min - 1 < np.asarray(number).item() < limits.max + 1:
            raise DTypeError(f"{number} does not fit in {dtype}", "Use a wider or a float dtype.")


@function
def zeros(shape: Any, dtype: Any = None) -> Tensor:
    """A tensor of zeros, in float32 unless told otherwise."""
    return full(shape, 0, dtypes.FLOAT32 if dtype is None else dtype)


@function
def ones(shape: Any, dtype: Any = None) -> Tensor:
    """A tensor of ones, in float32 unless told otherwise."""
    return full(shape, 1, dtypes.FLOAT32 if dtype is None else dtype)


@function
def full_like(x: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    """`fill_value` in the shape and dtype of `x`, which is not read."""
    x = as_tensor(x)
    return full(
        x.shape if shape is None else shape, fill_value, x.dtype if dtype is None else dtype
    )


@function
def zeros_like(x: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    """Zeros in the shape and dtype of `x`."""
    return full_like(x, 0, dtype, shape=shape)


@function
def ones_like(x: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    """Ones in the shape and dtype of `x`."""
    return full_like(x, 1, dtype, shape=shape)


@function
def arange(start: Any = None, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    """Evenly spaced numbers from `start` up to `stop`: int64, or float32 if any is a float."""
    if stop is None:
        start, stop = 0, start
    elif start is None:
        start = 0
    if not all(map(is_number, (start, stop, step))) or step == 0:
        raise ShapeError("start, stop and step must be numbers or sizes, and step not 0")
    start, stop, step = (x.item() if isinstance(x, np.integer) else x for x in (start, stop, step))
    whole = all(number_dtype(number).kind in "iu" for number in (start, stop, step))
    if not whole and isinstance(stop - start, Polynomial) and float(step).is_integer():
        step = int(step)
    (count,) = as_shape([_number_of_steps(start, stop, step, whole)])
    result = _iota(size=count)
    if not whole:
        result = result.astype(dtypes.FLOAT64)
    if step != 1:
        result = result * step
    if start != 0:
        result = result + start
    if dtype is None:
        dtype = dtypes.INT64 if whole else dtypes.FLOAT32
    if count != 0:
        require_fits(start, as_dtype(dtype))
    return result.astype(dtype)


def _number_of_steps(start: Any, stop: Any, step: Any, whole: bool) -> Size:
    """`(stop - start) / step`, rounded up. Whole numbers never pass through a float."""
    distance = stop - start
    if isinstance(distance, Polynomial):
        return (distance + step + (-1 if step > 0 else 1)) // step
    return max(0, -int(-distance // step) if whole else math.ceil(distance / step))


def positions(x: Tensor, axis: int) -> Tensor:
    """Each element's index along `axis`, shaped so that it broadcasts against `x`."""
    return expand_dims(arange(x.shape[axis]), range(1, x.ndim - axis))


publish(globals())
