"""Nodes that stand for what an importer cannot translate, so that the rest can still be drawn."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from gkviz.ir.active import current_builder
from gkviz.ir.emit import emit
from gkviz.ir.op import Kind, Op
from gkviz.ir.records import Node, Value
from gkviz.ir.types import TensorType
from gkviz.tracing.calls import new_op


@lru_cache(maxsize=1024)
def opaque_op(name: str) -> Op:
    doc = "gkviz cannot compute or differentiate this op. Its types are the model's own."
    # Not built in, so that no pass takes a foreign op called `reshape` for its own.
    return new_op(name, Kind.OPAQUE, doc, builtin=False)


def opaque(
    name: str,
    operands: Sequence[Value | None],
    results: Sequence[TensorType],
    why: str,
    attrs: Mapping[str, Any] | None = None,
    note: str = "The model declares it.",
) -> Node:
    """Record a node with the given result types. `attrs` are plain values, only to be shown."""
    every = {**(attrs or {}), "_why": why}
    return emit(current_builder(), opaque_op(name), operands, every, note, declared=results)[0]
