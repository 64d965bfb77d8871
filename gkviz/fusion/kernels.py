"""Kernels, and the memory traffic that they cause."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gkviz.ir.estimate import Estimate
from gkviz.ir.graph import Graph
from gkviz.ir.op import Kind
from gkviz.ir.records import Node, Value


@dataclass(frozen=True, eq=False, repr=False)
class Kernel:
    """Nodes that run as one: a generated loop nest, or one call into the array library."""

    index: int
    nodes: tuple[Node, ...]
    kind: str  # "generated" or "library"
    pattern: str  # how it loops, in a few words

    def __repr__(self) -> str:
        return f"<kernel {self.index}, {self.pattern}: {', '.join(n.name for n in self.nodes)}>"


def view_chain(graph: Graph, value: Value) -> list[Value]:
    """`value`, what it is a view of, and so on down to the value that holds the elements."""
    chain = [value]
    while (node := graph.producers.get(chain[-1])) and node.definition.kind is Kind.VIEW:
        chain.append(node.inputs[0])
    return chain


def written(graph: Graph, nodes: Sequence[Node]) -> list[Value]:
    """What a kernel of these nodes has to store, because something else reads it."""
    members = set(nodes)
    stored: dict[Value, None] = {}
    for value in (value for node in nodes for value in node.outputs):
        if value in graph.results or not members.issuperset(graph.readers.get(value, ())):
            base = view_chain(graph, value)[-1]
            if graph.producers.get(base) in members:
                stored[base] = None
    return list(stored)


def traffic(graph: Graph, nodes: Sequence[Node], estimate: Estimate) -> int:
    """The bytes that a kernel of these nodes reads and writes. A view moves nothing."""
    members = set(nodes)
    reads: dict[Value, dict[Value, int]] = {}
    for node in nodes:
        for value in node.inputs if node.definition.kind is not Kind.VIEW else ():
            chain = view_chain(graph, value)
            if graph.producers.get(chain[-1]) not in members:
                size = min(map(estimate.bytes, chain))
                if node.definition.kind is Kind.GATHER and value is node.inputs[0]:
                    size = min(size, estimate.bytes(node.outputs[0]))
                reads.setdefault(chain[-1], {})[value] = size
    read = sum(min(estimate.bytes(base), sum(views.values())) for base, views in reads.items())
    return read + sum(map(estimate.bytes, written(graph, nodes)))
