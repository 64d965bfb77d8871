"""Taking arguments and results apart, whatever classes are registered with JAX as pytrees."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import jax

from gkviz.base.trees import LEAF, Tree, entries
from gkviz.errors import GkvizError


def take_apart(thing: Any, is_leaf: Callable[[Any], bool]) -> tuple[list[Any], Tree]:
    """As `flatten`, but it also opens registered classes, and can make them again."""
    leaves: list[Any] = []

    def visit(part: Any) -> Tree:
        held, definition = _one_level(part)
        if definition is None and is_leaf(part):
            leaves.append(part)
            return LEAF
        if held is None:
            return Tree(fixed=part)
        keys, children = tuple(held), tuple(map(visit, held.values()))
        if definition is None:
            return Tree(dict if isinstance(part, Mapping) else type(part), keys, children)
        has_names = isinstance(part, Mapping) or all(isinstance(key, str) for key in keys)
        kind = dict if has_names else tuple
        rebuild, unpack = partial(_rebuilt, definition), partial(_unpacked, type(part), definition)
        return Tree(kind, keys, children, rebuild=rebuild, unpack=unpack)

    return leaves, visit(thing)


def _one_level(thing: Any) -> tuple[dict[Any, Any] | None, Any]:
    """What a container holds, by key; and JAX's definition of it, unless it is a plain one."""
    is_plain = (
        thing is None or type(thing) in (dict, list, tuple) or hasattr(type(thing), "_fields")
    )
    if is_plain or jax.tree_util.all_leaves([thing]):
        return entries(thing), None
    pairs, definition = jax.tree.flatten_with_path(thing, is_leaf=lambda part: part is not thing)
    return {_key(entry): child for (entry,), child in pairs}, definition


def _key(entry: Any) -> Any:
    fields = (getattr(entry, name) for name in ("key", "name", "idx") if hasattr(entry, name))
    return next(fields, str(entry))


def _rebuilt(definition: Any, items: dict[Any, Any]) -> Any:
    return definition.unflatten(items.values())


def _unpacked(kind: type, definition: Any, thing: Any, path: str) -> dict[Any, Any] | None:
    held, found = _one_level(thing)
    if type(thing) is kind and found != definition:
        raise GkvizError(
            f"{path} is a {kind.__name__} with other static fields than the one that was traced",
            "What is not an array is fixed into the graph: import the function again.",
        )
    return held


def leaves_by_path(tree: Tree, thing: Any, root: str) -> Iterator[tuple[str, Any]]:
    """The name of each leaf, as `Tree.paths` has it, with Flax's box around it if there is one.

    A box, such as `nnx.Param`, adds nothing to the name: `kernel`, not `kernel.value`.
    """
    is_box = tree.keys == ("value",) and any(
        kind.__module__.startswith("flax.") and kind.__name__ in ("Variable", "AxisMetadata")
        for kind in type(thing).__mro__
    )
    if tree.is_leaf or (is_box and tree.children == (LEAF,)):
        yield root, thing
    elif tree.kind:
        held = _one_level(thing)[0] or {}
        for key, child in zip(tree.keys, tree.children, strict=True):
            yield from leaves_by_path(child, held[key], f"{root}.{key}" if root else str(key))
