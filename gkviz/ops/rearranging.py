"""Reversing, rotating and repeating the elements of a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from gkviz.errors import ShapeError, TraceError
from gkviz.ir.shapes import (
    as_shape,
    as_size,
    as_tuple,
    normalize_axes,
    normalize_axis,
    replaced,
    require_equal,
)
from gkviz.ir.sizes import Shape, Size
from gkviz.ops.creation import arange
from gkviz.ops.indexing import take
from gkviz.ops.slicing import take_ranges
from gkviz.ops.views import along, broadcast_to, expand_dims, ravel, reshape
from gkviz.tracing.define import composite, function, publish
from gkviz.tracing.tensor import Tensor, as_tensor

__all__ = ["flip", "fliplr", "flipud", "repeat", "roll", "tile"]


@function
def flip(x: Any, axis: Any = None) -> Tensor:
    """`x` in reverse order along `axis`, or along every axis."""
    x = as_tensor(x)
    axes = normalize_axes(axis, x.ndim)
    ranges = [(n - 1, n, -1) if i in axes else (0, n, 1) for i, n in enumerate(x.shape)]
    return take_ranges(x, ranges)


@function
def flipud(x: Any) -> Tensor:
    """`x` with its rows in reverse order."""
    return flip(x, 0)


@function
def fliplr(x: Any) -> Tensor:
    """`x` with its columns in reverse order."""
    return flip(x, 1)


@composite
def _roll(x: Tensor, *, shift: Shape, axis: tuple[int, ...]) -> Tensor:
    """Move elements on along some axes. Those that fall off the end come in at the start."""
    for by, i in zip(shift, axis, strict=True):
        x = take(x, (arange(x.shape[i]) - by) % x.shape[i], i)
    return x


@_roll.gradient
def _(g: Tensor, y: Tensor, x: Tensor, *, shift: Shape, axis: tuple[int, ...]) -> Tensor:
    return _roll(g, shift=[-by for by in shift], axis=axis)


@function
def roll(x: Any, shift: Any, axis: Any = None) -> Tensor:
    """`x` rotated by `shift` places along `axis`, or as if flattened. Either may be a tuple."""
    x = as_tensor(x)
    if axis is None:
        return reshape(roll(ravel(x), shift, 0), x.shape)
    shifts = [as_size(by) for by in as_tuple(shift)]
    axes = [normalize_axis(one, x.ndim) for one in as_tuple(axis)]
    if len(shifts) == 1:
        shifts *= len(axes)
    elif len(axes) == 1:
        axes *= len(shifts)
    if len(shifts) != len(axes):
        raise ShapeError(f"{shift} and {axis} differ in length", "Give a shift per axis.")
    return _roll(x, shift=shifts, axis=axes)


@composite
def _tile(x: Tensor, *, reps: Shape) -> Tensor:
    """Whole copies of `x`, this many along each axis."""
    pairs = list(zip(reps, x.shape, strict=True))
    spaced = expand_dims(x, range(0, 2 * x.ndim, 2))
    copies = broadcast_to(spaced, [size for pair in pairs for size in pair])
    return reshape(copies, [count * size for count, size in pairs])


@function
def tile(x: Any, reps: Any) -> Tensor:
    """Whole copies of `x`, `reps` of them along each axis, counted from the last."""
    x, reps = as_tensor(x), as_shape(reps)
    x = expand_dims(x, range(len(reps) - x.ndim))
    return _tile(x, reps=(1,) * (x.ndim - len(reps)) + reps)


@composite
def _repeat(x: Tensor, *, repeats: Size, axis: int) -> Tensor:
    """Each element this many times in a row along an axis."""
    size = x.shape[axis]
    copies = broadcast_to(expand_dims(x, axis + 1), replaced(x.shape, axis, [size, repeats]))
    return reshape(copies, replaced(x.shape, axis, [size * repeats]))


@function
def repeat(x: Any, repeats: Any, axis: int | None = None) -> Tensor:
    """Each element of `x` several times in a row: one count for all, or a count for each."""
    if isinstance(repeats, Tensor):
        try:
            repeats = repeats.tolist()  # which makes a guard
        except TraceError:
            raise TraceError(
                "the shape of the result would depend on the data of traced counts",
                "Give the counts as ints, trace with arrays, or index with gk.take.",
            ) from None
    (x, axis), counts = along(x, axis), as_shape(repeats)
    if len(counts) == 1:
        return _repeat(x, repeats=counts[0], axis=axis)
    if not all(isinstance(count, int) for count in counts):
        raise ShapeError("a symbolic count must be the only one", "Give each count as an int.")
    require_equal(len(counts), x.shape[axis], "there must be one count, or one per element")
    return take(x, np.repeat(np.arange(len(counts)), np.array(counts, np.int64)), axis)


publish(globals())
