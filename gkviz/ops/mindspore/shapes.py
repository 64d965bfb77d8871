"""MindSpore's ops that rearrange a tensor or fill one."""

from __future__ import annotations

from typing import Any

import numpy as np

from gkviz.arrays import dtypes
from gkviz.errors import DTypeError, ShapeError
from gkviz.ir.promotion import COMMON
from gkviz.ir.registry import FUNCTIONS
from gkviz.ir.shapes import (
    as_shape,
    as_size,
    as_tuple,
    normalize_axis,
    require_at_most,
    require_shape,
)
from gkviz.ir.sizes import Shape, Size
from gkviz.ops.creation import arange, full, ones_like, zeros_like
from gkviz.ops.logic import where
from gkviz.ops.mindspore.define import PREFIX, attribute, front, mindspore_op, node
from gkviz.ops.rearranging import tile
from gkviz.ops.slicing import take_ranges
from gkviz.ops.views import broadcast_to, expand_dims, squeeze, transpose
from gkviz.tracing.define import register
from gkviz.tracing.tensor import Tensor, as_tensor, is_number


@mindspore_op("IdentityMath")
def _identity(x: Tensor) -> Tensor:
    """`x` itself."""
    return x


_identity.gradient(lambda g, y, x: g)
register(PREFIX + "Identity", FUNCTIONS[_identity.name])


@mindspore_op("ExpandDims")
def _expand_dims(x: Tensor, *, axis: int) -> Tensor:
    """`x` with a new axis of size 1."""
    return expand_dims(x, axis)


@mindspore_op("Squeeze")
def _squeeze(x: Tensor, *, axis: Any = ()) -> Tensor:
    """`x` without these axes of size 1, or without all of them if none is listed."""
    return squeeze(x, None if axis == () else axis)


@mindspore_op("Transpose")
def _transpose(x: Tensor, *, perm: Any) -> Tensor:
    """`x` with its axes in the order `perm`."""
    return transpose(x, perm)


@mindspore_op("BroadcastTo")
def _broadcast_to(x: Tensor, *, shape: Any) -> Tensor:
    """`x` repeated to fill `shape`, in which -1 keeps a size of `x`."""
    sizes = list(as_tuple(shape))
    for axis in range(-len(sizes), 0):
        if sizes[axis] == -1:
            if -axis > x.ndim:
                raise ShapeError("a -1 in shape stands for a new axis", "Give that axis a size.")
            sizes[axis] = x.shape[axis]
    return broadcast_to(x, sizes)


@mindspore_op("Tile")
def _tile(x: Tensor, *, multiples: Any) -> Tensor:
    """Whole copies of `x`, `multiples` of them along each axis, counted from the last."""
    counts = as_shape(multiples)
    rank = max(x.ndim, len(counts))
    sizes, counts = ((1,) * (rank - len(shape)) + shape for shape in (x.shape, counts))
    pairs = list(zip(sizes, counts, strict=True))
    if all(1 in pair for pair in pairs):
        return broadcast_to(x, [size * count for size, count in pairs])
    return tile(x, counts)


@mindspore_op("Slice")
def _slice(x: Tensor, *, begin: Any, size: Any) -> Tensor:
    """The block of this `size` at `begin`. A size of -1 runs to the end."""
    starts, lengths = as_tuple(begin), as_tuple(size)
    if not len(starts) == len(lengths) == x.ndim:
        raise ShapeError(f"begin and size need {x.ndim} entries each", "Give one for every axis.")
    ranges = []
    for axis, available in enumerate(x.shape):
        start = as_size(starts[axis])
        length = available - start if lengths[axis] == -1 else as_size(lengths[axis])
        subject = f"the block does not lie within axis {axis}"
        remedy = "Keep begin and size from 0 up, and their sum within the axis."
        for low, high in ((0, start), (0, length), (start + length, available)):
            require_at_most(low, high, subject, remedy)
        ranges.append((start, length, 1))
    return take_ranges(x, ranges)


@mindspore_op("StridedSlice")
def _strided_slice(
    x: Tensor,
    *,
    begin: Any,
    end: Any,
    strides: Any,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    """`x[begin:end:strides, ...]`. Bit `i` of a mask changes what entry `i` of the index is."""
    starts, stops, steps = as_tuple(begin), as_tuple(end), as_tuple(strides)
    if not len(starts) == len(stops) == len(steps):
        raise ShapeError("begin, end and strides differ in length", "Give each an entry per axis.")
    index: list[Any] = []
    for i, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        bit = 1 << i
        if ellipsis_mask & bit:
            index.append(...)
        elif new_axis_mask & bit:
            index.append(None)
        elif shrink_axis_mask & bit:
            index.append(as_size(start))
        else:
            start, stop = None if begin_mask & bit else start, None if end_mask & bit else stop
            index.append(slice(start, stop, step))
    return x[tuple(index)]


@mindspore_op("OnesLike")
def _ones_like(x: Tensor) -> Tensor:
    """Ones in the shape and dtype of `x`."""
    return ones_like(x)


@mindspore_op("ZerosLike")
def _zeros_like(x: Tensor) -> Tensor:
    """Zeros in the shape and dtype of `x`."""
    return zeros_like(x)


@node("FillV2")
def _fill(value: Any, *, shape: Shape) -> Tensor:
    """`value` everywhere in `shape`, in its own dtype."""
    if not is_number(value):
        require_shape(value.shape, (), "value")
    return full(shape, value)


@front("FillV2")
def _read_fill(shape: Any, value: Any) -> Tensor:
    """`value` everywhere in `shape`, in its own dtype. A Python float gives float32."""
    return _fill(_scalar(value), shape=as_shape(attribute("shape", shape)))


@node("OneHot", COMMON, promoted=(1, 2))
def _one_hot(indices: Tensor, on: Tensor, off: Tensor, *, depth: Size, axis: int) -> Tensor:
    """`on` at each index along a new axis of size `depth`, and `off` elsewhere."""
    if not dtypes.is_integer(indices.dtype):
        raise DTypeError(f"indices must be integers, not {indices.dtype}", "Use .astype('int64').")
    require_shape(on.shape, (), "on_value")
    require_shape(off.shape, (), "off_value")
    axis = normalize_axis(axis, indices.ndim + 1)
    classes = arange(depth).reshape(depth, *[1] * (indices.ndim - axis))
    return where(expand_dims(indices.astype(dtypes.INT64), axis) == classes, on, off)


@front("OneHot")
def _read_one_hot(
    indices: Any, depth: Any, on_value: Any, off_value: Any, axis: int = -1
) -> Tensor:
    """`on_value` at each index along a new axis. An index out of range gives only `off_value`."""
    size = as_size(attribute("depth", depth))
    require_at_most(0, size, "depth may not be negative")
    on, off = _scalar(on_value), _scalar(off_value)
    return _one_hot(as_tensor(indices), on, off, depth=size, axis=attribute("axis", axis))


def _scalar(value: Any) -> Any:
    """A value whose dtype becomes the result's, so a NumPy scalar must not count as weak."""
    return value if is_number(value) and not isinstance(value, np.generic) else as_tensor(value)
