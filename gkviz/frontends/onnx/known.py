"""Values known at import time: constants, and the arithmetic that exporters do on shapes.

An exporter computes a reshape's target with Shape, Gather, Unsqueeze and Concat nodes. Doing that
here, on arrays of symbolic sizes, leaves the graph with the ops that matter and with full shapes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gkviz.errors import ModelError
from gkviz.ir import dtypes
from gkviz.ir.builder import current_builder
from gkviz.ir.sizes import Size, never_negative
from gkviz.ir.tensor import Tensor, as_tensor
from gkviz.ops import full, reshape, stack

_FOLD_LIMIT = 64  # elements: more than any shape has


def sizes_array(sizes: Any) -> np.ndarray:
    """Sizes as an int64 array, or as an array of objects if any is symbolic."""
    array = np.array(sizes, dtype=object)
    return (
        array.astype(np.int64)
        if all(isinstance(s, int | np.integer) for s in array.flat)
        else array
    )


def known_sizes(operand: Any, what: str) -> list[Size]:
    """The numbers in an operand that decides a shape."""
    if not isinstance(operand, np.ndarray | list | tuple):
        raise ModelError(
            f"its {what} depends on the data of an input",
            "gkviz imports shapes that follow from constants and from the inputs' shapes.",
        )
    return list(np.array(operand, dtype=object).flat)


def to_tensor(operand: Any) -> Tensor:
    """An operand as a value of the graph, now that an op has to compute with it."""
    if isinstance(operand, Tensor):
        return operand
    dtype = dtypes.INT64 if operand.dtype == object else operand.dtype
    if operand.ndim == 0:
        return Tensor(current_builder().literal(operand.item(), dtype))
    if operand.dtype == object:
        return reshape(stack([full((), size, dtype) for size in operand.flat]), operand.shape)
    return as_tensor(operand)


def fold(op: str, operands: Sequence[Any], attrs: dict[str, Any]) -> np.ndarray | None:
    """The result of an op on shapes, or `None` if it is not one and has to become a node."""
    given = [operand for operand in operands if operand is not None]
    if op not in _FOLDS or not all(map(_is_shape_like, given)):
        return None
    if op not in _ARITHMETIC and any(operand.dtype == object for operand in given[1:]):
        return None
    try:
        result = _FOLDS[op](*(x if x is None else x.astype(object) for x in operands), **attrs)
    except (IndexError, ValueError, ZeroDivisionError):
        return None  # the op itself says what is wrong
    return None if result is None else sizes_array(result)


def _is_shape_like(operand: Any) -> bool:
    if not isinstance(operand, np.ndarray):
        return False
    return operand.dtype in (object, dtypes.INT64) and operand.size <= _FOLD_LIMIT


def _divide(a: np.ndarray, b: np.ndarray) -> Any:
    """ONNX rounds toward zero, which is the floor only if neither is negative."""
    return a // b if all(map(never_negative, [*a.flat, *b.flat])) else None


def _slice(x: np.ndarray, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    step = 1 if steps is None else steps[0]
    return x[starts[0] : ends[0] : step] if x.ndim == 1 and step > 0 else None


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": _divide,
    "Concat": lambda *xs, axis: np.concatenate(xs, axis),
}
_FOLDS: dict[str, Callable[..., Any]] = {
    **_ARITHMETIC,
    "Cast": lambda x, *, to, **_: x if to == dtypes.INT64 else None,
    "Gather": lambda x, indices, *, axis=0: np.take(x, indices.astype(np.int64), axis),
    "Reshape": lambda x, shape, **_: None if 0 in list(shape) else x.reshape(tuple(shape)),
    "Slice": _slice,
    "Squeeze": lambda x, axes=None: np.squeeze(x, None if axes is None else tuple(axes)),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(np.ravel(axes))),
}
