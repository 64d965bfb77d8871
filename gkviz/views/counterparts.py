"""Which ops of one graph stand for an op of another, when two compilers have read one model."""

from __future__ import annotations

from collections.abc import Hashable

from gkviz.debug.wording import differentiated
from gkviz.ir.graph import Graph
from gkviz.ir.records import BACKWARD, Node

Index = dict[Hashable, list[Node]]


def _keys(node: Node) -> list[Hashable]:
    """What an op may share with its counterpart, the most telling first."""
    line = node.source and node.source.place
    return [("op", node.scope, node.op), ("line", node.scope, line), ("scope", node.scope)]


def _index(graph: Graph) -> Index:
    index: Index = {}
    for node in graph.nodes:
        forward = differentiated(node) if node.stage == BACKWARD else None
        keys = [("gradient", forward.name)] if forward else []
        for key in keys if node.stage == BACKWARD else _keys(node):
            index.setdefault(key, []).append(node)
    return index


class Counterparts:
    """Compilers cut a model into different ops, so these go by where the ops were written."""

    def __init__(self, own: Graph, other: Graph) -> None:
        self._other = other
        self._indexes = _index(own), _index(other)
        self._are_alike = [(n.name, n.op) for n in own.nodes] == [
            (n.name, n.op) for n in other.nodes
        ]

    def of(self, node: Node) -> list[Node]:
        if self._are_alike:
            return [self._other.nodes_by_name[node.name]]
        ours, theirs = self._indexes
        if node.stage == BACKWARD:
            forward = differentiated(node)
            matched = self.of(forward) if forward and forward.stage != BACKWARD else []
            return [n for each in matched for n in theirs.get(("gradient", each.name), [])]
        by_op, by_line, by_scope = _keys(node)
        names = [each.name for each in ours.get(by_op, [])]
        if node.name in names and len(names) == len(theirs.get(by_op, [])):
            return [theirs[by_op][names.index(node.name)]]
        if node.source and by_line in theirs:
            return theirs[by_line]
        return theirs.get(by_scope, []) if node.scope else []
