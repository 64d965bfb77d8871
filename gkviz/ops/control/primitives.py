"""The type rules of `cond`, `while_loop` and `scan`. `ir/control.py` shows what each one takes.

They allow more than traced code may do, because imported models do it: branches may differ in
shape, and a carry may grow. Such a size is one that the node defines.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence, Set
from typing import Any, NoReturn

from gkviz.arrays import dtypes
from gkviz.errors import DTypeError, GkvizError, ShapeError, counted
from gkviz.ir.control import LABELS, own_sizes, require_depth
from gkviz.ir.graph import Graph
from gkviz.ir.op import Kind, no_gradient
from gkviz.ir.records import Value
from gkviz.ir.registry import OPS
from gkviz.ir.shapes import require_at_most, require_equal
from gkviz.ir.sizes import Size, name_of_size, new_size
from gkviz.ir.types import TensorType, size_names
from gkviz.tracing.calls import new_op
from gkviz.tracing.define import control

Regions = Sequence[Graph]


@control
def cond(pred: TensorType, *captured: TensorType, regions: Regions) -> Any:
    """What the first of two regions gives if `pred` holds, and else what the second does."""
    _require_regions("cond", regions, captured)
    _require_truth(pred)
    first, second = regions
    if len(first.outputs) != len(second.outputs):
        raise GkvizError("its branches differ in their number of results")
    new = _NewSizes({*first.defined_sizes, *second.defined_sizes})
    return tuple(
        new.either(a.type, b.type) for a, b in zip(first.outputs, second.outputs, strict=True)
    )


@control
def while_loop(*operands: TensorType, carries: int, regions: Regions) -> Any:
    """Run a body on its own results for as long as a test holds."""
    _require_regions("while_loop", regions, operands, carries)
    test, body = regions
    if len(test.outputs) != 1:
        raise GkvizError(f"its test has {counted(len(test.outputs), 'result')}")
    _require_truth(test.outputs[0].type)
    if [value.type for value in test.inputs] != [value.type for value in body.inputs]:
        raise GkvizError("its test and its body take different types")
    return _loop_results(body, operands[:carries], new_size("trips"))


@control
def scan(
    *operands: TensorType,
    carries: int,
    sliced: int,
    length: Size,
    reverse: bool = False,
    regions: Regions,
) -> Any:
    """Run a body on its own results and on each slice of some operands, and stack what it gives."""
    require_at_most(0, length, "a scan's length may not be negative")
    given, end = list(operands), carries + sliced
    if not 0 <= carries <= end <= len(operands):
        raise GkvizError(f"it has {counted(len(operands), 'operand')}")
    for i in range(carries, end):
        if given[i].sizes == ():
            raise ShapeError(f"a {given[i]} has no axis to scan along")
        if sizes := given[i].sizes:
            require_equal(length, sizes[0], "the lengths to scan along", "Give xs one length.")
        given[i] = slice_type(given[i])
    _require_regions("scan", regions, given, carries)
    return _loop_results(regions[0], operands[:carries], length)


def slice_type(stack: TensorType) -> TensorType:
    return stack.with_shape(stack.sizes and stack.sizes[1:])


def _raise(xp: Any, *, problem: str) -> NoReturn:
    raise ShapeError(f"what it came to run does not fit these sizes: {problem}")


OPS["fail"] = new_op(
    "fail",
    Kind.LIBRARY,
    "Stands for a region that does not fit the sizes at hand. It is an error only if it runs.",
    array=_raise,
    rule=no_gradient,
)


class _NewSizes:
    """A new size for each that a region cannot tell the graph around it, as it is `local`."""

    def __init__(self, local: Set[str]) -> None:
        self._local = local
        self._new: dict[Hashable, Size] = {}

    def either(self, a: TensorType, b: TensorType) -> TensorType:
        """The type of a value that has one of these two."""
        if a.dtype != b.dtype:
            raise DTypeError(f"one branch gives {a} where the other gives {b}")
        if a.sizes is None or b.sizes is None or len(a.sizes) != len(b.sizes):
            return a.with_shape(None)
        return a.with_shape(map(self._size, a.sizes, b.sizes))

    def _size(self, a: Size, b: Size) -> Size:
        if a == b and self._local.isdisjoint(size_names(a)):
            return a
        return self._new.setdefault((a, b), new_size("n", len(self._new)))


def _loop_results(body: Graph, initial: Sequence[TensorType], trips: Size) -> Any:
    count, own = len(initial), _own(body, initial)
    if len(body.outputs) < max(count, 1):
        raise GkvizError(f"its body has {counted(len(body.outputs), 'result')}")
    for carry, result in zip(body.inputs[:count], body.outputs, strict=False):
        _require_fit(result.type, carry, own)
    new = _NewSizes(own.union(body.defined_sizes))
    types = [new.either(v.type, v.type) for v in (*body.inputs[:count], *body.outputs[count:])]
    stacks = (t if t.sizes is None else t.with_shape((trips, *t.sizes)) for t in types[count:])
    return *types[:count], *stacks


def _own(region: Graph, initial: Sequence[TensorType]) -> set[str]:
    pairs = zip(region.inputs, initial, strict=False)
    return {name for carry, given in pairs for name in own_sizes(carry.type, given)}


def _require_regions(
    op: str, regions: Regions, given: Sequence[TensorType], carries: int = 0
) -> None:
    if len(regions) != len(LABELS[op]) or not 0 <= carries <= len(given):
        raise GkvizError(f"it needs {counted(len(LABELS[op]), 'region')}", f"Call gk.{op}.")
    for region in regions:
        require_depth(region.depth + 1)
        if len(region.inputs) != len(given):
            raise GkvizError(f"a region takes {len(region.inputs)} operands, not {len(given)}")
        own = _own(region, given[:carries])
        for type, value in zip(given, region.inputs, strict=True):
            _require_fit(type, value, own)


def _require_fit(given: TensorType, value: Value, free: Set[str]) -> None:
    """Require that `given` can be a region's input `value`, whose `free` sizes may be any."""
    wanted, problem = value.type, f"{value!r} cannot be a {given}"
    if given.dtype != wanted.dtype:
        raise DTypeError(problem)
    if wanted.sizes is None:
        return
    if given.sizes is None or len(given.sizes) != len(wanted.sizes):
        raise ShapeError(problem)
    for size, want in zip(given.sizes, wanted.sizes, strict=True):
        if name_of_size(want) not in free:
            require_equal(size, want, problem)


def _require_truth(type: TensorType) -> None:
    if (type.sizes, type.dtype) != ((), dtypes.BOOL):
        raise DTypeError(f"a condition must be one bool, not a {type}")
