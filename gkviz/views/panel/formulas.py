"""Writing the nodes that a gradient rule made as the formula that they came from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from gkviz.debug.guards import answer_text
from gkviz.gradient.handovers import UNCHANGED
from gkviz.ir.graph import Graph
from gkviz.ir.guards import is_guard
from gkviz.ir.printer import INFIX, expression, is_infix, shown_attrs
from gkviz.ir.records import Node, Value
from gkviz.views.labels import literal_text, value_label

_LONGEST = 48  # characters: a longer part keeps its own line
_COMPARISON, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(6)
_BINDING = {"add": _SUM, "sub": _SUM, "mul": _PRODUCT, "div": _PRODUCT, "matmul": _PRODUCT}


class _Text(NamedTuple):
    text: str
    binding: int = _ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def formulas(
    graph: Graph, nodes: Sequence[Node], label: Callable[[Value], str] | None = None
) -> list[tuple[str, str]]:
    """Assignments that do what `nodes` do, each after the name of its last node.

    A temporary that is read once is written into its reader.
    """
    label = label or partial(value_label, graph)
    members, texts, lines = set(nodes), dict[Value, _Text](), []

    def spelt(value: Value) -> _Text:
        if value.is_literal:
            text = literal_text(value)
            return _Text(text, _ATOM if text.replace(".", "").isalnum() else _SUM)
        return texts.get(value) or _Text(label(value))

    for node in nodes:
        text, result = _formula(node, spelt), node.outputs[0]
        readers = graph.readers.get(result, [])
        is_temporary = len(node.outputs) == 1 and not result.named and result not in graph.results
        is_read_once = len(readers) == 1 and readers[0].inputs.count(result) == 1
        if is_temporary and is_read_once and readers[0] in members and len(text.text) <= _LONGEST:
            texts[result] = text
        else:
            lines.append((node.name, f"{', '.join(map(label, node.outputs))} = {text.text}"))
    return lines


def _formula(node: Node, spelt: Callable[[Value], _Text]) -> _Text:
    operands = list(map(spelt, node.inputs))
    if node.definition is UNCHANGED:
        return operands[0]
    if is_guard(node):
        return _Text(f"guard({operands[0].text}, value={answer_text(node.attrs['value'])})")
    if node.definition.foreign:  # `gk.op` does not know its name
        return _Text(f"{node.op}({', '.join([*(x.text for x in operands), *shown_attrs(node)])})")
    if is_infix(node):
        binding = _POWER if node.op == "pow" else _BINDING.get(node.op, _COMPARISON)
        left = operands[0].within(binding + (binding in (_POWER, _COMPARISON)))
        return _Text(f"{left} {INFIX[node.op]} {operands[1].within(binding + 1)}", binding)
    if node.primitive == "neg":
        return _Text(f"-{operands[0].within(_SIGN)}", _SIGN)
    if node.primitive == "transpose" and not node.has_unknown_rank:
        rank = len(node.attrs["axes"])
        if node.attrs["axes"] == (*range(rank - 2), rank - 1, rank - 2):
            return _Text(f"{operands[0].within(_ATOM)}.{'mT' if rank > 2 else 'T'}")
    return _Text(expression(node, lambda value: spelt(value).text))
