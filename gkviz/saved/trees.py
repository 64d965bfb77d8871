"""How arguments and results nest, to JSON and back. Classes come back as plain stand-ins."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

from gkviz.base.trees import LEAF, Tree
from gkviz.saved.fields import Fields, Malformed
from gkviz.saved.plain import Table, check_depth, read_data


class _Output(dict[Any, Any]):
    """A mapping whose items are also attributes and have positions, as in Hugging Face's."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __missing__(self, key: Any) -> Any:
        if not isinstance(key, int) or not all(isinstance(name, str) for name in self):
            raise KeyError(key)
        return self.to_tuple()[key]

    def to_tuple(self) -> tuple[Any, ...]:
        return tuple(self.values())

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={item!r}" for name, item in {**self, **vars(self)}.items())
        return f"{type(self).__name__}({fields})"


def write_tree(table: Table, tree: Tree, *, describe: bool = True, depth: int = 0) -> Any:
    check_depth(depth)
    if tree.kind is None:
        return "leaf" if tree.is_leaf else {"fixed": table.data(tree.fixed, describe=describe)}
    items = [write_tree(table, part, describe=describe, depth=depth + 1) for part in tree.children]
    return {**_container(table, tree, describe), "items": items}


def _container(table: Table, tree: Tree, describe: bool) -> dict[str, Any]:
    assert tree.kind is not None
    # Only `rebuild` knows a foreign class, so it is asked for an example.
    example = tree.rebuild and tree.rebuild(dict.fromkeys(tree.keys, 0))
    kind = type(example) if tree.rebuild else tree.kind
    if tree.kind is not dict:
        fields = getattr(kind, "_fields", None) or getattr(kind, "__match_args__", ())
        if fields and len(fields) == len(tree.keys):
            return {"container": "namedtuple", "name": kind.__name__, "keys": fields}
        return {"container": "list" if issubclass(kind, list) else "tuple"}
    keys = table.data(tree.keys, describe=describe)
    if not tree.rebuild:
        return {"container": "dict", "keys": keys}
    declared = getattr(kind, "__dataclass_fields__", ())
    others = {
        name: table.data(getattr(example, name, None), describe=True)
        for name in (*declared, *getattr(example, "__dict__", ()))
        if name not in tree.keys and not name.startswith("_")
    }
    container = "mapping" if isinstance(example, Mapping) else "object"
    return {"container": container, "name": kind.__name__, "keys": keys, "others": others}


def read_tree(record: Fields, json: Any, depth: int = 0) -> Tree:
    check_depth(depth)
    if json == "leaf":
        return LEAF
    tree = record.inner(json)
    if "fixed" in tree:
        return Tree(fixed=read_data(record, tree["fixed"]))
    children = tuple(read_tree(record, item, depth + 1) for item in tree.get("items", list))
    container = tree.get("container", str)
    if container in ("tuple", "list"):
        return Tree(tuple if container == "tuple" else list, tuple(range(len(children))), children)
    keys = read_data(record, tree.get("keys", list))
    if len(keys) != len(children) or len(set(keys)) != len(keys):
        raise Malformed("a container's keys do not match its items")
    if container == "dict":
        return Tree(dict, keys, children)
    name = tree.get("name", str)
    if container == "namedtuple":
        kind = namedtuple("Tuple", tree.each("keys", str), rename=True)  # type: ignore[misc]
        kind.__name__ = kind.__qualname__ = name
        return Tree(kind, keys, children)
    if container not in ("mapping", "object"):
        raise Malformed(f"{container!r} is not a kind of container")
    if container == "object":
        keys = tree.each("keys", str)
    others = {key: read_data(record, item) for key, item in tree.optional("others", dict).items()}
    stand_in = type(name, (_Output if container == "mapping" else SimpleNamespace,), {})
    return Tree(dict, keys, children, rebuild=partial(_filled, stand_in, others))


def _filled(kind: type, others: Mapping[str, Any], items: dict[Any, Any]) -> Any:
    made = kind(items) if issubclass(kind, dict) else kind(**items)
    vars(made).update(others)
    return made
