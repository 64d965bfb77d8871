"""Saying how two nodes that were matched with each other differ."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gkviz.debug.matching.pairing import Pairing, shown_attrs
from gkviz.ir.graph import Graph
from gkviz.ir.op import cache_key
from gkviz.ir.records import Node, Value


def changes(old: Node, new: Node, pairing: Pairing) -> Iterator[str]:
    if old.op != new.op:
        yield f"{old.op} -> {new.op}"
    else:
        attrs = shown_attrs(old), shown_attrs(new)
        for name in {**attrs[0], **attrs[1]}:
            was, now = (str(each.get(name, "absent")) for each in attrs)
            if was != now:
                yield f"{name}: {was} -> {now}"
        yield from _operand_changes(old, new, pairing)
        if old.definition is not new.definition and _steps(old) != _steps(new):
            yield "its body differs"
    for a, b in zip(old.outputs, new.outputs, strict=False):
        if (a.dtype, str(a.shape), a.device) != (b.dtype, str(b.shape), b.device):
            yield f"{a.type} -> {b.type}"


def _steps(node: Node) -> list[Any]:
    """What a user's composite does, without the names and types that would make two look apart."""
    if node.definition.builtin or node.body is None:
        return []
    made = (value for inner in node.body.nodes for value in inner.outputs)
    numbers = {value: i for i, value in enumerate((*node.body.inputs, *made))}

    def spelt(values: Sequence[Value]) -> list[Any]:
        return [numbers[v] if v in numbers else _constant(v.data) for v in values]

    steps = [(n.op, spelt(n.inputs), _settings(n), _steps(n)) for n in node.body.nodes]
    return [*steps, spelt(node.body.outputs)]


def _constant(data: Any) -> Any:
    return cache_key(data) if isinstance(data, np.ndarray) else str(data)


def _settings(node: Node) -> str:
    """Its attributes, but those that only repeat its result's type."""
    return repr({k: attr for k, attr in shown_attrs(node).items() if k not in ("shape", "dtype")})


def _operand_changes(old: Node, new: Node, pairing: Pairing) -> Iterator[str]:
    if len(old.inputs) != len(new.inputs):
        yield f"{len(old.inputs)} operands -> {len(new.inputs)}"
        return
    before, after = pairing.sides
    for a, b in zip(before.operands(old), after.operands(new), strict=True):
        if a is b:
            continue
        was, now = _contents(before.graph, a), _contents(after.graph, b)
        if was is not None and now is not None and (a.is_constant or b.is_constant):
            if not _are_equal(was, now, a):
                yield (
                    f"{was} -> {now}" if np.ndim(was) == np.ndim(now) == 0 else f"{b.name} differs"
                )
        elif _is_rewired(a, b, pairing):
            other = "another value called " * (a.name == b.name)
            yield f"reads {other}{b.name} in place of {a.name}"


def _is_rewired(a: Value, b: Value, pairing: Pairing) -> bool:
    """An operand with no partner was added or removed, and it is its own match that says so."""
    before, after = pairing.sides
    if before.links.get(a) is b or (a.name in after.graph and after.graph[a.name] is b):
        return False
    return (a in before.links or a.is_constant) and (b in after.links or b.is_constant)


def _contents(graph: Graph, value: Value) -> Any:
    """ONNX Runtime stores a model's constants as weights, so a lone number counts as either."""
    if value.is_constant:
        return value.data
    if value.name in graph.parameters and value.shape in ((), (1,)):
        held = graph.parameters[value.name]
        return held if isinstance(held, np.ndarray) else None
    return None


def _are_equal(was: Any, now: Any, value: Value) -> bool:
    if not any(isinstance(x, np.ndarray) for x in (was, now)):
        return str(was) == str(now) or was == now
    if not all(isinstance(x, np.ndarray | int | float | complex) for x in (was, now)):
        return False
    with np.errstate(all="ignore"):
        a, b = (np.asarray(x).astype(value.dtype) for x in (was, now))
    return a.size == b.size and a.tobytes() == b.tobytes()
