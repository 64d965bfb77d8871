"""How NumPy would lay an array out in memory, which decides whether a reshape is a view."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from enum import Enum
from functools import lru_cache

import numpy as np

from gkviz.ir.records import Node
from gkviz.ir.sizes import Shape, Size
from gkviz.ir.types import substitute

_KEPT = 1024


class Order(Enum):
    C = "row-major, with no gaps"
    UNKNOWN = "left to NumPy"


Strides = tuple[int, ...]  # in elements
Layout = Strides | Order


def layout_of(array: np.ndarray) -> Layout:
    return (
        Order.C if array.flags.c_contiguous else tuple(s // array.itemsize for s in array.strides)
    )


def after(step: Node, layout: Layout) -> Layout | None:
    """The layout of the view that a step takes, or `None` unless NumPy is sure not to copy."""
    if layout is Order.C and step.op == "reshape":
        return layout
    before, shape = (_numbers(value.type.dims) for value in (step.inputs[0], step.outputs[0]))
    if layout is Order.UNKNOWN:  # axes can then be split, but never joined
        is_view = step.op != "reshape" or _reshaped(before, (1,) * len(before), shape) is not None
        return layout if is_view else None
    old = _dense(before, range(len(before))) if isinstance(layout, Order) else layout
    new: Strides | None
    if step.op == "slice":
        new = tuple(a * b for a, b in zip(old, step.attrs["step"], strict=True))
    elif step.op == "transpose":
        new = tuple(old[axis] for axis in step.attrs["axes"])
    elif step.op == "gather":  # by 0-d indices
        new = old[: step.attrs["axis"]] + old[step.attrs["axis"] + len(step.inputs) - 1 :]
    elif step.op == "broadcast_to":
        kept = (stride * (size != 1) for size, stride in zip(before, old, strict=True))
        new = (0,) * (len(shape) - len(before)) + tuple(kept)
    elif step.op == "reshape":
        new = _reshaped(before, old, shape)
    else:  # one part of each complex number
        new = tuple(2 * stride for stride in old)
    return None if new is None else _named(shape, new)


@lru_cache(_KEPT)
def like(shape: Shape, operands: tuple[tuple[Shape, Layout], ...]) -> Layout:
    """The layout of an elementwise result, which follows its operands'."""
    if any(layout is Order.UNKNOWN for _, layout in operands):
        return Order.UNKNOWN
    models = [_model(*operand) for operand in operands]
    return _as_model(shape, np.nditer([*models, None], ["zerosize_ok"]).operands[-1])


def copied(shape: Shape, layout: Layout) -> Layout:
    """The layout of `np.array(x)` or `x.astype(dtype)`: the same order of axes, with no gaps."""
    if isinstance(layout, Order):
        return layout
    return _named(_numbers(shape), _dense(_numbers(shape), _slowest_first(layout)))


def gathered(steps: Sequence[Node], layout: Layout | None) -> Layout:
    """The layout of `x[:, indices]`, for which the steps end in a gather."""
    *views, gather = steps
    for step in views:
        layout = None if layout is None else after(step, layout)
    if layout is None or layout is Order.UNKNOWN:
        return Order.UNKNOWN
    table, *indices = (value.type.dims for value in gather.inputs)
    index = [slice(None)] * gather.attrs["axis"] + [_model(i, Order.C).astype(int) for i in indices]
    model = _model([size or 1 for size in _numbers(table)], layout)
    return _as_model(gather.outputs[0].type.dims, model[*index])


def _model(shape: Sequence[Size], layout: Layout) -> np.ndarray:
    """A tiny array with its axes in the same order, on which to watch what NumPy does."""
    sizes = np.minimum(_numbers(shape), 2).astype(int)
    order = np.arange(len(shape)) if isinstance(layout, Order) else _slowest_first(layout)
    distinct = sizes if isinstance(layout, Order) else np.where(layout, sizes, 1)
    return np.broadcast_to(np.zeros(distinct[order]).transpose(np.argsort(order)), sizes)


def _as_model(shape: Shape, model: np.ndarray) -> Layout:
    if model.ndim != len(shape):
        return Order.UNKNOWN
    return copied(shape, model.strides)


def is_row_major(shape: Shape, layout: Layout) -> bool:
    """Whether its axes are in the usual order, with or without gaps."""
    if isinstance(layout, Order):
        return layout is Order.C
    strides = [abs(stride) for size, stride in zip(shape, layout, strict=True) if size != 1]
    return strides == sorted(strides, reverse=True)


def _slowest_first(strides: Strides) -> np.ndarray:
    return np.argsort(-np.abs(strides), kind="stable")


def _dense(shape: Sequence[int], order: Sequence[int] | np.ndarray) -> Strides:
    strides, stride = [0] * len(shape), 1
    for axis in order[::-1]:
        strides[axis], stride = stride, stride * shape[axis]
    return tuple(strides)


@lru_cache(_KEPT)
def _named(shape: tuple[int, ...], strides: Strides) -> Layout:
    usual = zip(shape, strides, _dense(shape, range(len(shape))), strict=True)
    return Order.C if 0 in shape or all(n == 1 or a == b for n, a, b in usual) else strides


def _reshaped(old: Sequence[int], strides: Strides, new: Sequence[int]) -> Strides | None:
    """Neighbouring axes with no gap between them form a run. No new axis may span two runs."""
    runs: list[tuple[int, int]] = []  # the length and the stride of each
    for size, stride in zip(old, strides, strict=True):
        if runs and runs[-1][1] == size * stride and size != 1:
            runs[-1] = runs[-1][0] * size, stride
        elif size != 1:
            runs.append((size, stride))
    result, (left, stride) = [], (1, 1)
    for size in reversed(new):
        if left == 1 and runs:
            left, stride = runs.pop()
        if size and left % size:
            return None
        result.append(stride)
        left, stride = left // (size or 1), stride * size
    return tuple(reversed(result))


def _numbers(shape: Sequence[Size]) -> tuple[int, ...]:
    return tuple([size if isinstance(size, int) else _typical(size) for size in shape])


@lru_cache(_KEPT)
def _typical(size: Size) -> int:
    """A number to stand for a symbolic size: large, with many divisors, and its own."""
    names: frozenset[str] = getattr(size, "names", frozenset())
    return abs(substitute(size, {n: 5040 * (2 + zlib.crc32(n.encode()) % 997) for n in names}))
