"""Sums, extremes and statistics along axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from gkviz.arrays import dtypes
from gkviz.errors import DTypeError, GkvizError
from gkviz.ir.op import Kind, Op
from gkviz.ir.promotion import COMMON, INT_TO_FLOAT, INT_TO_INT64, Promotion
from gkviz.ir.shapes import normalize_axes, require_at_most
from gkviz.ir.sizes import Size, product
from gkviz.ir.types import TensorType
from gkviz.ops import long_sums
from gkviz.ops.complex_numbers import imag, real
from gkviz.ops.elementary import sqrt
from gkviz.ops.logic import where
from gkviz.ops.pointwise import from_module
from gkviz.ops.views import broadcast_to, expand_dims, moveaxis, reshape
from gkviz.tracing.define import Function, composite, function, primitive, publish
from gkviz.tracing.tensor import Tensor, as_tensor

__all__ = ["all", "amax", "amin", "any", "max", "mean", "min", "std", "sum", "var"]

Axes = tuple[int, ...]


def reduction(
    name: str,
    promote: Promotion,
    gradient: Function,
    *,
    needs_elements: bool,
    array: Function | None = None,
) -> Op:
    """A primitive that reduces with `array`, or the array module's function of the same name."""

    def infer(x: TensorType, *, axis: Axes, keepdims: bool = False) -> TensorType:
        for i in axis if needs_elements else ():
            require_at_most(1, x.dims[i], f"axis {i} must not be empty")
        sizes = (1 if i in axis else s for i, s in enumerate(x.dims) if keepdims or i not in axis)
        return x.with_shape(sizes)

    infer.__doc__ = f"The {name} along some axes."
    array = array or from_module(name)
    return primitive(Kind.REDUCTION, array, name=name, promote=promote, gradient=gradient)(infer)


def reduced_axes(x: Tensor, axis: Any) -> Axes:
    """The axes that a user's `axis` stands for, in order. A 0-d value takes 0 and -1 as well."""
    if x.ndim == 0 and axis in (0, -1):
        return ()
    return tuple(sorted(normalize_axes(axis, x.ndim)))


