"""Values known at import time: constants, and the arithmetic that exporters do on shapes.

An exporter computes a reshape's target with Shape, Gather, Unsqueeze and Concat nodes. Doing that
here, on arrays of symbolic sizes, leaves the graph with the ops that matter and with full shapes.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType
from gkviz.errors import GkvizError
from gkviz.ir.active import current_builder
from gkviz.ir.sizes import larger_size, never_negative, product, smaller_size
from gkviz.ir.types import TensorType
from gkviz.ops import full, reshape, stack
from gkviz.tracing.tensor import Tensor, as_tensor, type_of

Operand: TypeAlias = Tensor | np.ndarray | None

FOLD_LIMIT = 64  # elements: more than any shape has
_SIZE_DTYPES = (dtypes.INT64, dtypes.INT32)


class _Int32Sizes(np.ndarray):
    """Symbolic sizes that were cast to int32, in which TensorFlow's exporter does its sums."""


def sizes_array(sizes: Any, dtype: DType = dtypes.INT64) -> np.ndarray:
    """Sizes as an integer array, or as an array of objects if any is symbolic."""
    array = np.array(sizes, dtype=object)
    if all(isinstance(size, int | np.integer) for size in array.flat):
        return array.astype(dtype)
    return array.view(_Int32Sizes) if dtype == dtypes.INT32 else array


def is_symbolic(operand: Operand) -> bool:
    return isinstance(operand, np.ndarray) and operand.dtype == object


def operand_type(operand: Tensor | np.ndarray) -> TensorType:
    if isinstance(operand, Tensor):
        return type_of(operand)
    if isinstance(operand, _Int32Sizes):
        return TensorType(operand.shape, dtypes.INT32)
    return TensorType(operand.shape, dtypes.INT64 if is_symbolic(operand) else operand.dtype)


def numbers(known: Any) -> list[Any]:
    """The elements of a known operand, or of the attribute that it was in an earlier opset."""
    return [] if known is None else list(np.array(known, dtype=object).flat)


def number(known: Any) -> Any:
    (only,) = numbers(known)
    return only


def to_tensor(operand: Tensor | np.ndarray) -> Tensor:
    """An operand as a value of the graph, now that an op has to compute with it."""
    if isinstance(operand, Tensor):
        return operand
    dtype = operand_type(operand).dtype
    if operand.ndim == 0 and dtype not in dtypes.FLOAT8S:
        return Tensor(current_builder().literal(operand.item(), dtype))
    if is_symbolic(operand):
        return reshape(stack([full((), size, dtype) for size in operand.flat]), operand.shape)
    return as_tensor(operand)


def is_small(operand: Operand) -> bool:
    return operand is None or (isinstance(operand, np.ndarray) and operand.size <= FOLD_LIMIT)


def fold_sizes(op: str, operands: Sequence[Any], attrs: Mapping[str, Any]) -> np.ndarray | None:
    """The result of an op on symbolic sizes, or `None` if it has to become a node."""
    if op not in _FOLDS or not all(map(is_small, operands)):
        return None
    if op not in _ON_SIZES_ALONE and any(map(is_symbolic, operands[1:])):
        return None
    dtype = operand_type(operands[-1 if op == "Where" else 0]).dtype
    dtype = attrs.get("to", dtypes.BOOL if op in _COMPARISONS else dtype)
    if dtype not in _SIZE_DTYPES and op not in _COMPARISONS:
        return None
    try:
        result = _FOLDS[op](
            *(x if x is None else np.array(x, dtype=object) for x in operands), **attrs
        )
    except (GkvizError, IndexError, TypeError, ValueError, ZeroDivisionError):
        return None  # it depends on the sizes, or else the op itself says what is wrong
    return None if result is None else sizes_array(result, dtype)


def _dividing(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """ONNX rounds toward zero, which is the floor only if neither operand is negative."""
    return lambda a, b, **_: (
        function(a, b) if all(map(never_negative, [*a.flat, *b.flat])) else None
    )


def _equal(a: Any, b: Any) -> bool:
    return bool(a == b or not (a < b or a > b))  # comparing raises if it depends on the sizes


def _slice(x: np.ndarray, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    """Of any rank: PyTorch's exporter turns a list of paddings around as a matrix."""
    index = [slice(None)] * x.ndim
    for i, axis in enumerate(range(len(starts)) if axes is None else axes):
        start = max(starts[i], -x.shape[axis])
        index[axis] = slice(start, ends[i], 1 if steps is None else steps[i])
    return x[tuple(index)]


def _product(x: np.ndarray, axes: Any = None, *, keepdims: int = 1) -> Any:
    return np.full((1,) * keepdims, product(x), object) if x.ndim == 1 else None


def _each(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *xs: functools.reduce(np.frompyfunc(function, 2, 1), xs)


_COMPARISONS = {
    "Equal": _each(_equal),
    "Greater": _each(operator.gt),
    "GreaterOrEqual": _each(operator.ge),
    "Less": _each(operator.lt),
    "LessOrEqual": _each(operator.le),
}
_ON_SIZES_ALONE: dict[str, Callable[..., Any]] = {
    **_COMPARISONS,
    "Add": operator.add,
    "Concat": lambda *xs, axis: np.concatenate(xs, axis),
    "Div": _dividing(operator.floordiv),
    "Max": _each(larger_size),
    "Min": _each(smaller_size),
    "Mod": _dividing(operator.mod),
    "Mul": operator.mul,
    "Sub": operator.sub,
    "Where": lambda condition, a, b: np.where(condition.astype(bool), a, b),
}
_FOLDS: dict[str, Callable[..., Any]] = {
    **_ON_SIZES_ALONE,
    "Abs": lambda x: x if all(map(never_negative, x.flat)) else None,
    "Cast": lambda x, **_: x,
    "Expand": lambda x, shape: (
        np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape)))
        if product(shape) <= FOLD_LIMIT
        else None
    ),
    "Gather": lambda x, indices, *, axis=0: np.take(x, indices.astype(np.int64), axis),
    "Neg": operator.neg,
    "ReduceProd": _product,
    "Reshape": lambda x, shape, **_: None if 0 in list(shape) else x.reshape(tuple(shape)),
    "Slice": _slice,
    "Squeeze": lambda x, axes=None: np.squeeze(x, None if axes is None else tuple(axes)),
    "Transpose": lambda x, *, perm=None: np.transpose(x, perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(np.ravel(axes))),
}
