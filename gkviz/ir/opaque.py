"""Nodes that stand for what an importer cannot translate, so that the rest can still be drawn."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from gkviz.errors import ModelError, listing
from gkviz.ir.apply import emit
from gkviz.ir.builder import current_builder
from gkviz.ir.op import Kind, Op
from gkviz.ir.records import Node, Value
from gkviz.ir.types import TensorType


def _declared(*operands: Any, _results: tuple[TensorType, ...], **attrs: Any) -> Any:
    return _results


@lru_cache(maxsize=1024)
def opaque_op(name: str) -> Op:
    # Not built in, so that no pass takes a foreign op called `reshape` for its own.
    op = Op(name, Kind.OPAQUE, inspect.signature(_declared), infer=_declared, builtin=False)
    op.__doc__ = "gkviz cannot compute or differentiate this op. Its types are the model's own."
    return op


def opaque(
    name: str,
    operands: Sequence[Value | None],
    results: Sequence[TensorType],
    why: str,
    attrs: Mapping[str, Any] | None = None,
    note: str = "The model declares it.",
) -> Node:
    """Record a node with the given result types. `attrs` are plain values, only to be shown."""
    every = {**(attrs or {}), "_results": tuple(results), "_why": why}
    return emit(current_builder(), opaque_op(name), operands, every, note)[0]


def is_opaque(node: Node) -> bool:
    return node.definition.kind is Kind.OPAQUE


def why_opaque(node: Node) -> str:
    return str(node.attrs["_why"])


def refuse_opaque(nodes: Iterable[Node], action: str, remedy: str) -> None:
    """Raise one error that lists every opaque op among `nodes`, if there is one."""
    found = [node for node in nodes if is_opaque(node)]
    if not found:
        return
    counts = Counter(node.op for node in found)
    ops = (f"{op} ({count} nodes)" if count > 1 else op for op, count in counts.items())
    error = ModelError(f"cannot {action} the opaque ops {listing(ops, most=len(counts))}", remedy)
    for node in {node.op: node for node in reversed(found)}.values():
        error.blame(place=f"{node.name} ({node.op}): {why_opaque(node)}")
    raise error
