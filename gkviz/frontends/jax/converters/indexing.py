"""Gathers, scatters and dynamic slices. Each reads or writes blocks that start where data says.

JAX never fails on an index. A block that would stick out is moved back inside, or else is left
out: a scatter drops it, and a gather gives a fill value.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from jax.lax import GatherScatterMode as Mode

from gkviz import ops
from gkviz.arrays import dtypes
from gkviz.frontends.jax.converters.registry import always, converter, literal, require
from gkviz.ir.sizes import Shape, Size
from gkviz.ops.indexing import gather, scatter_add
from gkviz.ops.scattering import scatter, set_slice
from gkviz.ops.slicing import narrow, take_ranges
from gkviz.tracing.tensor import Tensor, literal_of

Label = tuple[str, int]  # ("batch", an axis of the indices) or ("block", an axis of the operand)


class _Blocks:
    """JAX's blocks as the indices of gkviz's `gather`, which indexes consecutive axes.

    The blocks have these `sizes`, less the `dropped` axes of size 1. `starts` has the positions
    along some axes, as tensors of one shape, the batch. Along the axes in `paired`, a block's
    position is its own along an axis of the batch. `offsets` says where JAX has the blocks' axes.
    """

    def __init__(
        self,
        shape: Shape,
        sizes: Shape,
        starts: Mapping[int, Tensor],
        offsets: Sequence[int],
        dropped: Sequence[int] = (),
        paired: Sequence[tuple[int, int]] = (),
    ) -> None:
        require(starts and 0 not in shape)
        batch, every = next(iter(starts.values())).shape, range(len(shape))
        starts = {i: start.astype(dtypes.INT64) for i, start in starts.items()}
        first: dict[int, Any] = {
            i: ops.clip(start, 0, shape[i] - sizes[i]) for i, start in starts.items()
        }
        fits = functools.reduce(operator.and_, (first[i] == starts[i] for i in starts))
        for i, axis in paired:
            first[i] = ops.expand_dims(ops.arange(shape[i]), range(1, len(batch) - axis))
        dropped = [*dropped, *(i for i, _ in paired)]
        self.axes = [i for i in every if i in first or i in dropped or sizes[i] != shape[i]]
        self.axis, wide = self.axes[0], [i for i in self.axes if i not in dropped]
        after = [i for i in every[self.axis :] if i not in self.axes]

        def index(i: int) -> Tensor:
            start = first[i] if i in first else literal(0, dtypes.INT64)
            start = _with_trailing(start, len(wide))
            if i not in wide:
                return start
            return start + _with_trailing(ops.arange(sizes[i]), len(wide) - 1 - wide.index(i))

        self.indices = list(map(index, self.axes))
        self.fits_index = _with_trailing(fits, len(wide))  # broadcasts against the indices
        self.fits = _with_trailing(fits, len(wide) + len(after))  # and against what they gather
        batches = [("batch", axis) for axis in range(len(batch))]
        blocks = [("block", i) for i in every if i not in dropped]
        rest = [("block", i) for i in (*wide, *after)]
        self._ours: list[Label] = [*blocks[: self.axis], *batches, *rest]
        self._jaxs: list[Label] = [
            (blocks if axis in offsets else batches).pop(0) for axis in range(len(self._ours))
        ]

    @property
    def _together(self) -> range:
        return range(self.axis, self.axis + len(self.axes))

    def table(self, x: Tensor) -> Tensor:
        """The operand, with its indexed axes side by side."""
        return ops.moveaxis(x, self.axes, self._together)

    def from_table(self, table: Tensor) -> Tensor:
        return ops.moveaxis(table, self._together, self.axes)

    def read(self, x: Tensor) -> Tensor:
        return gather(self.table(x), *self.indices, axis=self.axis)

    def to_jaxs(self, blocks: Tensor) -> Tensor:
        return ops.transpose(blocks, list(map(self._ours.index, self._jaxs)))

    def from_jaxs(self, blocks: Tensor) -> Tensor:
        return ops.transpose(blocks, list(map(self._jaxs.index, self._ours)))


def _with_trailing(x: Tensor, count: int) -> Tensor:
    return x.reshape(*x.shape, *[1] * count) if x.ndim else x


def _starts(indices: Tensor, axes: Sequence[int]) -> dict[int, Tensor]:
    return dict(zip(axes, ops.unstack(indices, axis=-1), strict=True))


@converter("gather", is_whole=always)
def _gather(
    x: Tensor,
    indices: Tensor,
    *,
    dimension_numbers: Any,
    slice_sizes: Shape,
    mode: Mode,
    fill_value: Any = None,
    **_: Any,
) -> Tensor:
    offsets, dropped, axes, own, theirs = dimension_numbers
    paired = list(zip(own, theirs, strict=True))
    blocks = _Blocks(x.shape, slice_sizes, _starts(indices, axes), offsets, dropped, paired)
    y = blocks.read(x)
    if mode == Mode.FILL_OR_DROP:
        y = ops.where(blocks.fits, y, ops.full((), fill_value, x.dtype))
    elif mode != Mode.CLIP and dtypes.is_inexact(x.dtype):
        # The gradient of `x[i]` is a scatter, which drops a block that this has moved inside.
        y = ops.where(blocks.fits, y, ops.stop_gradient(y))
    return blocks.to_jaxs(y)


def _scatter(
    combine: str,
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    dimension_numbers: Any,
    mode: Mode,
    unique_indices: bool,
    update_jaxpr: Any = None,
    **_: Any,
) -> Tensor:
    require(combine != "set" or update_jaxpr is None)  # it is from `x.at[i].apply(f)`
    offsets, dropped, axes, own, theirs = dimension_numbers
    wide = (updates.shape[axis] for axis in offsets)
    sizes = tuple(1 if i in (*dropped, *own) else next(wide) for i in range(x.ndim))
    paired = list(zip(own, theirs, strict=True))
    blocks = _Blocks(x.shape, sizes, _starts(indices, axes), offsets, dropped, paired)
    table, updates, axis = blocks.table(x), blocks.from_jaxs(updates), blocks.axis
    if combine in ("add", "sub"):
        require(x.dtype != dtypes.BOOL)
        updates = updates if mode == Mode.CLIP else ops.where(blocks.fits, updates, 0)
        total = scatter_add(updates, *blocks.indices, axis=axis, shape=table.shape)
        return blocks.from_table(table + total if combine == "add" else table - total)
    (first, *others), size = blocks.indices, table.shape[axis]
    if mode != Mode.CLIP:  # what is dropped goes to one more row, which is then cut off
        first = ops.where(blocks.fits_index, first, size)
        table = ops.pad(table, {axis: (0, 1)})
    how = {"combine": combine, "assume_unique": unique_indices and mode != Mode.CLIP}
    table = scatter(table, updates, first, *others, axis=axis, **how)
    return blocks.from_table(narrow(table, axis, 0, size))


converter("scatter", is_whole=always)(functools.partial(_scatter, "set"))
for _combine in ("add", "sub", "mul", "min", "max"):
    _register = converter(f"scatter-{_combine}", is_whole=always, name=f"scatter_{_combine}")
    _register(functools.partial(_scatter, _combine))


def _fixed_starts(shape: Shape, sizes: Shape, starts: Sequence[Tensor]) -> tuple[Size, ...] | None:
    """Where a dynamic slice begins, if that takes no data."""
    found: list[Size] = []
    for room, start in zip(map(operator.sub, shape, sizes), map(literal_of, starts), strict=True):
        if room == 0 or start == 0:
            found.append(0)
        elif isinstance(room, int) and isinstance(start, int):
            found.append(min(max(start, 0), room))
        else:
            return None
    return tuple(found)


def _one_block(shape: Shape, sizes: Shape, starts: Sequence[Tensor]) -> _Blocks:
    partial = {i: start for i, start in enumerate(starts) if sizes[i] != shape[i]}
    return _Blocks(shape, sizes, partial, range(len(shape)))


@converter("dynamic_slice", is_whole=always)
def _dynamic_slice(x: Tensor, *starts: Tensor, slice_sizes: Shape) -> Tensor:
    if (fixed := _fixed_starts(x.shape, slice_sizes, starts)) is not None:
        return take_ranges(x, [(a, size, 1) for a, size in zip(fixed, slice_sizes, strict=True)])
    blocks = _one_block(x.shape, slice_sizes, starts)
    return blocks.to_jaxs(blocks.read(x))


@converter("dynamic_update_slice", is_whole=always)
def _dynamic_update_slice(x: Tensor, part: Tensor, *starts: Tensor) -> Tensor:
    if (fixed := _fixed_starts(x.shape, part.shape, starts)) is not None:
        return set_slice(x, part, start=fixed, shape=part.shape, step=(1,) * x.ndim)
    blocks = _one_block(x.shape, part.shape, starts)
    table, part = blocks.table(x), blocks.from_jaxs(part)
    table = scatter(table, part, *blocks.indices, axis=blocks.axis, assume_unique=True)
    return blocks.from_table(table)
