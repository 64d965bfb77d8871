"""How users spell a scope."""

from __future__ import annotations

from collections.abc import Iterable

from gkviz.ir.records import Node

Scope = tuple[str, ...]


def nodes_by_scope(nodes: Iterable[Node]) -> dict[Scope, list[Node]]:
    """The nodes in each scope, with those of its inner scopes."""
    inside: dict[Scope, list[Node]] = {}
    for node in nodes:
        for end in range(len(node.scope)):
            inside.setdefault(node.scope[: end + 1], []).append(node)
    return inside


def scopes_by_name(scopes: Iterable[Scope]) -> dict[str, list[Scope]]:
    """A scope answers to its own name, and to a path that ends in it: `block/mlp`, `block.mlp`."""
    named: dict[str, list[Scope]] = {}
    for scope in scopes:
        ends = (scope[start:] for start in range(len(scope)))
        for name in dict.fromkeys(mark.join(end) for end in ends for mark in "/."):
            named.setdefault(name, []).append(scope)
    return named
