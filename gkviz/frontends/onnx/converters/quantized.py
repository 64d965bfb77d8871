"""Linear quantization to 8 bits and more, and products of quantized tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from gkviz import ops
from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType
from gkviz.frontends.onnx.converters.define import UnsupportedError, converts
from gkviz.frontends.onnx.converters.pointwise import cast
from gkviz.frontends.onnx.converters.windows import conv
from gkviz.ir.shapes import normalize_axis
from gkviz.ops.slicing import narrow
from gkviz.tracing.tensor import Tensor


def _spread(v: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or zero point for the whole of `x`, for each slice or for each block."""
    if v.size == 1:
        return v.reshape(())
    axis = normalize_axis(axis, x.ndim)
    if block_size:
        return narrow(ops.repeat(v, block_size, axis), axis, 0, x.shape[axis])
    return v.reshape(v.size, *[1] * (x.ndim - axis - 1))


@converts("QuantizeLinear")
def _quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
    precision: DType | None = None,
    saturate: int = 1,
    opset: int,
) -> Tensor:
    to = zero.dtype if zero is not None else dtypes.UINT8 if output_dtype is None else output_dtype
    work = scale.dtype if precision is None else precision
    y = (x.astype(work) / _spread(scale, x, axis, block_size).astype(work)).astype(dtypes.FLOAT32)
    y = ops.rint(y) if dtypes.is_integer(to) else y
    y = y if zero is None else y + _spread(zero, x, axis, block_size).astype(y.dtype)
    if dtypes.is_integer(to):
        return ops.clip(y, np.iinfo(to).min, np.iinfo(to).max).astype(to)
    return cast(y, to=to, opset=opset, saturate=saturate)


@converts("DequantizeLinear")
def _dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
) -> Tensor:
    y = x.astype(dtypes.FLOAT32)
    y = y if zero is None else y - _spread(zero, x, axis, block_size).astype(y.dtype)
    y = y * _spread(scale, x, axis, block_size).astype(y.dtype)
    return y.astype(scale.dtype if output_dtype is None else output_dtype)


def _centred(x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    """In float64, where sums of such products are exact and BLAS does the work."""
    x = x.astype(dtypes.FLOAT64)
    if zero is None:
        return x
    return x - (zero if zero.ndim > 1 else _spread(zero, x, axis)).astype(x.dtype)


@converts("MatMulInteger")
def _matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return (_centred(a, a_zero, -2) @ _centred(b, b_zero, -1)).astype(dtypes.INT32)


@converts("ConvInteger")
def _conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    **geometry: Any,
) -> Any:
    x, w = _centred(x, x_zero, 1), _centred(w, w_zero, 0)
    y = conv(x, w, **geometry)
    return y.astype(dtypes.INT32)


@converts("QLinearMatMul")
def _quantized_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    y = _matmul_integer(a, b, a_zero, b_zero).astype(dtypes.FLOAT32)
    rows = a_scale if a_scale.ndim > 1 else _spread(a_scale, a, -2)
    return _rounded(y * (rows.astype(y.dtype) * b_scale / scale), zero)


@converts("QLinearConv")
def _quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    **geometry: Any,
) -> Tensor:
    x, w = _centred(x, x_zero, 1), _centred(w, w_zero, 0)
    bias = None if bias is None else bias.astype(x.dtype)
    y = conv(x, w, bias, **geometry)
    return _rounded(y.astype(dtypes.FLOAT32) * (x_scale * _spread(w_scale, y, 1) / scale), zero)


def _rounded(y: Tensor, zero: Tensor) -> Tensor:
    if not dtypes.is_integer(zero.dtype):
        raise UnsupportedError(f"gkviz does not multiply quantized {zero.dtype}")
    limits = np.iinfo(zero.dtype)
    return ops.clip(ops.rint(y) + zero.astype(y.dtype), limits.min, limits.max).astype(zero.dtype)
