"""Conversion between dtypes, and between devices."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType
from gkviz.ir.op import Kind
from gkviz.ir.types import TensorType
from gkviz.tracing.define import function, primitive, publish
from gkviz.tracing.tensor import Tensor, as_tensor

__all__ = ["astype", "copy"]


def _convert(xp: Any, x: Any, *, dtype: DType) -> Any:
    drops_imaginary = x.dtype.kind == "c" and dtype.kind not in "cb"
    x = x.real if drops_imaginary else x
    if dtype == dtypes.FLOAT8_E4M3FN:  # it has no infinity, and PyTorch stops at its largest value
        x = xp.clip(x.astype("float64"), -448, 448)
    return x.astype(dtype)


@primitive(Kind.POINTWISE, _convert, gradient=lambda g, y, x, *, dtype: g.astype(x.dtype))
def _cast(x: TensorType, *, dtype: DType) -> TensorType:
    """Convert to another dtype."""
    return x.with_dtype(dtype)


@function
def astype(x: Any, dtype: Any, *, copy: bool = True) -> Tensor:
    """`x` converted to `dtype`. Values never change, so `copy` makes no difference."""
    x, dtype = as_tensor(x), dtypes.as_dtype(dtype)
    return x if x.dtype == dtype else _cast(x, dtype=dtype)


@primitive(
    Kind.LIBRARY,
    lambda xp, x, *, device: x,  # a call runs on one back end, whatever the types say
    gradient=lambda g, y, x, *, device: to_device(g, x.device),
)
def _to_device(x: TensorType, *, device: str) -> TensorType:
    """Copy to another device."""
    return replace(x, device=device)


def to_device(x: Tensor, device: str) -> Tensor:
    """`x` on `device`."""
    return x if x.device == device else _to_device(x, device=device)


@function
def copy(x: Any) -> Tensor:
    """`x` itself: values never change, so a copy could not be told from it."""
    return as_tensor(x)


publish(globals())
