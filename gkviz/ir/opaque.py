"""Recognising opaque nodes, which have types and no meaning, and refusing to compute with them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from gkviz.errors import ModelError, listing
from gkviz.ir.op import Kind
from gkviz.ir.records import Node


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
