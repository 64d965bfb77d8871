"""Primitives that work along axes: reductions, running totals, sorting and products."""

from __future__ import annotations

import string
from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from gkviz import ops
from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType
from gkviz.frontends.jax.converters.registry import always, converter, require
from gkviz.tracing.tensor import Tensor

Axes = tuple[int, ...]

converter("reduce_sum")(lambda x, *, axes: ops.sum(x, axes))
converter("reduce_prod")(lambda x, *, axes: ops.prod(x, axes))
converter("reduce_max")(lambda x, *, axes: ops.max(x, axes))
converter("reduce_min")(lambda x, *, axes: ops.min(x, axes))
converter("argmax")(lambda x, *, axes: ops.argmax(x, *axes))
converter("argmin")(lambda x, *, axes: ops.argmin(x, *axes))
converter("top_k")(lambda x, *, k, axis=-1: ops.topk(x, k, axis))


def _of_bools(reduce: Callable[..., Tensor], x: Tensor, *, axes: Axes) -> Tensor:
    require(x.dtype == dtypes.BOOL)
    return reduce(x, axes)


converter("reduce_and")(partial(_of_bools, ops.all))
converter("reduce_or")(partial(_of_bools, ops.any))


def _running(total: Callable[..., Tensor], x: Tensor, *, axis: int, reverse: bool) -> Tensor:
    return ops.flip(total(ops.flip(x, axis), axis), axis) if reverse else total(x, axis)


converter("cumsum")(partial(_running, ops.cumsum))
converter("cumprod")(partial(_running, ops.cumprod))

# JAX differentiates these as a tree of pairs, which decides how ties share the gradient.
_PAIRWISE = {"cummax": jax.lax.max, "cummin": jax.lax.min, "cumlogsumexp": jax.numpy.logaddexp}
for _name, _pair in _PAIRWISE.items():
    _scan = partial(jax.lax.associative_scan, _pair)
    converter(_name, is_whole=always, is_written_in_jax=True)(_scan)


@converter("sort")
def _sort(*operands: Tensor, dimension: int, is_stable: bool, num_keys: int) -> Any:
    """All operands take the order of the first `num_keys`. A stable sort by each, last first."""
    if len(operands) == 1:
        return ops.sort(operands[0], dimension)
    order = ops.argsort(operands[num_keys - 1], dimension)
    for key in reversed(operands[: num_keys - 1]):
        moves = ops.argsort(ops.take_along_axis(key, order, dimension), dimension)
        order = ops.take_along_axis(order, moves, dimension)
    return [ops.take_along_axis(x, order, dimension) for x in operands]


def widened(a: Tensor, b: Tensor, result: DType | None) -> tuple[Tensor, Tensor]:
    """The factors of a product, in the dtype in which it is to be summed."""
    dtype = a.dtype if result is None else dtypes.as_dtype(result)
    require(result is not None or a.dtype == b.dtype)
    dtype = max((dtype, a.dtype, b.dtype), key=lambda t: (dtypes.CATEGORIES[t], t.itemsize))
    return a.astype(dtype), b.astype(dtype)


@converter("dot_general")
def _dot_general(
    a: Tensor, b: Tensor, *, dimension_numbers: Any, preferred_element_type: DType | None = None
) -> Tensor:
    (a, b), (summed, batch) = widened(a, b, preferred_element_type), dimension_numbers
    leading = tuple(range(len(batch[0])))
    if summed == ((a.ndim - 1,), (len(leading),)) and batch == (leading, leading):
        are_stacks = a.ndim == b.ndim == len(leading) + 2
        if are_stacks or (not leading and b.ndim <= 2):
            return a @ b
    require(a.ndim + b.ndim <= len(string.ascii_letters))
    left, others = string.ascii_letters[: a.ndim], iter(string.ascii_letters[a.ndim :])
    shared = dict(zip((*summed[1], *batch[1]), (*summed[0], *batch[0]), strict=True))
    right = "".join(left[shared[i]] if i in shared else next(others) for i in range(b.ndim))
    own = (letter for letter in left + right if (left + right).count(letter) == 1)
    result = "".join([*(left[i] for i in batch[0]), *own])
    return ops.einsum(f"{left},{right}->{result}", a, b)
