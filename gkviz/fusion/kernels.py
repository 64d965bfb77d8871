"""Kernels, and the memory traffic that they cause."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gkviz.fusion.placement import Placement
from gkviz.ir import hooks
from gkviz.ir.estimate import Estimate
from gkviz.ir.graph import Graph
from gkviz.ir.op import Kind
from gkviz.ir.public import public
from gkviz.ir.records import Node, Value
from gkviz.ir.sizes import Size


@dataclass(frozen=True)
class Domain:
    """The loops of a generated kernel, as legality found them."""

    loops: Mapping[int, Size]
    reduced: frozenset[int]
    roots: Mapping[Node, Placement]


@public("nodes kind source")
@dataclass(frozen=True, eq=False, repr=False)
class Kernel(hooks.Immutable):
    """Nodes that run as one: a generated loop nest, or one call into the array library."""

    index: int
    nodes: tuple[Node, ...]
    domain: Domain | None  # none for a library call
    graph: Graph

    @property
    def kind(self) -> str:
        return "generated" if self.domain else "library"

    @property
    def only_views(self) -> bool:
        """Whether it computes nothing, so that strides can stand in for it."""
        return is_only_views(self.nodes)

    @property
    def pattern(self) -> str:
        """How it loops, in a few words."""
        if self.domain is None or self.only_views:
            return "view" if self.only_views else "library call"
        domain = self.domain
        if not any(node.definition.kind is Kind.REDUCTION for node in self.nodes):
            return "elementwise"
        if not domain.reduced:
            return "reduction"
        if len(domain.reduced) == len(domain.loops):
            return "full reduction"
        return "row by row" if list(domain.loops)[-1] in domain.reduced else "column by column"

    def source(self, language: str = "c") -> str:
        """The kernel's code: a "c" listing to read, or the "llvm" IR or "cuda" C that runs."""
        return str(hooks.kernel_source(self, language))

    def __repr__(self) -> str:
        return f"<kernel {self.index}, {self.pattern}: {', '.join(n.name for n in self.nodes)}>"


def is_only_views(nodes: Sequence[Node]) -> bool:
    return all(node.definition.kind is Kind.VIEW for node in nodes)


def view_chain(graph: Graph, value: Value) -> list[Value]:
    """`value`, what it is a view of, and so on down to the value that holds the elements."""
    chain = [value]
    while (node := graph.producers.get(chain[-1])) and node.definition.kind is Kind.VIEW:
        chain.append(node.inputs[0])
    return chain


def read(nodes: Sequence[Node]) -> list[Value]:
    """What a kernel of these nodes takes from memory."""
    own = {value for node in nodes for value in node.outputs}
    operands = (value for node in nodes for value in node.inputs)
    return [value for value in dict.fromkeys(operands) if value not in own and not value.is_literal]


def written(graph: Graph, nodes: Sequence[Node]) -> list[Value]:
    """What a kernel of these nodes has to leave behind, because something else reads it."""
    members = set(nodes)
    return [
        value
        for node in nodes
        for value in node.outputs
        if value in graph.results or not members.issuperset(graph.readers.get(value, ()))
    ]


def traffic(graph: Graph, nodes: Sequence[Node], estimate: Estimate) -> int:
    """The bytes that a kernel of these nodes reads and writes. Views alone move nothing."""
    if is_only_views(nodes):
        return 0
    results = written(graph, nodes)
    # For each value in memory, the bytes that are read through each view of it.
    touched: dict[Value, dict[Value, int]] = {value: {} for value in read(nodes)}
    computing = (node for node in nodes if node.definition.kind is not Kind.VIEW)
    uses = [(value, node) for node in computing for value in node.inputs]
    for value, node in [*uses, *((value, None) for value in results)]:
        chain = view_chain(graph, value)
        size = min(map(estimate.bytes, chain))
        if node and node.definition.kind is Kind.GATHER and value is node.inputs[0]:
            size = min(size, estimate.bytes(node.outputs[0]))
        if (source := next((link for link in chain if link in touched), None)) is not None:
            touched[source][value] = size
    reads = sum(min(estimate.bytes(v), sum(parts.values())) for v, parts in touched.items())
    return reads + sum(map(estimate.bytes, results))
