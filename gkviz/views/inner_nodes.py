"""Finding the guards and the foreign calls that a box stands for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from gkviz.ir.foreign import ForeignCall
from gkviz.ir.guards import is_guard
from gkviz.ir.records import Node


def guards_in(nodes: Iterable[Node]) -> list[tuple[Node, Node]]:
    """Each guard after the node that is drawn for it: itself, or the composite that holds it."""
    return [(node, inner) for node in nodes for inner in _with_body(node) if is_guard(inner)]


def foreign_calls_in(nodes: Iterable[Node]) -> list[tuple[Node, ForeignCall]]:
    calls = ((node, inner.definition.foreign) for node in nodes for inner in _with_body(node))
    return [(node, call) for node, call in calls if call]


def _with_body(node: Node) -> Iterator[Node]:
    """The composites of gkviz hold neither, but an imported one, as a custom Function is, may."""
    pending = [node]
    for each in pending:
        yield each
        if each is not node or (node.body and not node.definition.builtin):
            pending += (inner for graph in each.subgraphs for inner in graph.nodes)
