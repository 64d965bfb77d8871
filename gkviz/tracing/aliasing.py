"""Deciding, as NumPy would, whether what a call returns is a view of its operand or a new array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gkviz.base.trees import LEAF, flatten
from gkviz.ir.active import current_builder
from gkviz.ir.op import Kind
from gkviz.ir.records import Node
from gkviz.tracing import layouts
from gkviz.tracing.layouts import Layout, Order
from gkviz.tracing.memory import STEPS, Window, steps_to
from gkviz.tracing.tensor import (
    Tensor,
    is_scalar,
    layout_in_memory,
    separate,
    through,
    type_of,
    value_of,
    window_of,
)

_NESTS = (list, tuple)
_HOLDERS = (Tensor, dict, *_NESTS)
# These give a view of each operand.
_OF_EACH = {"atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays"}
_VIEWS = _OF_EACH | {
    *("getitem", "reshape", "ravel", "expand_dims", "squeeze", "real", "imag"),
    *("transpose", "matrix_transpose", "swapaxes", "moveaxis", "rollaxis"),
    *("flip", "fliplr", "flipud", "rot90", "broadcast_to", "diagonal", "diag"),
    *("split", "array_split", "hsplit", "vsplit", "dsplit", "unstack", "einsum"),
}


def as_numpy_returns(
    name: str,
    result: Any,
    operands: Sequence[Tensor],
    arguments: Sequence[Any],
    made: Sequence[Node],
) -> Any:
    """The `result` of the built-in function `name`, which has `made` these nodes, for its user.

    Inside gkviz a function may return its very operand, as `x.astype(x.dtype)` does. The user may
    write to a result, so each gets a tensor of its own.
    """
    results, structure = ([result], LEAF) if _is_tensor(result) else flatten(result, _is_tensor)
    handed = []
    for position, y in enumerate(results):
        is_view = name in _VIEWS and operands and (name != "einsum" or len(operands) == 1)
        base = operands[position % len(operands) if name in _OF_EACH else 0] if is_view else None
        view = None if base is None else _view(name, y, base, made, arguments)
        handed.append(
            separate(y, _layout(name, y, operands, arguments, made)) if view is None else view
        )
    return structure.build(handed)


def tensors_in(thing: Any) -> list[Tensor]:
    if isinstance(thing, Tensor):
        return [thing]
    found: list[Tensor] = []
    for part in (
        thing.values() if type(thing) is dict else thing if isinstance(thing, _NESTS) else ()
    ):
        if isinstance(part, _HOLDERS):
            found += tensors_in(part)
    return found


def _is_tensor(thing: Any) -> bool:
    return isinstance(thing, Tensor)


def _view(
    name: str, y: Tensor, base: Tensor, made: Sequence[Node], arguments: Any
) -> Tensor | None:
    steps = steps_to(value_of(y), made)
    if (steps[0].inputs[0] if steps else value_of(y)) is not value_of(base) or is_scalar(base):
        return None
    if any(step.has_unknown_rank for step in steps) or (name == "einsum" and steps):
        return _perhaps_a_view(y, base)
    if _is_copy(name, y, base, steps, arguments):
        return None
    window = window_of(base)
    layout, is_writable = window.layout, window.is_writable and name != "broadcast_to"
    is_writable &= all(step.primitive in STEPS for step in steps)
    if name == "ravel" and layout is not Order.C:
        return _perhaps_a_view(y, base) if layout is Order.UNKNOWN else separate(y)
    for step in steps:
        if step.primitive not in (*STEPS, "broadcast_to"):
            layout = Order.UNKNOWN
        elif (following := layouts.after(step, layout)) is None:
            return _perhaps_a_view(y, base) if layout is Order.UNKNOWN else separate(y)
        else:
            layout = following
    return through(viewing(window, y, steps, layout, is_writable))


def viewing(
    window: Window, y: Tensor, steps: Sequence[Node], layout: Layout, is_writable: bool = True
) -> Window:
    """A window that shows `y`, which the `steps` take from what another one shows."""
    steps = (*window.steps, *steps)
    return Window(window.memory, value_of(y), current_builder(), layout, steps, is_writable)


def _is_copy(name: str, y: Tensor, base: Tensor, steps: Sequence[Node], arguments: Any) -> bool:
    if name == "diag":
        return base.ndim == 1
    if any(i.type.sizes or i.is_constant for s in steps if s.op == "gather" for i in s.inputs[1:]):
        return True  # an array is among the indices
    if name in ("getitem", "unstack") and type_of(y).sizes == ():
        return not flatten(arguments, lambda part: part is Ellipsis)[0]
    return False


def _perhaps_a_view(y: Tensor, base: Tensor) -> Tensor:
    """A new array, until one of the two is written. The other can then no longer be read."""
    result = separate(y, Order.UNKNOWN)
    window_of(result).memory.may_share_with(window_of(base).memory)
    return result


def _layout(
    name: str, y: Tensor, operands: Sequence[Tensor], arguments: Sequence[Any], made: Sequence[Node]
) -> Layout:
    shape = type_of(y).sizes
    if shape is None or len(shape) - shape.count(1) < 2:
        return Order.C
    if name not in ("getitem", "einsum") and all(layout_in_memory(x) is Order.C for x in operands):
        return Order.C
    given = tuple((type_of(x).sizes or (), layout_in_memory(x)) for x in operands)
    is_usual = [layouts.is_row_major(*pair) for pair in given]
    if name == "getitem" and made and made[-1].primitive == "gather" and all(is_usual[1:]):
        x = arguments[0]
        layout = layout_in_memory(x) if _is_tensor(x) else layouts.layout_of(np.asarray(x))
        return layouts.gathered(steps_to(value_of(y), made), layout)
    if all(is_usual) and name != "einsum":
        return Order.C
    if (name in ("array", "astype", "copy") or name.endswith("_like")) and given[0][0] == shape:
        return layouts.copied(shape, given[0][1])
    if all(node.definition.kind is Kind.POINTWISE for node in made):
        return layouts.like(shape, given)
    return Order.C if name in ("matmul", "dot") and len(shape) == 2 else Order.UNKNOWN
