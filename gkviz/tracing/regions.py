"""Tracing the regions of a branch or a loop. What they read from around them becomes an operand."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gkviz.base.trees import flat_tuple
from gkviz.ir.active import current_builder
from gkviz.ir.builder import Builder
from gkviz.ir.control import require_depth
from gkviz.ir.emit import emit
from gkviz.ir.graph import Graph, finish
from gkviz.ir.op import Op
from gkviz.ir.records import Value
from gkviz.ir.types import TensorType
from gkviz.tracing.tensor import Tensor, value_of


class Region(Builder):
    """Inside `with region:`, ops record themselves here, and may read the tensors around it.

    Declare its own inputs with `take`, and set `results`.
    """

    outer: Builder

    def __init__(self, label: str) -> None:
        outer = current_builder()
        super().__init__(label, outer=outer)
        self.depth: int = outer.depth + 1 if isinstance(outer, Region) else 1
        require_depth(self.depth)
        self.source, self.stage, self.origin = outer.source, outer.stage, outer.origin
        self.device = outer.device
        self.own: list[Value] = []
        self.captures: dict[Value, Value] = {}  # the input for each value of the outer graph
        self.results: list[Value] = []

    def take(self, name: str, type: TensorType) -> Tensor:
        """The next carry or slice."""
        self.own.append(self._input(name, type, "Given anew in each iteration."))
        return Tensor(self.own[-1], self)

    @property
    def host(self) -> Builder:
        return self.outer.host

    def reaching(self, owner: Builder, value: Value) -> Value | None:
        if owner is self:
            return value
        outside = self.outer.reaching(owner, value)
        return outside if outside is None or outside.is_literal else self._capture(outside)

    def _capture(self, outside: Value) -> Value:
        if outside not in self.captures:
            name = self.outer.names.label(outside)
            self.captures[outside] = self._input(name, outside.type, "Read from the graph around.")
        return self.captures[outside]

    def _input(self, name: str, type: TensorType, note: str) -> Value:
        self.inputs.append(Value(type, self.names.claim(name), note, named=True))
        return self.inputs[-1]

    def closed(self, captured: Sequence[Value]) -> Graph:
        """The graph, which takes its own inputs and then all of `captured`."""
        self.inputs = [*self.own, *map(self._capture, captured)]
        return finish(self, self.results, flat_tuple(len(self.results)))


def captured_by(regions: Sequence[Region]) -> list[Value]:
    return list(dict.fromkeys(value for region in regions for value in region.captures))


def record(
    op: Op, operands: Sequence[Tensor], regions: Sequence[Region], /, **attrs: Any
) -> list[Tensor]:
    """Record a branch or a loop. What its regions have captured follows the `operands`."""
    captured = captured_by(regions)
    graphs = [region.closed(captured) for region in regions]
    node, _ = emit(
        current_builder(), op, [*map(value_of, operands), *captured], attrs, regions=graphs
    )
    return list(map(Tensor, node.outputs))