def restore_axes(y: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    """A reduction's result, shaped so that it broadcasts against the operand."""
    return y if keepdims or axis == tuple(range(len(axis))) else expand_dims(y, axis)


def count(x: Tensor, axis: Axes) -> Size:
    return product(x.shape[i] for i in axis)


def join_axes(x: Tensor, axis: Axes) -> Tensor:
    """`x` with these axes moved to the end and joined into one."""
    kept = x.ndim - len(axis)
    moved = moveaxis(x, axis, range(kept, x.ndim))
    return reshape(moved, (*moved.shape[:kept], count(x, axis)))


def in_dtype(x: Any, dtype: Any) -> Tensor:
    """`x` in the dtype that a user asked for, if any."""
    return as_tensor(x) if dtype is None else as_tensor(x).astype(dtype)


def in_inexact_dtype(x: Any, dtype: Any) -> Tensor:
    """The same for an average, which needs a float or complex one."""
    x = in_dtype(x, dtype)
    if dtype is not None and not dtypes.is_inexact(x.dtype):
        raise DTypeError(f"an average cannot be taken in {x.dtype}", "Ask for a float dtype.")
    return x


def _sum_gradient(g: Tensor, y: Tensor, x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor:
    return broadcast_to(restore_axes(g, axis, keepdims), x.shape)


def _ties_share(g: Tensor, y: Tensor, x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor:
    hit = x == restore_axes(y, axis, keepdims)
    return restore_axes(g, axis, keepdims) / sum(hit, axis, keepdims=True).astype(g.dtype) * hit


_sum = reduction("sum", INT_TO_INT64, _sum_gradient, needs_elements=False, array=long_sums.total)
_max = reduction("max", COMMON.real, _ties_share, needs_elements=True)
_min = reduction("min", COMMON.real, _ties_share, needs_elements=True)


@function
def sum(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The sum along `axis`, or of everything. Bools and integers are summed in int64."""
    x = in_dtype(x, dtype)
    return in_dtype(_sum(x, axis=reduced_axes(x, axis), keepdims=bool(keepdims)), dtype)


@function
def max(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The largest element along `axis`, or of all. Ties share the gradient equally."""
    x = as_tensor(x)
    return _max(x, axis=reduced_axes(x, axis), keepdims=bool(keepdims))


@function
def min(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The smallest element along `axis`, or of all. Ties share the gradient equally."""
    x = as_tensor(x)
    return _min(x, axis=reduced_axes(x, axis), keepdims=bool(keepdims))


@composite
def _any(x: Tensor, *, axis: Axes, keepdims: bool = False) -> Tensor:
    """Whether some element along these axes is non-zero."""
    return sum(x.astype(dtypes.BOOL), axis, keepdims=keepdims) != 0


@composite
def _all(x: Tensor, *, axis: Axes, keepdims: bool = False) -> Tensor:
    """Whether every element along these axes is non-zero."""
    return sum(x.astype(dtypes.BOOL), axis, keepdims=keepdims) == count(x, axis)


@function
def any(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """Whether some element along `axis`, or anywhere, is true or non-zero."""
    x = as_tensor(x)
    return _any(x, axis=reduced_axes(x, axis), keepdims=bool(keepdims))


@function
def all(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """Whether every element along `axis`, or anywhere, is true or non-zero."""
    x = as_tensor(x)
    return _all(x, axis=reduced_axes(x, axis), keepdims=bool(keepdims))


@composite(promote=INT_TO_FLOAT)
def _mean(x: Tensor, *, axis: Axes, keepdims: bool = False) -> Tensor:
    """The average along some axes."""
    return sum(x, axis, keepdims=keepdims) / count(x, axis)


@function
def mean(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The average along `axis`, or of everything."""
    x = in_inexact_dtype(x, dtype)
    return _mean(x, axis=reduced_axes(x, axis), keepdims=bool(keepdims))


@composite(promote=INT_TO_FLOAT)
def _var(x: Tensor, *, axis: Axes, ddof: float = 0, keepdims: bool = False) -> Tensor:
    """The variance along some axes."""
    centred = x - mean(x, axis, keepdims=True)
    freedom: Any = count(x, axis) - ddof
    if ddof > 0:  # too few elements give NaN or infinity, never a negative variance
        freedom = np.maximum(freedom, 0)
    return sum(squared_magnitude(centred), axis, keepdims=keepdims) / freedom


@composite(promote=INT_TO_FLOAT)
def _std(x: Tensor, *, axis: Axes, ddof: float = 0, keepdims: bool = False) -> Tensor:
    """The standard deviation along some axes."""
    return flat_at_zero(sqrt, _var(x, axis=axis, ddof=ddof, keepdims=keepdims))


def squared_magnitude(x: Tensor) -> Tensor:
    """`abs(x) ** 2` without the `abs`, whose kink would spoil second derivatives at 0."""
    return real(x) * real(x) + imag(x) * imag(x) if dtypes.is_complex(x.dtype) else x * x


def flat_at_zero(root: Function, x: Tensor) -> Tensor:
    """`root(x)`, but with slope 0 where `x` is 0. The inner `where` keeps 0 * inf out of it."""
    zero = x == 0
    return where(zero, 0, root(where(zero, 1, x)))


def _spread(
    op: Op, x: Any, axis: Any, dtype: Any, ddof: float, keepdims: bool, correction: float | None
) -> Tensor:
    if correction is not None and ddof != 0:
        raise GkvizError("ddof and correction mean the same", "Give only one of them.")
    x = in_inexact_dtype(x, dtype)
    ddof = ddof if correction is None else correction
    return op(x, axis=reduced_axes(x, axis), ddof=ddof, keepdims=bool(keepdims))


@function
def var(
    x: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float | None = None,
) -> Tensor:
    """The variance along `axis`, or of everything, over the count less `ddof` or `correction`."""
    return _spread(_var, x, axis, dtype, ddof, keepdims, correction)


@function
def std(
    x: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`. Where it is 0, so is its gradient."""
    return _spread(_std, x, axis, dtype, ddof, keepdims, correction)


amax, amin = max, min

publish(globals())
