"""Where the largest and smallest elements are, and putting elements in order."""

from __future__ import annotations

from typing import Any

from gkviz.ir import dtypes
from gkviz.ir.define import Function, composite, function, publish
from gkviz.ir.op import Op
from gkviz.ir.tensor import Tensor, as_tensor
from gkviz.ops.creation import positions
from gkviz.ops.logic import isnan, where
from gkviz.ops.reductions import max, min, restore_axes
from gkviz.ops.views import along, reshape

__all__ = ["argmax", "argmin"]


def _first_position(extreme: Function, x: Tensor, axis: int, keepdims: bool) -> Tensor:
    hit = x == extreme(x, axis, keepdims=True)
    if dtypes.is_float(x.dtype):
        hit = hit | isnan(x)  # a NaN is the extreme of its row, yet equals nothing
    return min(where(hit, positions(x, axis), x.shape[axis]), axis, keepdims=keepdims)


@composite
def _argmax(x: Tensor, *, axis: int, keepdims: bool = False) -> Tensor:
    """The first position of the largest element along an axis."""
    return _first_position(max, x, axis, keepdims)


@composite
def _argmin(x: Tensor, *, axis: int, keepdims: bool = False) -> Tensor:
    """The first position of the smallest element along an axis."""
    return _first_position(min, x, axis, keepdims)


@composite
def _max_with_index(x: Tensor, *, axis: int, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """The largest element along an axis, and its first position."""
    return max(x, axis, keepdims=keepdims), argmax(x, axis, keepdims=keepdims)


@composite
def _min_with_index(x: Tensor, *, axis: int, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """The smallest element along an axis, and its first position."""
    return min(x, axis, keepdims=keepdims), argmin(x, axis, keepdims=keepdims)


@_max_with_index.gradient
@_min_with_index.gradient
def _one_winner(g: Any, y: Any, x: Tensor, *, axis: int, keepdims: bool) -> Tensor:
    winner = restore_axes(y[1], (axis,), keepdims)
    return where(positions(x, axis) == winner, restore_axes(g[0], (axis,), keepdims), 0)


def _search(op: Op, x: Any, axis: int | None, keepdims: bool) -> Any:
    """Apply an op that reduces one axis to the one that a user asked for, or to all of `x`."""
    x = as_tensor(x)
    rows, row_axis = along(x, axis)
    if rows.ndim == x.ndim:
        return op(rows, axis=row_axis, keepdims=bool(keepdims))
    found, shape = op(rows, axis=0), (1,) * x.ndim if keepdims else ()
    if isinstance(found, tuple):
        return tuple(reshape(part, shape) for part in found)
    return reshape(found, shape)


@function
def argmax(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The first position of the largest element along `axis`, or in the flattened `x`."""
    return _search(_argmax, x, axis, keepdims)


@function
def argmin(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The first position of the smallest element along `axis`, or in the flattened `x`."""
    return _search(_argmin, x, axis, keepdims)


@function
def max_with_index(x: Any, axis: int | None = None, keepdims: bool = False) -> Any:
    """`(max, argmax)`. Of tied elements, the one at that index gets all of the gradient."""
    return _search(_max_with_index, x, axis, keepdims)


@function
def min_with_index(x: Any, axis: int | None = None, keepdims: bool = False) -> Any:
    """`(min, argmin)`. Of tied elements, the one at that index gets all of the gradient."""
    return _search(_min_with_index, x, axis, keepdims)


publish(globals(), max_with_index=max_with_index, min_with_index=min_with_index)
