"""Primitives that make arrays, or move their elements to positions known without the data."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from gkviz import ops
from gkviz.arrays.dtypes import DType
from gkviz.frontends.jax.converters.registry import converter
from gkviz.ir.sizes import Shape, Size, larger_size
from gkviz.ops.slicing import narrow, place, take_ranges
from gkviz.tracing.tensor import Tensor, literal_of

Axes = tuple[int, ...]

converter("concatenate")(lambda *xs, dimension: ops.concatenate(xs, dimension))
converter("stack")(lambda *xs, axis: ops.stack(xs, axis))
converter("unstack")(lambda x, *, axis: ops.unstack(x, axis=axis))
converter("squeeze")(lambda x, *, dimensions: ops.squeeze(x, dimensions))
converter("transpose")(lambda x, *, permutation: ops.transpose(x, permutation))
converter("rev")(lambda x, *, dimensions: ops.flip(x, dimensions))
converter("tile")(lambda x, *, reps: ops.tile(x, reps))
converter("empty")(lambda *, shape, dtype: ops.zeros(shape, dtype))


@converter("reshape")
def _reshape(x: Tensor, *, new_sizes: Shape, dimensions: Axes | None = None) -> Tensor:
    return ops.reshape(x if dimensions is None else ops.transpose(x, dimensions), new_sizes)


@converter("broadcast_in_dim")
def broadcast_in_dim(x: Tensor, *, shape: Shape, broadcast_dimensions: Axes) -> Tensor:
    if (number := literal_of(x)) is not None:
        return ops.full(shape, number, x.dtype)
    order = sorted(range(x.ndim), key=broadcast_dimensions.__getitem__)
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    aligned = tuple(sizes.get(axis, 1) for axis in range(len(shape)))
    if aligned != shape:  # broadcasting adds the leading axes
        aligned = aligned[min(sizes, default=len(shape)) :]
    return ops.broadcast_to(ops.reshape(ops.transpose(x, order), aligned), shape)


@converter("iota")
def _iota(*, dtype: DType, shape: Shape, dimension: int) -> Tensor:
    row = ops.arange(shape[dimension]).astype(dtype)
    return broadcast_in_dim(row, shape=shape, broadcast_dimensions=(dimension,))


@converter("slice")
def _slice(x: Tensor, *, start_indices: Shape, limit_indices: Shape, strides: Axes = ()) -> Tensor:
    axes = zip(start_indices, limit_indices, strides or (1,) * x.ndim, strict=True)
    return take_ranges(x, [(a, (b - a + step - 1) // step, step) for a, b, step in axes])


@converter("split")
def _split(x: Tensor, *, sizes: Shape, axis: int) -> list[Tensor]:
    starts = itertools.accumulate(sizes, initial=0)
    return [narrow(x, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


@converter("pad")
def _pad(x: Tensor, fill: Tensor, *, padding_config: Sequence[tuple[Size, Size, int]]) -> Tensor:
    if isinstance(number := literal_of(fill), int | float):
        return padded(x, number, padding_config)
    is_inside = padded(ops.full(x.shape, True), False, padding_config)
    return ops.where(is_inside, padded(x, 0, padding_config), fill)


def padded(x: Tensor, fill: Any, widths: Sequence[tuple[Size, Size, int]]) -> Tensor:
    """`fill` before, after and between the elements of each axis. A negative amount crops."""
    start, shape, kept = [], [], []
    for size, (before, after, between) in zip(x.shape, widths, strict=True):
        spread = size + larger_size(size - 1, 0) * between
        start.append(larger_size(before, 0))
        shape.append(start[-1] + spread + larger_size(after, 0))
        kept.append((larger_size(-before, 0), before + spread + after, 1))
    if tuple(shape) != x.shape:
        step = tuple(between + 1 for _, _, between in widths)
        x = place(x, start=tuple(start), shape=tuple(shape), step=step, fill=fill)
    return take_ranges(x, kept)
