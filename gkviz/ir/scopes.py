"""Scopes: the path of modules, or of `gk.scope` blocks, that a node was made in."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gkviz.ir.records import Node

Scope = tuple[str, ...]


class Module(str):
    """The name of a scope that is a module of a model. It knows that module's class, its `kind`.

    It is a string, so that every pass carries it along and compares it as a name.
    """

    __slots__ = ("kind",)
    kind: str


def with_kinds(scope: Sequence[str], kinds: Sequence[str]) -> Scope:
    """`scope` with a class for each name. One with none gets "", and a class loses its package."""
    if not any(kinds) or len(kinds) != len(scope):
        return tuple(scope)
    modules = tuple(map(Module, scope))
    for module, kind in zip(modules, kinds, strict=True):
        module.kind = kind.rpartition(".")[2]
    return modules


def kinds_in(scope: Scope) -> list[str]:
    return [name.kind if isinstance(name, Module) else "" for name in scope]


def kind_of(scope: Scope) -> str:
    """The class of the innermost module, or "" if that is not known."""
    return "".join(kinds_in(scope[-1:]))


def nested(outer: Scope, inner: Scope) -> Scope:
    """The whole scope of a node in a region. Only some importers repeat its owner's there."""
    return inner if inner[: len(outer)] == outer else (*outer, *inner)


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
