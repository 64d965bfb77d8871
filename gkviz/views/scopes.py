"""The scopes of an unfolded graph, by the dotted names under which a user knows them."""

from __future__ import annotations

from typing import NamedTuple

from gkviz.ir.graph import Graph
from gkviz.ir.records import Node
from gkviz.ir.scopes import Scope, nested
from gkviz.views.unfolded import place_of


class Scoped(NamedTuple):
    path: Scope
    nodes: list[Node]

    @property
    def last(self) -> Node:
        """The op that stands for it in a view that cannot select a group."""
        return next(node for node in reversed(self.nodes) if node.stage == self.nodes[0].stage)


def scope_of(node: Node) -> Scope:
    """With that of the branches and loops around it."""
    owner = place_of(node).owner
    return nested(scope_of(owner), node.scope) if owner else node.scope


def scopes_in(graph: Graph) -> dict[str, Scoped]:
    """A scope whose name an op outside it has too is named with a final dot."""
    found: dict[Scope, list[Node]] = {}
    for node in graph.nodes:
        scope = scope_of(node)
        for depth in range(1, len(scope) + 1):
            found.setdefault(scope[:depth], []).append(node)
    scopes = {}
    for path, nodes in found.items():
        name = ".".join(path)
        is_taken = name in graph and graph.producers.get(graph[name]) not in nodes
        scopes[name + "." * is_taken] = Scoped(path, nodes)
    return scopes


def scope_label(scope: Scope) -> str:
    """The modules in a list are only numbered, so they borrow its name: `layers.0`."""
    return ".".join(scope[-2:]) if scope[-1].isdecimal() else scope[-1]
