"""Reading and writing at positions. A write is built of `scatter_add`, the only one gkviz has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gkviz import ops
from gkviz.arrays import dtypes
from gkviz.frontends.torch.converters.shapes import along
from gkviz.ops.aten.dispatch import converter, converters
from gkviz.ops.creation import positions
from gkviz.ops.indexing import gather, scatter_add
from gkviz.ops.slicing import narrow, slice_range, take_ranges
from gkviz.tracing.tensor import Tensor, as_tensor, value_of


def _index(indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    """A NumPy index."""
    return tuple(slice(None) if i is None else _mask(i) if _is_mask(i) else i for i in indices)


def _mask(mask: Tensor) -> Any:
    """A constant mask goes as its array, so that the result has a known shape."""
    value = value_of(mask)
    return np.asarray(value.data, bool) if value.is_constant else mask.astype(dtypes.BOOL)


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (dtypes.BOOL, dtypes.UINT8)


def _cropped(x: Tensor, like: Tensor, but: int | None = None) -> Tensor:
    sizes = [x.shape[i] if i == but else n for i, n in enumerate(like.shape)]
    return take_ranges(x, [(0, n, 1) for n in sizes])


def _places(x: Tensor) -> Tensor:
    """Each element's position in the flattened `x`."""
    return ops.arange(x.size).reshape(x.shape)


converters(
    {
        "index.Tensor _unsafe_index.Tensor": lambda x, indices: x[_index(indices)],
        "take": ops.take,
        "put": lambda x, places, values, adds: written(
            x, places.ravel() % x.size, values.ravel(), "sum" if adds else None
        ),
        "one_hot": lambda x, classes: ops.one_hot(x, classes),
        "embedding": lambda weight, x, padding, by_frequency, _: (
            NotImplemented
            if by_frequency
            else ops.embedding(x, weight, padding_idx=None if padding < 0 else padding)
        ),
    }
)


@converter("index_select")
def _(x: Tensor, dim: int, index: Tensor) -> Tensor:
    return gather(x, index.ravel(), axis=dim % x.ndim, wraps=False) if x.ndim else x


@converter("gather")
def _gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    x, rows = ops.atleast_1d(x), ops.atleast_1d(index)
    return ops.take_along_axis(_cropped(x, rows, dim % x.ndim), rows, dim).reshape(index.shape)


def _total(values: Tensor, places: Tensor, like: Tensor) -> Tensor:
    values = ops.broadcast_to(values, places.shape)
    return scatter_add(values, places, axis=0, shape=(like.size,)).reshape(like.shape)


def written(x: Tensor, places: Tensor, values: Any, reduce: str | None, keep: bool = True) -> Any:
    """`x` with `values` written at flat `places`, or combined with what is there if `keep`."""
    values = as_tensor(values).astype(x.dtype)
    if places.size == 0:
        return x
    if reduce in ("sum", "add") and keep:
        return x + _total(values, places, x)
    hits = _total(as_tensor(1), places, x)
    if reduce is None and values.size == 1:
        return ops.where(hits > 0, values.reshape(()), x)
    values, places = ops.broadcast_to(values, places.shape).ravel(), places.ravel()
    if reduce is None:
        # Values that are written over get the gradient too, as in PyTorch.
        last = _last(ops.stop_gradient(values), places, x)
        return ops.where(hits > 0, last + _gradient_only(values, places, x), x)
    if keep:
        values = ops.concatenate([x.ravel(), values])
        places = ops.concatenate([ops.arange(x.size), places])
    if reduce in ("sum", "mean"):
        y = _total(values, places, x)
        count = ops.maximum(hits + int(keep), 1).astype(x.dtype)
        y = y if reduce == "sum" else y / count if dtypes.is_inexact(x.dtype) else y // count
    elif reduce in ("amax", "amin"):
        y = _extreme(values, places, x, reduce == "amin")
    else:
        return NotImplemented
    return ops.where(hits > 0, y, x)


def _last(values: Tensor, places: Tensor, like: Tensor) -> Tensor:
    """At each place the last of the values that go there, as on PyTorch's CPU."""
    order = ops.argsort(places)
    in_order = places[order]
    is_last = in_order != ops.pad(in_order, (0, 1), constant_values=-1)[1:]
    return _never_empty(values)[_total(ops.where(is_last, order, 0), in_order, like)]


