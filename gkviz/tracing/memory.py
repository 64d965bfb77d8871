"""What NumPy would have allocated, and the windows onto it that arrays and their views are.

A graph's values never change. A write makes a new value for the whole memory, and each other
window takes its part of that value again when it is next read. After `row = a[0]; row += 1`:

    row = slice(a);  row_1 = row + 1;  a_1 = set_slice(a, row_1)
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gkviz.errors import TraceError
from gkviz.ir.builder import Builder
from gkviz.ir.dependence import live_nodes
from gkviz.ir.emit import emit
from gkviz.ir.records import Node, Value
from gkviz.ir.registry import OPS
from gkviz.tracing.layouts import Layout

# The primitives that take elements of their first operand, and can put others back.
STEPS = ("slice", "reshape", "transpose", "gather", "real", "imag")


@dataclass(eq=False)
class Memory:
    value: Value
    builder: Builder  # of the value
    # The only one that may write: a loop cannot change what is outside it. None for a global's.
    owner: Builder | None
    # Those that NumPy may or may not have made views of one another, this one included.
    maybe_shared: list[Memory] = field(default_factory=list)
    doubt: str = ""  # the line that has written to one of the others

    def may_share_with(self, other: Memory) -> None:
        self.maybe_shared = other.maybe_shared = other.maybe_shared or [other]
        self.maybe_shared.append(self)


@dataclass(eq=False)
class Window:
    memory: Memory
    value: Value
    builder: Builder  # of the value
    layout: Layout
    steps: tuple[Node, ...] = ()  # they lead from the memory's value to this one
    is_writable: bool = True
    _seen: Value = field(init=False)  # the memory's value that `value` is a part of

    def __post_init__(self) -> None:
        self._seen = self.memory.value

    def refresh(self) -> None:
        """Bring `value` up to date with what has been written through other windows."""
        memory = self.memory
        if memory.doubt:
            raise TraceError(
                "whether NumPy has changed this array depends on its layout in memory: "
                f"one that may be a view of it was written in {memory.doubt}",
                "Put .copy() after the reshape, or assign to the array itself.",
            )
        if self._seen is not memory.value:
            self.steps = taken_again(memory.builder, self.steps, memory.value)
            self.value = self.steps[-1].outputs[0] if self.steps else memory.value
            self.builder, self._seen = memory.builder, memory.value

    def write(self, builder: Builder, new: Value) -> None:
        """Replace all that it shows."""
        memory = self.memory
        if not self.is_writable:
            raise TraceError("the array is read-only", "Write to a .copy() of it.")
        if memory.owner is None:
            raise outside_error()
        if builder is not memory.owner:
            raise TraceError(
                "a branch, a loop or an op cannot write to an array from outside it",
                "Pass the array as an operand or a carry and return it, or write to a .copy().",
            )
        whole = builder.reaching(memory.builder, memory.value)
        assert whole is not None
        count = len(builder.nodes)
        if self.steps and self.steps[0].inputs[0] is not whole:
            self.steps = taken_again(builder, self.steps, whole)
        memory.value = self._seen = put_back(builder, self.steps, new)
        builder.nodes[count:] = live_nodes(builder.nodes[count:], [memory.value])
        memory.builder = self.builder = builder
        self.value = new
        for other in memory.maybe_shared:
            if other is not memory:
                other.doubt = str(builder.source)


def outside_error() -> TraceError:
    return TraceError(
        "a trace cannot write into an array from outside the function, or from another library",
        "Pass the array as an argument, or write to np.array(it), which is a copy.",
    )


def steps_to(value: Value, made: Sequence[Node]) -> tuple[Node, ...]:
    """The chain of nodes among those `made` that leads to `value` through first operands."""
    steps = []
    for node in reversed(made):
        if value in node.outputs and node.inputs:
            steps.append(node)
            value = node.inputs[0]
    return tuple(reversed(steps))


def taken_again(builder: Builder, steps: Sequence[Node], value: Value) -> tuple[Node, ...]:
    again = []
    for step in steps:
        with builder.stamping(source=step.source):
            again.append(emit(builder, step.definition, [value, *step.inputs[1:]], step.attrs)[0])
        value = again[-1].outputs[0]
    return tuple(again)


def put_back(
    builder: Builder, steps: Sequence[Node], new: Value, combine: str = "set", unique: bool = False
) -> Value:
    """What the steps start from, with `new` in place of what they take. A 0-d one fills it."""

    def record(op: str, *operands: Value, **attrs: object) -> Value:
        return emit(builder, OPS[op], operands, attrs)[0].outputs[0]

    for step in reversed(steps):
        (old, *indices), attrs = step.inputs, step.attrs
        if step.op == "slice":
            new = record("set_slice", old, new, **attrs)
        elif step.op == "gather":
            options = {"combine": combine, "assume_unique": unique or _are_unique(builder, indices)}
            new = record("scatter", old, new, *indices, axis=attrs["axis"], **options)
        elif step.op == "real":
            new = record("complex", new, record("imag", old))
        elif step.op == "imag":
            new = record("complex", record("real", old), new)
        elif step.op == "reshape" and new.type.dims:
            new = record("reshape", new, shape=old.type.dims)
        elif step.op == "transpose" and new.type.dims:
            new = record("transpose", new, axes=tuple(np.argsort(attrs["axes"]).tolist()))
    if steps and new.type.sizes != (shape := steps[0].inputs[0].type.dims):
        new = record("broadcast_to", new, shape=shape)
    return new


def _are_unique(builder: Builder, indices: Sequence[Value]) -> bool:
    """Whether they are sure to name no place twice, as those of `x[range(n), y]` and a mask are."""
    shapes = {index.type.sizes for index in indices} - {()}
    if len(shapes) != 1:
        return not shapes
    if any(node.outputs == tuple(indices) for _, node in builder.selections.values()):
        return True
    constants = (index.data for index in indices if index.is_constant and index.type.sizes)
    return any((data >= 0).all() and np.unique(data).size == data.size for data in constants)
