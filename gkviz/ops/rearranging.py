"""Reversing, rotating and repeating the elements of a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from gkviz.errors import ShapeError, TraceError
from gkviz.ir.define import composite, function, publish
from gkviz.ir.shapes import as_shape, normalize_axes, replaced, require_equal
from gkviz.ir.sizes import Shape, Size
from gkviz.ir.tensor import Tensor, as_tensor
from gkviz.ops.indexing import take
from gkviz.ops.slicing import take_ranges
from gkviz.ops.views import along, broadcast_to, expand_dims, reshape

__all__ = ["flip", "repeat", "tile"]


@function
def flip(x: Any, axis: Any = None) -> Tensor:
    """`x` in reverse order along `axis`, or along every axis."""
    x = as_tensor(x)
    axes = normalize_axes(axis, x.ndim)
    ranges = [(n - 1, n, -1) if i in axes else (0, n, 1) for i, n in enumerate(x.shape)]
    return take_ranges(x, ranges)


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
        raise TraceError(
            "the shape of the result would depend on the data of traced counts",
            "Give the counts as ints, or index with gk.take.",
        )
    (x, axis), counts = along(x, axis), as_shape(repeats)
    if len(counts) == 1:
        return _repeat(x, repeats=counts[0], axis=axis)
    if not all(isinstance(count, int) for count in counts):
        raise ShapeError("a symbolic count must be the only one", "Give each count as an int.")
    require_equal(len(counts), x.shape[axis], "there must be one count, or one per element")
    return take(x, np.repeat(np.arange(len(counts)), np.array(counts, np.int64)), axis)


publish(globals())
