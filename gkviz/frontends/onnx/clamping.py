"""What an ONNX Slice takes from an axis whose size, or whose bounds, are symbolic.

ONNX clamps every bound, so `table[:T]` of 512 rows has `min(512, T)`. But a model that goes on to
add that to `T` rows has no use for the clamp, which would clutter every later shape and keep ops
from fusing. Such a model is imported again, with that slice's bounds required to be in range.
"""

from __future__ import annotations

from gkviz.errors import ShapeError
from gkviz.ir.active import current_builder
from gkviz.ir.builder import Builder
from gkviz.ir.constraints import Constraint, Relation
from gkviz.ir.sizes import Polynomial, Size, larger_size, never_negative, smaller_size
from gkviz.ops.slicing import Range, slice_range

_NO_END = 999_999_999  # exporters write this, or more, for "to the end"


class NeedlessClampError(Exception):
    """The model needs a slice to have the length that it has if nothing is clamped."""

    def __init__(self, slices: set[str]) -> None:
        self.slices = slices


class ClampingBuilder(Builder):
    """Watches what is required of the lengths of clamped slices."""

    def __init__(self, name: str, in_range: set[str]) -> None:
        super().__init__(name)
        self._copies = False  # nothing changes a model's arrays
        self.in_range = in_range  # slices, each by the name of its node's result and its axis
        self.result = ""  # of the node that is being imported
        self.clamped: dict[tuple[Size, Size], set[str]] = {}  # by length, clamped and whole

    def require(self, constraint: Constraint) -> None:
        for (length, whole), slices in self.clamped.items():
            if _needs_whole(constraint, length, whole):
                raise NeedlessClampError(slices)
        super().require(constraint)


def _needs_whole(constraint: Constraint, length: Size, whole: Size) -> bool:
    a, b, relation = constraint.left, constraint.right, constraint.relation
    if relation is Relation.EQUAL:  # a reshape compares products, such as B*length and B*whole
        return a != b and (a * whole == b * length or b * whole == a * length)
    if relation not in (Relation.BROADCASTS, Relation.STRETCHES_TO):
        return False
    if isinstance(whole, int):  # `x[:1]` is there to be stretched, and `x[:4]` of one row may be
        return whole == 1 and length in (a, b)
    return {a, b} == {length, whole}


def taken(start: Size, end: Size, step: int, size: Size, axis: int) -> Range:
    """The elements of a Slice along one axis."""
    if step == 0:
        raise ShapeError("a slice's step must not be 0")
    builder, clamped = current_builder(), _clamped(start, end, step, size)
    length = clamped[1]
    if (
        not isinstance(builder, ClampingBuilder)
        or isinstance(length, int)
        or step != 1
        or size == 1
    ):
        return clamped
    name = f"{builder.result}[{axis}]"
    bounds = slice(None if _is_far(-start) else start, None if _is_far(end) else end)
    if name in builder.in_range:
        return slice_range(bounds, size)
    try:
        with Builder("in range"):  # takes the constraints, which are not wanted yet
            _, whole, _ = slice_range(bounds, size)
    except ShapeError:  # it never is in range
        return clamped
    if whole not in (0, length):
        builder.clamped.setdefault((length, whole), set()).add(name)
    return clamped


def _clamped(start: Size, end: Size, step: int, size: Size) -> Range:
    if step > 0:
        low, high = _position(start, size), _position(end, size)
    else:  # the same, from one further on. Going backward too, ONNX starts at an element
        low, high = _position(end, size, 1), larger_size(_position(start, size, 1), 1)
    low, high = size - smaller_size(size - low, size), smaller_size(high, size)
    count = larger_size((high - low + abs(step) - 1) // abs(step), 0)
    if count == 0:
        return 0, 0, 1
    return smaller_size(low, size) if step > 0 else high - 1, count, step


def _position(bound: Size, size: Size, shift: int = 0) -> Size:
    """`bound + shift`, counted from the front. It may lie outside the axis."""
    if isinstance(size, Polynomial) and (_is_far(bound) or _is_far(-bound)):
        return size if _is_far(bound) else 0
    # `size - 1` is negative only on an empty axis, where counting from the back adds nothing.
    if never_negative(bound) or never_negative(bound + 1 - size):
        return bound + shift
    is_negative = smaller_size(larger_size(-bound, 0), 1)
    return bound + shift + size * is_negative


def _is_far(bound: Size) -> bool:
    return never_negative(bound - _NO_END)
