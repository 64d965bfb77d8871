"""Reading nodes as expressions, op for op."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gkviz.gradient.handovers import UNCHANGED
from gkviz.ir.graph import Graph
from gkviz.ir.records import Node, Value
from gkviz.ir.registry import OPS
from gkviz.typeset.expressions import Apply, Expression, Line, Number, Symbol, literal_text
from gkviz.typeset.text import as_text

_LONGEST = 48  # characters: a longer part keeps its own line


def applied(node: Node, expression_of: Callable[[Value], Expression]) -> Expression:
    """A node's op, on the expressions for its operands."""
    operands = tuple(
        Number(literal_text(value)) if value.is_literal else expression_of(value)
        for value in node.inputs
    )
    if node.definition is UNCHANGED:
        return operands[0]
    return Apply(node.op, operands, node, builtin=OPS.get(node.op) is node.definition)


def packed(items: Sequence[Expression]) -> Expression:
    return items[0] if len(items) == 1 else Apply("tuple", tuple(items))


def assignments(graph: Graph, nodes: Sequence[Node], name_of: Callable[[Value], str]) -> list[Line]:
    """Lines that do what `nodes` do. A temporary that is read once is written into its reader."""
    members, inlined, lines = set(nodes), dict[Value, Expression](), []

    def expression_of(value: Value) -> Expression:
        return inlined.get(value) or Symbol(name_of(value), value=value)

    for node in nodes:
        formula, result = applied(node, expression_of), node.outputs[0]
        readers = graph.readers.get(result, [])
        is_temporary = len(node.outputs) == 1 and not result.named and result not in graph.results
        is_read_once = len(readers) == 1 and readers[0].inputs.count(result) == 1
        is_short = len(as_text(formula)) <= _LONGEST
        if is_temporary and is_read_once and readers[0] in members and is_short:
            inlined[result] = formula
        else:
            target = packed(list(map(expression_of, node.outputs)))
            lines.append(Line(target, formula, value=result, node=node.name))
    return lines
