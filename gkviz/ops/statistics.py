"""Summaries of a tensor that are made from sums, extremes and sorting."""

from __future__ import annotations

from typing import Any

from gkviz.arrays import dtypes
from gkviz.errors import ShapeError
from gkviz.ir.promotion import INT_TO_FLOAT
from gkviz.ir.shapes import normalize_axes, require_at_most, require_shape
from gkviz.ops.creation import full_like
from gkviz.ops.elementary import exp, log
from gkviz.ops.logic import isinf, isnan, where
from gkviz.ops.ordering import sort
from gkviz.ops.reductions import (
    Axes,
    count,
    join_axes,
    max,
    mean,
    min,
    reduced_axes,
    restore_axes,
    sum,
)
from gkviz.ops.views import broadcast_to, expand_dims, moveaxis, squeeze, stop_gradient
from gkviz.tracing.define import composite, function, publish
from gkviz.tracing.tensor import Tensor, as_tensor

__all__ = ["average", "count_nonzero", "logsumexp", "median", "ptp"]


@composite(promote=INT_TO_FLOAT.real)
def _logsumexp(x: Tensor, *, axis: Axes, keepdims: bool = False) -> Tensor:
    """The logarithm of the sum of exponentials along some axes."""
    if count(x, axis) == 0:
        return log(sum(x, axis, keepdims=keepdims))
    peak = stop_gradient(max(x, axis, keepdims=True))  # keeps exp finite
    shift = where(isinf(peak), 0, peak)
    y = log(sum(exp(x - shift), axis, keepdims=True)) + shift
    return y if keepdims else squeeze(y, axis)


@_logsumexp.gradient
def _(g: Tensor, y: Tensor, x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor:
    return restore_axes(g, axis, keepdims) * exp(x - restore_axes(y, axis, keepdims))


@function
def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))` along `axis`, or of everything, without overflow."""
    x = as_tensor(x)
    return _logsumexp(x, axis=reduced_axes(x, axis), keepdims=bool(keepdims))


@composite(promote=INT_TO_FLOAT.real)
def _median(x: Tensor, *, axis: Axes, keepdims: bool = False) -> Tensor:
    """The middle value along some axes."""
    size = count(x, axis)
    require_at_most(1, size, "there must be an element to take the median of")
    rows = sort(join_axes(x, axis))
    if size % 2 == 1:
        middle = rows[..., size // 2]
    else:  # a symbolic size may still turn out odd, and then both are the same element
        middle = rows[..., (size - 1) // 2] / 2 + rows[..., size // 2] / 2
    last = rows[..., -1]  # where a NaN is sorted to
    y = where(isnan(last), last, middle)
    return expand_dims(y, axis) if keepdims else y


@function
def median(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The middle value along `axis`, or of everything. Of two, it is their mean, as in NumPy."""
    x = as_tensor(x)
    return _median(x, axis=reduced_axes(x, axis), keepdims=bool(keepdims))


@composite(promote=INT_TO_FLOAT)
def _average(x: Tensor, weights: Tensor, *, axis: Axes, keepdims: bool = False) -> Any:
    """The weighted mean along some axes, and the sum of the weights."""
    total = sum(weights, axis, keepdims=keepdims)
    y = sum(x * weights, axis, keepdims=keepdims) / total
    return y, broadcast_to(total, y.shape)


@function
def average(
    x: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    """The mean along `axis` with these `weights`, and if `returned` also their sum.

    The weights have the shape of `x`, or just its sizes along `axis`.
    """
    x = as_tensor(x)
    axes = reduced_axes(x, axis)
    if weights is None:
        y = mean(x, axes, keepdims=keepdims)
        return (y, full_like(y, count(x, axes))) if returned else y
    weights = as_tensor(weights)
    given = normalize_axes(None if weights.ndim == x.ndim else axis, x.ndim)
    if len(given) != weights.ndim:
        raise ShapeError(
            f"the weights have {weights.ndim} axes, which fits neither the operand nor axis={axis}",
            "Give a weight per element, or the axis that the weights run along.",
        )
    require_shape(weights.shape, tuple(x.shape[i] for i in given), "the weights")
    weights = moveaxis(expand_dims(weights, range(weights.ndim, x.ndim)), range(len(given)), given)
    y, total = _average(x, weights, axis=axes, keepdims=bool(keepdims))
    return (y, total) if returned else y


@function
def count_nonzero(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """How many elements along `axis`, or in all, are true or non-zero."""
    return sum(as_tensor(x).astype(dtypes.BOOL), axis, keepdims=keepdims)


@function
def ptp(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The largest element less the smallest, along `axis` or of all."""
    return max(x, axis, keepdims=keepdims) - min(x, axis, keepdims=keepdims)


publish(globals())
