"""The thing being explored, and each stage of its compilation, made when first needed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from gkviz.errors import GkvizError
from gkviz.expander.expand import expand
from gkviz.fusion.plan import Plan, fuse
from gkviz.gradient.joint import grad, vjp
from gkviz.ir import dtypes
from gkviz.ir.estimate import Estimate
from gkviz.ir.graph import Graph
from gkviz.ir.records import BACKWARD, Node, Value


class Subject:
    def __init__(self, thing: Graph | Plan, estimate: Estimate | None = None) -> None:
        self._plan = thing if isinstance(thing, Plan) else None
        self.graph = thing.original if isinstance(thing, Plan) else thing
        self.estimate = estimate or Estimate.of(thing.graph if isinstance(thing, Plan) else thing)

    @cached_property
    def has_backward(self) -> bool:
        return any(node.stage == BACKWARD for node in self.graph.nodes)

    @cached_property
    def joint(self) -> Graph:
        """The forward and backward passes together."""
        if self.has_backward:
            return self.graph
        first = self.graph.outputs[0]
        is_loss = first.type.sizes == () and dtypes.is_float(first.dtype)
        return grad(self.graph) if is_loss else vjp(self.graph)

    @cached_property
    def expanded(self) -> Graph:
        return self._plan.expanded if self._plan else expand(self.graph)

    @cached_property
    def plan(self) -> Plan:
        return self._plan or fuse(self.graph)

    def find(self, name: str) -> tuple[Graph, Node | Value]:
        """The node or input that a name from any stage stands for, and its graph."""
        graph = next((graph for graph in self._stages() if name in graph), self.graph)
        value = graph[name]
        return graph, graph.producers.get(value, value)

    def _stages(self) -> Iterator[Graph]:
        yield self.graph
        yield self.expanded
        with suppress(GkvizError):  # a graph with no gradient still has names
            yield self.joint
