"""Scopes: the path of modules, or of `gk.scope` blocks, that a node was made in."""

from __future__ import annotations

from collections.abc import Sequence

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
