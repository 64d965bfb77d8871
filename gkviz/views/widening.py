"""Finding where a dtype gets wider, and what made it so."""

from __future__ import annotations

from gkviz.ir import dtypes
from gkviz.ir.graph import Graph
from gkviz.ir.records import Node, Role, Value


def _is_promotion(node: Node | None) -> bool:
    return node is not None and node.origin is not None and node.origin.role is Role.PROMOTION


def written_operands(graph: Graph, node: Node) -> list[Value]:
    """A node's tensors as the user passed them, before promotion converted any."""
    makers = ((value, graph.producers.get(value)) for value in node.inputs if not value.is_literal)
    return [maker.inputs[0] if maker and _is_promotion(maker) else value for value, maker in makers]


def widening(graph: Graph, node: Node) -> str:
    """Such as `float32 → float64`, if the result is a wider float than an operand is."""
    result = node.outputs[0].dtype
    if _is_promotion(node) or not dtypes.is_inexact(result):
        return ""
    given = [v.dtype for v in written_operands(graph, node) if dtypes.is_inexact(v.dtype)]
    narrowest = min(given, key=lambda dtype: dtype.itemsize, default=result)
    return f"{narrowest} → {result}" if narrowest.itemsize < result.itemsize else ""


def first_with_dtype(graph: Graph, value: Value) -> Value:
    """The input, constant or conversion from which `value` has inherited its dtype."""
    while maker := graph.producers.get(value):
        alike = [v for v in written_operands(graph, maker) if v.dtype == value.dtype]
        if not alike:
            break
        value = alike[0]
    return value
