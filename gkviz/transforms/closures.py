"""Tracing a function in order to transform it, which may happen inside another trace."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from gkviz.arrays.backends import as_array
from gkviz.ir.active import active_builder
from gkviz.ir.builder import Builder
from gkviz.ir.graph import Graph
from gkviz.ir.records import Value
from gkviz.ir.types import TensorType
from gkviz.tracing.following import example_of
from gkviz.tracing.tensor import Tensor, builder_of, refreshed
from gkviz.tracing.trace import Tracer
from gkviz.transforms.examples import first_example


class Closure(Tracer):
    """A traced value that the function reads from the trace around it becomes one more input.

    To the transformation that input is a constant, even if the same value is also an argument.
    So in `grad(lambda x: x * grad(lambda y: x + y)(x)[1]["y"])` the two derivatives do not mix.
    """

    def __init__(self, fn: Callable[..., Any], axes: Mapping[str, int]) -> None:
        super().__init__(fn, {})
        self.around, self.axes = active_builder(), axes
        self.captures: dict[Value, Value] = {}  # the input for each value of the trace around
        self.shared_sizes = _sizes_of(self.around)  # once it is finished, those that it uses
        self.size_names.reserve(self.shared_sizes)
        self.has_batched_guards = False

    def take(self, path: str, example: Any) -> Tensor:
        """Of a batch, the function gets one example. Its `if`s go the way of the first."""
        axis = self.axes.get(path)
        tensor = super().take(path, first_example(example, axis))
        self.examples[self.inputs[-1].name] = partial(_data, example, axis)
        return tensor

    def reaching(self, owner: Builder, value: Value) -> Value | None:
        if owner is self:
            return value
        outside = self.around.reaching(owner, value) if self.around else None
        if outside is None or outside.is_literal:
            return outside
        if outside not in self.captures:
            captured = self.input(f"outer.{owner.names.label(value)}", outside.type)
            self.captures[outside] = captured
            self.examples[captured.name] = partial(example_of, owner, value)
        return self.captures[outside]

    def result(self, returned: Any) -> Any:
        """An int alone is a number to transform too, as in `x if x > 0 else 0`."""
        if type(returned) is not int:
            return returned
        return np.int64(returned) if self.axes else float(returned)

    def sharing_draws(self) -> str:
        """A function that draws is traced at each call, so calls do not share their numbers."""
        if self.axes:
            return "every example of the batch"
        if any(node.regions or not node.definition.builtin for node in self.nodes):
            return "every run of a loop's or an op's body"
        if isinstance(self.around, Tracer):
            return self.around.sharing_draws()
        return super().sharing_draws() if self.around else ""

    def finish(self, graph: Graph) -> None:
        """Note what the function has used and done, also for the trace around."""
        self.shared_sizes &= graph.all_sizes
        self.has_batched_guards |= bool(self.axes and graph.guards)
        if self.around:
            self.around.has_formatted |= self.has_formatted
        if isinstance(self.around, Closure):
            self.around.has_batched_guards |= self.has_batched_guards

    def captured_tensors(self) -> dict[str, Tensor]:
        """What to call the graph with, besides the function's own arguments."""
        return {own.name: Tensor(outside, self.around) for outside, own in self.captures.items()}


def _sizes_of(builder: Builder | None) -> set[str]:
    if builder is None:
        return set()
    around = builder.around if isinstance(builder, Closure) else builder.outer
    return _sizes_of(around) | builder.sizes_in_use() | builder.data_sizes


def _data(example: Any, axis: int | None) -> Any:
    """The array of an input, or a spec if it has none. Only an `if` or the like asks for it."""
    if isinstance(example, Tensor):
        example = example_of(builder_of(example), refreshed(example)._value)
    return first_example(example if isinstance(example, TensorType) else as_array(example), axis)
