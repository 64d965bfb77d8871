"""Finding where a dtype gets wider or parts from NumPy's, and what made it so."""

from __future__ import annotations

from gkviz.arrays import dtypes
from gkviz.ir.graph import Graph
from gkviz.ir.notes import in_numpy
from gkviz.ir.records import Node, Role, Value


def _is_promotion(node: Node | None) -> bool:
    return node is not None and node.origin is not None and node.origin.role is Role.PROMOTION


def written_operands(graph: Graph, node: Node) -> list[Value]:
    """A node's tensors as the user passed them, before promotion converted any."""
    makers = ((value, graph.producers.get(value)) for value in node.inputs if not value.is_literal)
    return [maker.inputs[0] if maker and _is_promotion(maker) else value for value, maker in makers]


def widening(graph: Graph, node: Node) -> str:
    """Such as `float32 → float64`, if a result is a wider float than an operand is."""
    return next(filter(None, (widening_to(graph, value) for value in node.outputs)), "")


def widening_to(graph: Graph, result: Value) -> str:
    node, dtype = graph.producers.get(result), result.dtype
    if node is None or _is_promotion(node) or not dtypes.is_inexact(dtype):
        return ""
    given = [v.dtype for v in written_operands(graph, node) if dtypes.is_inexact(v.dtype)]
    narrowest = min(given, key=lambda other: other.itemsize, default=dtype)
    return f"{narrowest} → {dtype}" if narrowest.itemsize < dtype.itemsize else ""


def unlike_numpy(graph: Graph, result: Value) -> str:
    """Such as `float64 in NumPy`, if NumPy would give another dtype for the op's operands."""
    node, dtype = graph.producers.get(result), in_numpy(result)
    # A conversion for an op only quotes that op's note.
    return f"{dtype} in NumPy" if dtype and node and node.op != "cast" else ""


def first_with_dtype(graph: Graph, value: Value) -> Value:
    """The input, constant or conversion from which `value` has inherited its dtype."""
    while maker := graph.producers.get(value):
        alike = [v for v in written_operands(graph, maker) if v.dtype == value.dtype]
        promotion = maker.definition.promotion
        if not alike or (promotion and promotion.compares):
            break
        value = min(alike, key=lambda v: v.type.sizes == ())  # a 0-d operand yields to the others
    return value
