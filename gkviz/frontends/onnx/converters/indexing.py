"""Reading and writing at positions that other tensors hold."""

from __future__ import annotations

from collections.abc import Sequence

from gkviz import ops
from gkviz.arrays import dtypes
from gkviz.errors import ShapeError
from gkviz.frontends.onnx.converters.define import Known, UnsupportedError, choose, converts
from gkviz.frontends.onnx.known import Operand, number
from gkviz.ir.shapes import normalize_axis, require_equal, require_shape
from gkviz.ir.sizes import product
from gkviz.ops.creation import positions
from gkviz.ops.indexing import gather, scatter_add
from gkviz.tracing.tensor import Tensor


@converts("Gather")
def _gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return ops.take(x, indices, normalize_axis(axis, x.ndim))


def _element_indices(x: Tensor, indices: Tensor, axis: int) -> list[Tensor]:
    """An index per axis. Unlike NumPy's, ONNX's `indices` may cover only a corner of `x`."""
    require_equal(indices.ndim, x.ndim, "the indices must have as many axes as the data")
    axis = normalize_axis(axis, x.ndim)
    return [indices if i == axis else positions(indices, i) for i in range(x.ndim)]


@converts("GatherElements")
def _gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return gather(x, *_element_indices(x, indices, axis), axis=0)


def _coordinates(indices: Tensor, rank: int) -> list[Tensor]:
    if not 1 <= int(indices.shape[-1]) <= rank:
        raise ShapeError(f"an index has {indices.shape[-1]} coordinates, for {rank} axes")
    return [indices[..., i] for i in range(int(indices.shape[-1]))]


@converts("GatherND")
def _gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    coordinates = _coordinates(indices, x.ndim - batch_dims)
    batch = [positions(coordinates[0], i) for i in range(batch_dims)]
    return gather(x, *batch, *coordinates, axis=0)


def scatter(x: Tensor, indices: Sequence[Tensor], updates: Tensor, reduction: str) -> Tensor:
    """`x[indices] = updates`, or their sum, mean or extreme. Else the last of several wins."""
    if reduction == "add":
        return x + scatter_add(updates, *indices, axis=0, shape=x.shape)
    if reduction == "mean":  # the old element counts as one of them
        wide = dtypes.compute_dtype(x.dtype) if dtypes.is_inexact(x.dtype) else dtypes.INT64
        total = scatter(x.astype(wide), indices, updates.astype(wide), "add")
        count = scatter(ops.ones_like(total), indices, ops.ones_like(updates, wide), "add")
        return (total / count if dtypes.is_inexact(wide) else total // count).astype(x.dtype)
    extreme = choose("reduction", reduction, {"none": None, "max": ops.maximum, "min": ops.minimum})
    if updates.size == 0:
        return x
    # Whole rows are replaced, but each element has its own extreme.
    leading = x.shape if extreme else x.shape[: len(indices)]
    places, width = product(leading), product(x.shape[len(leading) :])
    targets = gather(ops.arange(places).reshape(leading), *indices, axis=0)
    require_shape(updates.shape, (*targets.shape, *x.shape[len(leading) :]), "the updates")
    targets, rows = targets.ravel(), updates.reshape(targets.size, width)
    # Sorted by target, and within a target by rank, the winner is the last of each run.
    if extreme:
        by_rank = ops.argsort(rows.ravel(), descending=reduction == "min")
        order = by_rank[ops.argsort(targets[by_rank])]
    else:
        order = ops.argsort(targets)
    runs = targets[order]
    is_last = runs != ops.pad(runs, (0, 1), constant_values=-1)[1:]
    winner = scatter_add(ops.where(is_last, order + 1, 0), runs, axis=0, shape=(places,))
    if not isinstance(targets.size, int):  # there may turn out to be no row to read
        rows = ops.pad(rows, ((0, 1), (0, 0)))
    old, new = x.reshape(places, width), rows[winner - 1]
    new = extreme(old, new) if extreme else new
    return ops.where(winner[:, None] > 0, new, old).reshape(x.shape)


@converts("Scatter", "ScatterElements")
def _scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return scatter(x, _element_indices(x, indices, axis), updates, reduction)


@converts("ScatterND")
def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return scatter(x, _coordinates(indices, x.ndim), updates, reduction)


@converts("TensorScatter")
def _tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    axis = normalize_axis(axis, cache.ndim)
    places = positions(update, axis)
    if starts is not None:
        places = places + ops.expand_dims(starts, range(1, cache.ndim))
    if choose("mode", mode, {"linear": False, "circular": True}):
        places = places % cache.shape[axis]
    places = ops.broadcast_to(places, update.shape)
    return scatter(cache, _element_indices(cache, places, axis), update, "none")


@converts("OneHot")
def _one_hot(indices: Tensor, depth: Known, values: Tensor, *, axis: int = -1) -> Tensor:
    classes = number(depth)
    classes = int(classes) if isinstance(classes, float) else classes
    axis = normalize_axis(axis, indices.ndim + 1)
    indices = ops.expand_dims(indices.astype(dtypes.INT64), axis)
    every = ops.expand_dims(ops.arange(classes), range(1, indices.ndim - axis))
    return ops.where((indices == every) | (indices + classes == every), values[1], values[0])


@converts("Trilu")
def _trilu(x: Tensor, k: Operand = None, *, upper: int = 1) -> Tensor:
    if not isinstance(k, Tensor):
        return (ops.triu if upper else ops.tril)(x, 0 if k is None else number(k))
    offsets = positions(x, x.ndim - 1) - positions(x, x.ndim - 2)
    return ops.where(offsets >= k if upper else offsets <= k, x, ops.zeros((), x.dtype))


@converts("ReverseSequence")
def _reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    if {batch_axis, time_axis} != {0, 1}:
        raise UnsupportedError("its batch and time axes are not the first two")
    lengths, steps = (
        ops.expand_dims(lengths, range(1, x.ndim - batch_axis)),
        positions(x, time_axis),
    )
    sources = ops.where(steps < lengths, lengths - 1 - steps, steps)
    sources = ops.expand_dims(sources, range(x.ndim - sources.ndim))
    return ops.take_along_axis(x, sources, time_axis)
