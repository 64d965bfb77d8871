"""What a branch and a loop do with their regions, whoever runs those and on whichever back end."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any

from gkviz.arrays.index_flag import stop_if_flagged
from gkviz.base.progress import still_working
from gkviz.errors import ShapeError
from gkviz.ir.control import Visit, carry_count, changing_count
from gkviz.ir.records import Node, Value
from gkviz.ir.sizes import Size
from gkviz.ir.types import substitute

# Runs a region on these arrays. What it returns may be overwritten by its next call.
Call = Callable[[Visit, list[Any]], list[Any]]

_REPORT_EVERY = 256  # iterations


def run_control(
    node: Node,
    operands: list[Any],
    call: Call,
    xp: Any,
    sizes: Mapping[str, Size],
    room: Mapping[Value, Any],
) -> list[Any]:
    """The results of a branch or a loop. `room` may have the arrays to stack results in."""
    if node.op == "cond":
        return call(Visit(node, 0 if operands[0] else 1), operands[1:])
    count, changing = carry_count(node), changing_count(node)
    carries, xs, captured = operands[:count], operands[count:changing], operands[changing:]
    length = substitute(node.attrs.get("length", 0), sizes)
    stacks = [_Stack(xp, value, length, room.get(value)) for value in node.outputs[count:]]
    if any(x.shape[:1] != (length,) for x in xs):  # at unknown rank, nothing has checked this yet
        raise ShapeError(f"every operand that it slices must have the length {length}")
    order = range(length)[::-1] if node.attrs.get("reverse") else range(length)
    for i in order if node.op == "scan" else itertools.count():
        if node.op == "while_loop":
            if not call(Visit(node, 0, i), carries + captured)[0]:
                length = i
                break
            stop_if_flagged()
        given = [*carries, *[x[i, ...] for x in xs], *captured]
        results = call(Visit(node, len(node.regions) - 1, i), given)
        carries = results[:count]
        for stack, y in zip(stacks, results[count:], strict=True):
            stack.put(i, y)
        if i % _REPORT_EVERY == _REPORT_EVERY - 1:
            still_working(f"Looping in {node.name}")
    return [*carries, *(stack.result(length, sizes) for stack in stacks)]


class _Stack:
    """One result of every iteration. It grows if their number was not known."""

    def __init__(self, xp: Any, value: Value, length: int, array: Any) -> None:
        self._xp, self._value, self._length, self._array = xp, value, length, array

    def put(self, position: int, item: Any) -> None:
        array = self._array
        if array is None:
            array = self._array = self._xp.empty((self._length, *item.shape), item.dtype)
        if item.shape != array.shape[1:]:
            shapes = f"{list(array.shape[1:])} in one iteration and {list(item.shape)} in another"
            raise ShapeError(f"{self._value.name} cannot be stacked, as it is {shapes}")
        if position == len(array):
            self._array = self._xp.empty((2 * position + 1, *item.shape), item.dtype)
            self._array[:position] = array
        self._array[position] = item

    def result(self, length: int, sizes: Mapping[str, Size]) -> Any:
        if self._array is not None:
            return self._array if length == len(self._array) else self._array[:length]
        # With no iteration, a size that only an iteration could tell is 0.
        rest = (substitute(self._value.type.sizes, sizes) or ())[1:]
        shape = [max(size, 0) if isinstance(size, int) else 0 for size in rest]
        return self._xp.empty((0, *shape), self._value.dtype)