def _never_empty(values: Tensor) -> Tensor:
    """A vector whose element 0 can be read, for the places that then ignore it."""
    return values if isinstance(values.size, int) and values.size else ops.pad(values, (0, 1))


def _extreme(values: Tensor, places: Tensor, like: Tensor, lowest: bool) -> Tensor:
    """At each place the largest or lowest value that goes there. Ties share its gradient."""
    order = ops.argsort(values, descending=lowest)
    best = ops.stop_gradient(_last(values[order], places[order], like))
    if not dtypes.is_float(like.dtype):
        return best
    wins = values == best.ravel()[places]
    ties = ops.maximum(_total(wins.astype(like.dtype), places, like), 1)
    return best + _gradient_only(ops.where(wins, values, 0), places, like) / ties


def _gradient_only(values: Tensor, places: Tensor, like: Tensor) -> Tensor:
    """Zeros, whose gradient at each place passes to all the values that go there."""
    if not dtypes.is_inexact(like.dtype):
        return ops.zeros((), like.dtype)
    finite = ops.where(ops.isfinite(values), values, 0)
    return _total(finite - ops.stop_gradient(finite), places, like)


@converter("index_put", "_unsafe_index_put")
def _(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool) -> Any:
    *before, mask = indices
    if mask is not None and _is_mask(mask) and all(i is None for i in before):
        after = x.ndim - len(before) - mask.ndim
        if all(n == 1 for n in values.shape[: max(0, values.ndim - after)]):
            mask = mask.astype(dtypes.BOOL).reshape((*mask.shape, *[1] * after))
            values = values.reshape(values.shape[max(0, values.ndim - after) :]).astype(x.dtype)
            return ops.where(mask, x + values if accumulate else values, x)
    places = _places(x)[_index(indices)]
    values = values.reshape(values.shape[max(0, values.ndim - places.ndim) :])
    return written(x, places, values, "sum" if accumulate else None)


@converter("scatter", "scatter_reduce")
def _scatter(
    x: Tensor, dim: int, index: Tensor, source: Any, reduce: Any = None, include_self: bool = True
) -> Any:
    if isinstance(source, Tensor) and source.ndim:
        source = _cropped(source, index)
    return written(x, _gather(_places(x), dim, index), source, reduce, include_self)


@converter("index_copy", "index_fill", "index_reduce")
def _write_rows(
    x: Tensor, dim: int, index: Tensor, source: Any, reduce: Any = None, include_self: bool = True
) -> Any:
    places = ops.take(ops.atleast_1d(_places(x)), index.ravel(), dim)
    return written(x, places, source, reduce, include_self)


converters(
    {
        "scatter_add": lambda x, dim, index, source: _scatter(x, dim, index, source, "sum"),
        "index_add": lambda x, dim, index, source, alpha=1: _write_rows(
            x, dim, index, source if alpha == 1 else source * alpha, "sum"
        ),
        "diagonal_scatter": lambda x, source, *diagonal: written(
            x, ops.diagonal(_places(x), *diagonal), source, None
        ),
    }
)


@converter("slice_scatter")
def _(x: Tensor, source: Tensor, dim: int, start: Any, stop: Any, step: int) -> Tensor:
    dim, part = dim % x.ndim, slice(start, stop, step)
    if step != 1:
        return written(x, _places(x)[along(dim, x, part)], source, None)
    first, count, _ = slice_range(part, x.shape[dim])
    rest = x.shape[dim] - first - count
    parts = [narrow(x, dim, 0, first), source.astype(x.dtype), narrow(x, dim, first + count, rest)]
    parts = [part for part in parts if part.shape[dim] != 0] or [x]
    return ops.concatenate(parts, dim) if len(parts) > 1 else parts[0]


@converter("select_scatter")
def _(x: Tensor, source: Tensor, dim: int, index: Any) -> Tensor:
    dim %= x.ndim
    chosen = positions(x, dim) == index % x.shape[dim]
    return ops.where(chosen, ops.expand_dims(source.astype(x.dtype), dim), x)


@converter("masked_scatter")
def _(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = ops.broadcast_arrays(x, mask)
    taken = ops.maximum(ops.cumsum(mask.ravel()) - 1, 0).reshape(x.shape)
    return ops.where(mask, _never_empty(source.ravel())[taken], x)
