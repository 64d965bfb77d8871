"""Reading what users give to a branch or a loop, and what their functions return."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType
from gkviz.base.trees import Tree, flatten
from gkviz.errors import ShapeError, TraceError, listing
from gkviz.ir.printer import Verbatim
from gkviz.ir.shapes import as_size
from gkviz.ir.sizes import Size
from gkviz.ir.symbolic import Comparison
from gkviz.ir.types import TensorType
from gkviz.ops.creation import full
from gkviz.tracing.tensor import Tensor, is_example, is_number, number_dtype, type_of


class Nest(NamedTuple):
    """Tensors, arrays and numbers, and the tuples, lists and dicts that hold them."""

    leaves: list[Any]
    tree: Tree

    @staticmethod
    def of(thing: Any) -> Nest:
        return Nest(*flatten(thing, lambda part: is_number(part) or is_example(part)))

    @staticmethod
    def checked(thing: Any, role: str) -> Nest:
        """Any other object would be taken from one branch or iteration, and stand for all."""
        nest = Nest.of(thing)
        pending = [nest.tree]
        while pending:
            pending += (tree := pending.pop()).children
            if tree.fixed is not None:
                problem = f"{role} holds something of the type {type(tree.fixed).__name__}"
                raise TraceError(problem, "Use tensors and numbers, in tuples, lists and dicts.")
        return nest

    def in_order_of(self, other: Nest) -> list[Any] | None:
        """The leaves as `other` lists its own, or `None` if the two nest differently."""
        ours, theirs = self.tree.paths("_"), other.tree.paths("_")
        if sorted(ours) != sorted(theirs):
            return None
        by_path = dict(zip(ours, self.leaves, strict=True))
        return [by_path[path] for path in theirs]

    def __str__(self) -> str:
        return repr(self.tree.build(Verbatim(type_text(leaf)) for leaf in self.leaves))


def type_text(leaf: Any) -> str:
    if isinstance(leaf, Tensor):
        return str(type_of(leaf))
    return repr(leaf) if is_weak(leaf) else str(TensorType(tuple(leaf.shape), leaf.dtype))


def is_weak(leaf: Any) -> bool:
    """Whether it is a number with no dtype of its own."""
    return is_number(leaf) and not isinstance(leaf, np.generic)


def weak_dtype(number: Any, around: Iterable[DType]) -> DType:
    """A float takes the dtype of the first floats `around` it, as it would in arithmetic."""
    dtype = number_dtype(number)
    return next(filter(dtypes.is_float, around), dtype) if dtypes.is_float(dtype) else dtype


def require_functions(**functions: Callable[..., Any]) -> None:
    for name, function in functions.items():
        if not callable(function):
            remedy = "Pass the function itself, not its result: lambda x: x + 1."
            raise TraceError(f"{name} must be a function, not {function!r}", remedy)


def require_one_truth(shape: Sequence[Size], leaf: Any) -> None:
    if any(size != 1 for size in shape):
        raise ShapeError(
            f"a condition must be one value, not a {type_text(leaf)}",
            "Reduce it with .any() or .all(), or choose per element with gk.where.",
        )


def only_leaf(condition: Any) -> Any:
    if isinstance(condition, Comparison):
        return getattr(operator, condition.test)(full((), condition.margin), 0)
    nest = Nest.of(condition)
    if not nest.tree.is_leaf:
        raise TraceError(
            f"a condition must be one value, not {nest}", "Combine several with & or |."
        )
    return condition


def carry_and_result(returned: Any) -> tuple[Any, Any]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise TraceError(
            f"a scan's function must return a pair, not {Nest.of(returned)}",
            "Return (carry, y), or (carry, None) if there is nothing to stack.",
        )
    return returned[0], returned[1]


def lengths(xs: Nest, length: Any) -> list[Size]:
    """All that a scan was told of its length."""
    if isinstance(length, Tensor):
        remedy = "For a number of steps that the data decides, use gk.while_loop."
        raise TraceError("a scan's length must be an int or come from .shape", remedy)
    found = [] if length is None else [as_size(length)]
    for x in xs.leaves:
        if found and isinstance(x, Tensor) and type_of(x).sizes is None:
            continue
        if is_number(x) or not x.shape:
            remedy = "Give xs as arrays; a list or a tuple is a nest of them."
            raise ShapeError(f"{type_text(x)} has no axis to scan along", remedy)
        found.append(x.shape[0])
    if not found:
        raise ShapeError("a scan needs xs or a length", "With xs=None, pass length=.")
    known = sorted({size for size in found if isinstance(size, int)})
    if len(known) > 1 or (known and known[0] < 0):
        told = listing(map(str, known))
        raise ShapeError(f"a scan needs one length of 0 or more, not {told}", "Give xs one length.")
    return found
