"""Printing a formula as text, which is Python with the names of `gk.op`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gkviz.debug.guards import answer_text
from gkviz.ir.printer import INFIX, expression, printable, shown_attrs
from gkviz.ir.records import Node
from gkviz.typeset.expressions import Apply, Expression, Line, Number, Symbol

_COMPARISON, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(6)
_BINDING = {"add": _SUM, "sub": _SUM, "pow": _POWER}
_BINDING |= dict.fromkeys(["mul", "div", "matmul"], _PRODUCT)


class _Text(NamedTuple):
    text: str
    binding: int = _ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def as_text(formula: Expression | Line) -> str:
    if not isinstance(formula, Line):
        return _text(formula).text
    target = as_text(formula.target)
    if isinstance(formula.target, Apply) and formula.target.known == "tuple":
        target = target[1:-1]
    if formula.expression is None:
        return target
    return f"{target} {'+=' if formula.adds else '='} {as_text(formula.expression)}"


def swaps_last_axes(node: Node | None) -> bool:
    """Whether a `transpose` is that of a matrix, or of each one in a batch."""
    if node is None:
        return True
    rank = len(node.attrs["axes"] or ())
    return not node.has_unknown_rank and node.attrs["axes"] == (
        *range(rank - 2),
        rank - 1,
        rank - 2,
    )


def arguments(formula: Apply) -> tuple[list[Expression], Sequence[str]]:
    """Those of a call: its operands, with `None` for one that is skipped, and its attributes."""
    operands, node = list(formula.operands), formula.node
    for position in node.absent if node else ():
        if position < len(operands):
            operands.insert(position, Number("None"))
    if formula.options is not None:
        return operands, formula.options
    return operands, shown_attrs(node) if node else ()


def _text(formula: Expression) -> _Text:
    if isinstance(formula, Symbol):
        suffix = formula.accent.value and f"_{formula.accent.value}"
        return _Text(formula.spelling or formula.name + suffix)
    if isinstance(formula, Number):
        is_plain = formula.text.replace(".", "").isalnum()
        return _Text(formula.text, _ATOM if is_plain else _SUM)
    return _applied(formula, list(map(_text, formula.operands)))


def _applied(formula: Apply, operands: list[_Text]) -> _Text:
    node, texts = formula.node, [operand.text for operand in operands]
    match formula.known:
        case op if op in INFIX:
            binding = _BINDING.get(op, _COMPARISON)
            left = operands[0].within(binding + (binding in (_POWER, _COMPARISON)))
            return _Text(f"{left} {INFIX[op]} {operands[1].within(binding + 1)}", binding)
        case "neg":
            return _Text(f"-{operands[0].within(_SIGN)}", _SIGN)
        case "transpose" if swaps_last_axes(node):
            return _Text(f"{operands[0].within(_ATOM)}.{'mT' if formula.rank > 2 else 'T'}")
        case "index":
            return _Text(f"{operands[0].within(_ATOM)}[{', '.join(texts[1:])}]")
        case "tuple":
            return _Text(f"({', '.join(texts)})")
        case "stack":
            return _Text(f"stack([{', '.join(texts)}])")
        case "partial":
            return _Text(f"d{texts[0]}/d{texts[1]}", _PRODUCT)
        case "equals":
            return _Text(" = ".join(texts), _COMPARISON)
        case "guard" if node:
            return _Text(f"guard({texts[0]}, value={answer_text(node.attrs['value'])})")
    # `gk.op` does not know a foreign name.
    if node is None or node.definition.foreign or formula.options is not None:
        given, options = arguments(formula)
        return _Text(f"{printable(formula.op)}({', '.join([*map(as_text, given), *options])})")
    return _Text(expression(node, dict(zip(node.inputs, texts, strict=True)).__getitem__))
