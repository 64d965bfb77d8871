"""Each ONNX op in terms of native ones.

A converter takes the op's inputs by position and its attributes by name, so one parameter serves
where a later opset turned an attribute into an input. It gets `opset` if it asks for it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gkviz import ops
from gkviz.errors import ModelError
from gkviz.frontends.onnx.known import known_sizes, sizes_array, to_tensor
from gkviz.ir import dtypes
from gkviz.ir.shapes import broadcast_shapes, normalize_axis
from gkviz.ir.sizes import product
from gkviz.ir.tensor import Tensor

Converter = Callable[..., Any]

CONVERTERS: dict[str, Converter] = {}


def converts(name: str) -> Callable[[Converter], Converter]:
    return lambda converter: CONVERTERS.setdefault(name, converter)


def _on_tensors(native: Converter) -> Converter:
    return lambda *operands: native(*map(to_tensor, operands))


_SAME_AS: dict[str, Converter] = {
    "Abs": ops.abs,
    "Add": ops.add,
    "Equal": ops.equal,
    "Erf": ops.erf,
    "Exp": ops.exp,
    "Greater": ops.greater,
    "Less": ops.less,
    "Log": ops.log,
    "MatMul": ops.matmul,
    "Mul": ops.multiply,
    "Neg": ops.negative,
    "Relu": ops.relu,
    "Sigmoid": ops.sigmoid,
    "Sqrt": ops.sqrt,
    "Sub": ops.subtract,
    "Tanh": ops.tanh,
    "Where": ops.where,
}
CONVERTERS.update({name: _on_tensors(native) for name, native in _SAME_AS.items()})


@converts("Identity")
def _identity(x: Any) -> Any:
    return x


@converts("Constant")
def _constant(**attrs: Any) -> np.ndarray:
    kinds = {"value": None, "value_float": "float32", "value_int": "int64"}
    for name, value in attrs.items():
        if name.removesuffix("s") in kinds:
            return np.asarray(value, kinds[name.removesuffix("s")])
    raise ModelError("only dense numeric constants are supported")


@converts("Shape")
def _shape(x: Any, *, start: int = 0, end: int | None = None) -> np.ndarray:
    return sizes_array(x.shape[start:end])


@converts("Cast")
def _cast(x: Any, *, to: Any, saturate: int = 1, round_mode: str = "up") -> Tensor:
    if to in dtypes.FLOAT8S:
        raise ModelError(f"casts to {to}, which saturate in ONNX, are not supported")
    return to_tensor(x).astype(to)


@converts("Div")
def _div(a: Any, b: Any) -> Tensor:
    a, b = to_tensor(a), to_tensor(b)
    return a / b if dtypes.is_inexact(a.dtype) else (a - ops.fmod(a, b)) // b  # toward zero


@converts("Pow")
def _pow(x: Any, p: Any) -> Tensor:
    x, p = to_tensor(x), to_tensor(p)
    if dtypes.is_float(x.dtype) or dtypes.is_integer(p.dtype):
        return x ** (p if p.dtype == x.dtype else p.astype(x.dtype))
    return (x.astype(dtypes.FLOAT64) ** p).astype(x.dtype)


@converts("Gemm")
def _gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = to_tensor(a), to_tensor(b)
    y = (a.mT if transA else a) @ (b.mT if transB else b)
    y = y if alpha == 1 else y * alpha
    if c is not None:
        y = y + (to_tensor(c) if beta == 1 else to_tensor(c) * beta)
    return y.astype(a.dtype)


def _reduction(native: Converter) -> Converter:
    def convert(
        x: Any, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Any:
        x, listed = to_tensor(x), [] if axes is None else known_sizes(axes, "list of axes")
        if not listed and noop_with_empty_axes:
            return x
        return native(x, listed or None, keepdims=bool(keepdims)).astype(x.dtype)

    return convert


CONVERTERS.update(ReduceMean=_reduction(ops.mean), ReduceSum=_reduction(ops.sum))


@converts("Softmax")
def _softmax(x: Any, *, opset: int, axis: int | None = None) -> Tensor:
    x = to_tensor(x)
    axis = normalize_axis((-1 if opset >= 13 else 1) if axis is None else axis, x.ndim)
    if opset >= 13 or axis == x.ndim - 1:
        return ops.softmax(x, axis)
    # Before opset 13, all the axes from `axis` on count as one.
    return ops.softmax(_flatten(x, axis=axis), -1).reshape(x.shape)


@converts("Flatten")
def _flatten(x: Any, *, axis: int = 1) -> Tensor:
    x = to_tensor(x)
    return x.reshape(product(x.shape[:axis]), product(x.shape[axis:]))


@converts("Reshape")
def _reshape(x: Any, shape: Any, *, allowzero: int = 0) -> Tensor:
    x, sizes = to_tensor(x), known_sizes(shape, "target shape")
    return x.reshape([x.shape[i] if s == 0 and not allowzero else s for i, s in enumerate(sizes)])


@converts("Expand")
def _expand(x: Any, shape: Any) -> Tensor:
    x = to_tensor(x)
    return ops.broadcast_to(x, broadcast_shapes(x.shape, tuple(known_sizes(shape, "shape"))))


@converts("Transpose")
def _transpose(x: Any, *, perm: Any = None) -> Tensor:
    return ops.transpose(to_tensor(x), perm)


@converts("Unsqueeze")
def _unsqueeze(x: Any, axes: Any) -> Tensor:
    return ops.expand_dims(to_tensor(x), known_sizes(axes, "list of axes"))


@converts("Squeeze")
def _squeeze(x: Any, axes: Any = None) -> Tensor:
    return ops.squeeze(to_tensor(x), None if axes is None else known_sizes(axes, "list of axes"))


@converts("Concat")
def _concat(*xs: Any, axis: int) -> Tensor:
    return ops.concatenate([to_tensor(x) for x in xs], axis)


@converts("Gather")
def _gather(x: Any, indices: Any, *, axis: int = 0) -> Tensor:
    return ops.take(to_tensor(x), to_tensor(indices), axis)


@converts("Slice")
def _slice(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    x, starts, ends = to_tensor(x), known_sizes(starts, "start"), known_sizes(ends, "end")
    axes = range(len(starts)) if axes is None else known_sizes(axes, "list of axes")
    steps = [1] * len(starts) if steps is None else known_sizes(steps, "step")
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = x.shape[normalize_axis(axis, x.ndim)]
        if isinstance(start, int) and isinstance(size, int):
            start = max(start, -size)  # going backward too, ONNX clamps to the first element
        index[axis] = slice(start, end, step)
    return x[tuple(index)]
