"""Checking that a graph is well formed. The tests run this on the result of every pass."""

from __future__ import annotations

from collections import Counter

from gkviz.errors import GkvizError
from gkviz.ir.builder import Builder
from gkviz.ir.emit import emit
from gkviz.ir.graph import Graph
from gkviz.ir.records import BACKWARD, FORWARD, Node, Value
from gkviz.ir.types import fits


class InvalidGraphError(GkvizError):
    """A graph breaks a rule of the IR."""


def verify(graph: Graph) -> Graph:
    """Raise if the graph's order, names or types are wrong; else return it."""
    for node in verify_order_and_names(graph).nodes:
        for region in node.regions:
            verify(region)
        _verify_types(node)
    return graph


def verify_order_and_names(graph: Graph) -> Graph:
    defined: set[Value] = {*graph.inputs, *graph.weights}

    def require_defined(value: Value, reader: str) -> None:
        if value not in defined and not value.is_constant:
            raise InvalidGraphError(f"{reader} reads {value.name} before it is defined")

    for node in graph.nodes:
        for value in graph.dependence.of_node(node):
            require_defined(value, node.name)
        if not defined.isdisjoint(node.outputs):
            raise InvalidGraphError(f"a result of {node.name} is defined twice")
        if node.stage not in (FORWARD, BACKWARD):
            raise InvalidGraphError(f"{node.name} has the stage {node.stage!r}")
        defined.update(node.outputs)
    for value in graph.outputs:
        require_defined(value, "the result")
    constants = {v for node in graph.nodes for v in node.inputs if v.is_constant}
    values = [value.name for value in defined | constants if not value.is_literal]
    for names in ([*values, *graph.aliases], [node.name for node in graph.nodes]):
        for name, count in Counter(names).items():
            if count > 1 or not name:
                raise InvalidGraphError(f"the name {name!r} is used {count} times")
    for alias, name in graph.aliases.items():
        if name not in graph.values:
            raise InvalidGraphError(f"{alias} stands for {name}, which is not in the graph")
    return graph


def verify_regions(node: Node) -> None:
    """No region has parameters, and a composite's own body takes the types of its operands."""
    if any(region.weights for region in node.regions):
        raise InvalidGraphError(f"a region of {node.name} has parameters")
    if node.regions and node.body:
        takes, given = ([v.type for v in values] for values in (node.body.inputs, node.passed))
        if len(takes) != len(given) or not all(map(fits, given, takes)):
            raise InvalidGraphError(f"the body of {node.name} takes {takes}, not {given}")


def _verify_types(node: Node) -> None:
    verify_regions(node)
    with Builder("verify") as scratch:
        scratch.device = node.outputs[0].device
        recorded = [value.type for value in node.outputs]
        op, regions = node.definition, node.regions
        again, _ = emit(scratch, op, node.operands, node.attrs, regions=regions, declared=recorded)
    inferred = [value.type for value in again.outputs]
    if recorded != inferred:
        raise InvalidGraphError(f"{node.name} is recorded as {recorded} but infers as {inferred}")
