"""Reductions that trace only in NumPy's spelling: `np.nansum` and its kin, and `np.add.reduce`."""

from __future__ import annotations

import math
from typing import Any

from gkviz.arrays import dtypes
from gkviz.ir.promotion import COMMON, INT_TO_FLOAT
from gkviz.ops.logic import isnan, where
from gkviz.ops.reductions import Axes, all, in_dtype, in_inexact_dtype, max, min, reduced_axes, sum
from gkviz.ops.scans import prod
from gkviz.tracing.define import Function, composite, function, register
from gkviz.tracing.tensor import Tensor, as_tensor


def _nan_as_zero(x: Tensor) -> Tensor:
    return where(isnan(x), 0, x) if dtypes.is_inexact(x.dtype) else x


@function
def nansum(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """`sum`, with NaN counted as 0."""
    return sum(_nan_as_zero(as_tensor(x)), axis, dtype, keepdims=keepdims)


@composite(promote=INT_TO_FLOAT)
def _nanmean(x: Tensor, *, axis: Axes, keepdims: bool = False) -> Tensor:
    """The average along some axes of the elements that are not NaN."""
    return nansum(x, axis, keepdims=keepdims) / sum(~isnan(x), axis, keepdims=keepdims)


@function
def nanmean(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """`mean` of the elements that are not NaN, or NaN if there are none."""
    x = in_inexact_dtype(x, dtype)
    return _nanmean(x, axis=reduced_axes(x, axis), keepdims=bool(keepdims))


def _ignoring_nan(extreme: Function, loser: float, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    if not dtypes.is_float(x.dtype):
        return extreme(x, axis, keepdims=keepdims)
    missing = isnan(x)
    y = extreme(where(missing, loser, x), axis, keepdims=keepdims)
    return where(all(missing, axis, keepdims=keepdims), math.nan, y)


@composite(promote=COMMON.real)
def _nanmax(x: Tensor, *, axis: Axes, keepdims: bool = False) -> Tensor:
    """The largest element along some axes that is not NaN."""
    return _ignoring_nan(max, -math.inf, x, axis, keepdims)


@composite(promote=COMMON.real)
def _nanmin(x: Tensor, *, axis: Axes, keepdims: bool = False) -> Tensor:
    """The smallest element along some axes that is not NaN."""
    return _ignoring_nan(min, math.inf, x, axis, keepdims)


@function
def nanmax(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """`max` of the elements that are not NaN, or NaN if there are none."""
    x = as_tensor(x)
    return _nanmax(x, axis=reduced_axes(x, axis), keepdims=bool(keepdims))


@function
def nanmin(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """`min` of the elements that are not NaN, or NaN if there are none."""
    x = as_tensor(x)
    return _nanmin(x, axis=reduced_axes(x, axis), keepdims=bool(keepdims))


def _ufunc_reduce(reduction: Function) -> Function:
    @function
    def reduce(x: Any, axis: Any = 0, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
        """Unlike `np.sum`, a ufunc's `reduce` runs along axis 0 unless told otherwise."""
        return in_dtype(reduction(in_dtype(x, dtype), axis, keepdims=keepdims), dtype)

    return reduce


for _function in (nansum, nanmean, nanmax, nanmin):
    register(_function.__name__, _function)
for _ufunc, _reduction in {"add": sum, "multiply": prod, "maximum": max, "minimum": min}.items():
    register(f"{_ufunc}.reduce", _ufunc_reduce(_reduction))
