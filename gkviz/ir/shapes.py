"""Checks and arithmetic on shapes, for type rules and composite bodies."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from itertools import zip_longest
from numbers import Integral
from typing import Any

import numpy as np

from gkviz.errors import ShapeError, TraceError
from gkviz.ir.active import current_builder
from gkviz.ir.constraints import Constraint, Relation
from gkviz.ir.sizes import Polynomial, Shape, Size, broadcast_size

_BROADCAST_REMEDY = (
    "Aligned from the right, sizes must be equal or 1. Add an axis with [:, None], "
    "or transpose or reshape an operand."
)


def require_equal(a: Size, b: Size, subject: str = "", remedy: str = "") -> Size:
    """Require two sizes to be equal, now or at call time. Returns the better-known one."""
    if a != b:
        current_builder().require(Constraint(a, Relation.EQUAL, b, subject, remedy))
    return b if isinstance(b, int) else a


def require_different(a: Size, b: Size, subject: str = "", remedy: str = "") -> None:
    current_builder().require(Constraint(a, Relation.DIFFERS, b, subject, remedy))


def require_at_most(a: Size, b: Size, subject: str = "", remedy: str = "") -> None:
    current_builder().require(Constraint(a, Relation.AT_MOST, b, subject, remedy))


def require_shape(shape: Shape, wanted: Shape, subject: str) -> None:
    remedy = f"Give {subject} the shape {shape_text(wanted)}."
    if len(shape) != len(wanted):
        raise ShapeError(f"{subject} has {len(shape)} axes, not {len(wanted)}", remedy)
    for axis, (size, want) in enumerate(zip(shape, wanted, strict=True)):
        require_equal(size, want, f"axis {axis} of {subject}", remedy)


def require_stretches(shape: Shape, target: Shape) -> None:
    """Require that `shape` broadcasts to exactly `target`."""
    if len(shape) > len(target):
        problem = f"{shape_text(shape)} has more axes than {shape_text(target)}"
        raise ShapeError(problem, _BROADCAST_REMEDY)
    for size, want in zip(reversed(shape), reversed(target), strict=False):
        if size not in (1, want):
            constraint = Constraint(size, Relation.STRETCHES_TO, want, remedy=_BROADCAST_REMEDY)
            current_builder().require(constraint)


def broadcast_shapes(*shapes: Shape) -> Shape:
    result: Shape = ()
    for shape in shapes:
        if not result or not shape or shape == result:
            result = result or shape
        else:
            pairs = zip_longest(reversed(result), reversed(shape), fillvalue=1)
            result = tuple(_broadcast(a, b) for a, b in pairs)[::-1]
    return result


def _broadcast(a: Size, b: Size) -> Size:
    if a == 1:
        return b
    if b in (1, a):
        return a
    current_builder().require(Constraint(a, Relation.BROADCASTS, b, remedy=_BROADCAST_REMEDY))
    return broadcast_size(a, b)


def normalize_axis(axis: Any, rank: int) -> int:
    if not isinstance(axis, Integral) or isinstance(axis, bool):
        raise ShapeError(f"an axis must be an int, not {axis!r}")
    if not -rank <= int(axis) < rank:
        remedy = f"Use an axis from {-rank} to {rank - 1}." if rank else "Leave the axis out."
        raise ShapeError(f"axis {axis} is out of range for {rank} axes", remedy)
    return int(axis) % rank


def normalize_axes(axis: Any, rank: int) -> tuple[int, ...]:
    """One axis, several, or `None` for all, as non-negative axes in the given order."""
    if axis is None:
        return tuple(range(rank))
    axes = tuple(normalize_axis(one, rank) for one in as_tuple(axis))
    if len(set(axes)) < len(axes):
        raise ShapeError(f"axis={axis} names an axis twice", "List each axis once.")
    return axes


def as_tuple(thing: Any) -> tuple[Any, ...]:
    if isinstance(thing, np.ndarray):
        thing = thing.tolist()
    return tuple(thing) if isinstance(thing, tuple | list | range) else (thing,)


def as_size(size: Any) -> Size:
    if isinstance(size, Polynomial):
        return size
    try:
        return operator.index(size)  # of a traced int, this makes a guard
    except (TypeError, TraceError):
        raise ShapeError(
            f"a size must be an int or come from .shape, not {size!r}",
            "Divide sizes with //. A traced int can be a size only if the trace has arrays; "
            "for a window at a traced position, write x[i + np.arange(2)].",
        ) from None


def as_shape(shape: Any) -> Shape:
    """One size or several as a shape, none of them negative."""
    sizes = tuple(map(as_size, as_tuple(shape)))
    for size in sizes:
        require_at_most(0, size, "a size may not be negative")
    return sizes


def replaced(shape: Shape, axis: int, sizes: Iterable[Size]) -> Shape:
    """`shape` with any number of sizes in place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def shape_text(shape: Shape) -> str:
    return f"[{', '.join(map(str, shape))}]"
