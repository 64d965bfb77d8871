"""Deciding, as NumPy would, whether what a call returns is a view of its operand or a new array."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from gkviz.base.trees import LEAF, flatten
from gkviz.ir.active import current_builder
from gkviz.ir.op import Kind
from gkviz.ir.records import Node
from gkviz.ir.symbolic import Symbolic
from gkviz.tracing import layouts
from gkviz.tracing.layouts import Layout, Order
from gkviz.tracing.memory import STEPS, Window, steps_to
from gkviz.tracing.tensor import (
    Tensor,
    is_scalar,
    layout_in_memory,
    separate,
    tensors_in,
    through,
    type_of,
    value_of,
    window_of,
)

# These give a view of each operand.
_OF_EACH = {"atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "ix_"}
_READ_ONLY = {"broadcast_to", "diagonal", "diag", "sliding_window_view"}
# These give their very operand if there is nothing to do, as in `np.diff(x, 0)`.
_IF_IDLE = {"diff", "matrix_power", "fftn", "ifftn"}
_VIEWS = {
    *(_OF_EACH | _READ_ONLY | _IF_IDLE),
    *("getitem", "reshape", "ravel", "expand_dims", "squeeze", "real", "imag"),
    *("transpose", "matrix_transpose", "swapaxes", "moveaxis", "rollaxis"),
    *("flip", "fliplr", "flipud", "rot90"),
    *("split", "array_split", "hsplit", "vsplit", "dsplit", "unstack", "einsum"),
}
# Where most functions give a scalar, these give a 0-d array, which `+=` writes to.
_NEVER_SCALAR = {
    *("array", "full", "zeros_like", "ones_like", "full_like", "broadcast_to", "broadcast_arrays"),
    *("where", "tensordot", "cov"),
}
# These may not be row-major though their operands are, as `np.transpose([a, b])` is not.
_OWN_LAYOUT = {
    *("argwhere", "delete", "unique", "quantile", "linspace", "logspace", "geomspace", "eig"),
    *("einsum", "transpose", "matrix_transpose", "swapaxes", "moveaxis", "rot90"),
    *("flip", "fliplr", "flipud", "apply_along_axis"),
}


@dataclass(frozen=True)
class UsersCall:
    """A call that has been traced."""

    name: str  # of NumPy's function. Empty for `gk.reshape` and the like, which give no views
    spelling: str
    args: Sequence[Any]
    kwargs: Mapping[str, Any]  # as the user wrote them, with `copy` and `order`
    made: Sequence[Node]

    @property
    def given(self) -> list[Any]:
        return [*self.args, *self.kwargs.values()]


def as_numpy_returns(call: UsersCall, result: Any) -> Any:
    """The `result` of a call, for its user.

    Inside gkviz a function may return its very operand, as `x.astype(x.dtype)` does. The user may
    write to a result, so each gets a tensor of its own.
    """
    results, structure = ([result], LEAF) if _is_tensor(result) else flatten(result, _is_tensor)
    handed = []
    for position, y in enumerate(results):
        base = _base(call, position)
        view = None if base is None else _view(call, y, base)
        handed.append(_new_array(call, y) if view is None else view)
    return structure.build(handed)


def _is_tensor(thing: Any) -> bool:
    return isinstance(thing, Tensor)


def _base(call: UsersCall, position: int) -> Tensor | None:
    """The argument that the result at this position may be a view of."""
    if call.name not in _VIEWS or call.kwargs.get("copy"):
        return None
    if call.name == "einsum":
        return _only_rearranged(call.args)
    given = call.args or [x for x in call.given if _is_tensor(x)] or [None]
    base = given[position if call.name in _OF_EACH else 0]
    return base if _is_tensor(base) and not is_scalar(base) else None


def _only_rearranged(args: Sequence[Any]) -> Tensor | None:
    """The operand of an einsum that multiplies nothing and sums nothing, such as "ii->i"."""
    if len(operands := tensors_in(args)) != 1 or type_of(x := operands[0]).sizes is None:
        return None
    model = np.zeros((1,) * x.ndim)
    result = np.einsum(*(model if given is x else given for given in args))
    return x if np.shares_memory(result, model) else None


def _view(call: UsersCall, y: Tensor, base: Tensor) -> Tensor | None:
    steps = steps_to(value_of(y), call.made)
    if (steps[0].inputs[0] if steps else value_of(y)) is not value_of(base):
        return None
    if _is_copy(call, y, base, steps):
        return None
    if any(step.has_unknown_rank for step in steps) or (call.name == "einsum" and steps):
        return _perhaps_a_view(y, base)
    window = window_of(base)
    layout, is_writable = window.layout, window.is_writable and call.name not in _READ_ONLY
    is_writable &= all(step.primitive in STEPS for step in steps)
    has_copied = False
    for step in steps:
        if step.primitive not in (*STEPS, "broadcast_to"):
            layout = Order.UNKNOWN
        elif (following := layouts.after(step, layout)) is not None:
            layout = following
        elif layout is Order.UNKNOWN:
            return _perhaps_a_view(y, base)
        else:  # after a reshape with order="F", a transpose is still to come
            layout, has_copied = Order.C, True
    if has_copied:
        return separate(y, layout)
    if call.name == "ravel" and layout is not Order.C:  # unlike a reshape, it leaves no gaps
        return _perhaps_a_view(y, base) if layout is Order.UNKNOWN else separate(y)
    return through(viewing(window, y, steps, layout, is_writable))


def viewing(
    window: Window, y: Tensor, steps: Sequence[Node], layout: Layout, is_writable: bool = True
) -> Window:
    """A window that shows `y`, which the `steps` take from what another one shows."""
    steps = (*window.steps, *steps)
    return Window(window.memory, value_of(y), current_builder(), layout, steps, is_writable)


def _is_copy(call: UsersCall, y: Tensor, base: Tensor, steps: Sequence[Node]) -> bool:
    if call.name in _IF_IDLE:
        return bool(steps)
    if call.name == "diag":
        return len(type_of(base).sizes or ()) == 1
    if call.name == "getitem" and picks_by_array(call.args[1]):
        return True
    if call.name in ("getitem", "unstack") and type_of(y).sizes == ():
        return not flatten(call.args, lambda part: part is Ellipsis)[0]
    return False


def picks_by_array(index: Any) -> bool:
    """Whether `x[index]` is advanced indexing, which copies. A 0-d array or a bool makes it so."""

    def is_basic(part: Any) -> bool:
        if _is_tensor(part):
            return is_scalar(part) and part.dtype != bool
        kinds = (int, np.integer, Symbolic, slice, EllipsisType, NoneType)
        return isinstance(part, kinds) and not isinstance(part, bool)

    return not all(map(is_basic, index if isinstance(index, tuple) else (index,)))


def _perhaps_a_view(y: Tensor, base: Tensor) -> Tensor:
    """A new array, until one of the two is written. The other can then no longer be read."""
    result = separate(y, Order.UNKNOWN)
    window_of(result).memory.may_share_with(window_of(base).memory)
    return result


def _new_array(call: UsersCall, y: Tensor) -> Tensor:
    is_array = call.name in _NEVER_SCALAR
    if call.name in ("copy", "astype"):
        is_array = not any(map(is_scalar, tensors_in(call.given)))
    return separate(y, _layout(call, y), is_array=is_array)


def _layout_of(x: Any) -> Layout:
    return layout_in_memory(x) if _is_tensor(x) else layouts.layout_of(np.asarray(x))


def _layout(call: UsersCall, y: Tensor) -> Layout:
    name, made, shape = call.name, call.made, type_of(y).sizes
    if shape is None or len(shape) - shape.count(1) < 2 or call.kwargs.get("order") == "C":
        return Order.C
    if name in _OWN_LAYOUT or call.spelling.startswith("scipy.linalg."):  # LAPACK is column-major
        return Order.UNKNOWN
    operands = tensors_in(call.given, (Tensor, np.ndarray))
    if name != "getitem" and all(_layout_of(x) is Order.C for x in operands):
        return Order.C
    shapes = ((type_of(x).sizes or ()) if _is_tensor(x) else x.shape for x in operands)
    given = tuple(zip(shapes, map(_layout_of, operands), strict=True))
    is_usual = [layouts.is_row_major(*pair) for pair in given]
    if name == "getitem" and made and made[-1].primitive == "gather" and all(is_usual[1:]):
        return layouts.gathered(steps_to(value_of(y), made), _layout_of(call.args[0]))
    if all(is_usual):
        return Order.C
    if (name in ("array", "astype", "copy") or name.endswith("_like")) and given[0][0] == shape:
        return layouts.copied(shape, given[0][1])
    if all(node.definition.kind is Kind.POINTWISE for node in made):
        return layouts.like(shape, given)
    return Order.C if name in ("matmul", "dot") and len(shape) == 2 else Order.UNKNOWN
