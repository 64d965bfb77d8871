"""Printing a graph as Python."""

from __future__ import annotations

import keyword
import re
import textwrap
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gkviz.ir.control import labelled_regions
from gkviz.ir.names import Namer
from gkviz.ir.op import cache_key
from gkviz.ir.records import FORWARD, Node, Value
from gkviz.ir.symbolic import Symbolic

if TYPE_CHECKING:
    from gkviz.ir.graph import Graph

INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**", "matmul": "@"}
INFIX |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_INDENT = "    "


def as_python(graph: Graph, name: str = "") -> str:
    """The graph as a Python function, one line a node, with each type in a comment.

    The regions of a branch or a loop are functions inside it.
    """
    namer = Namer(["gk"])
    plain_first = sorted(graph.values.values(), key=lambda value: not value.name.isidentifier())
    variables = {v: namer.claim(_identifier(v.name)) for v in plain_first if not v.is_literal}

    def spell(value: Value) -> str:
        return _literal(value.data) if value.is_literal else variables[value]

    def comment(*values: Value) -> str:
        parts = [str(v.type) if variables[v] == v.name else repr(v) for v in values]
        return "  # " + printable(", ".join(parts))

    lines = [f"def {name or _identifier(graph.name)}("]
    lines += [f"{_INDENT}{variables[value]},{comment(value)}" for value in graph.inputs]
    lines += [f"{_INDENT}{variables[v]},{comment(v)}, a parameter" for v in graph.weights]
    lines.append("):")
    lines += [f"{_INDENT}# requires {printable(str(rule))}" for rule in graph.constraints]
    lines += [
        f"{_INDENT}{variable} = {_constant(value.data)}{comment(value)}"
        for value, variable in variables.items()
        if value.is_constant
    ]
    scope: tuple[str, ...] = ()
    stage = FORWARD
    for node in graph.nodes:
        if node.stage != stage:
            lines += ["", f"{_INDENT}# {node.stage}"]
            scope, stage = (), node.stage
        for depth, part in enumerate(node.scope, 1):
            if node.scope[:depth] != scope[:depth]:
                lines.append(f"{_INDENT * depth}with gk.scope({part!r}):")
        scope = node.scope
        indent, line = _INDENT * (len(scope) + 1), statement(node, spell)
        if regions := {namer.claim(_identifier(p)): g for p, g in labelled_regions(node)}:
            lines += (textwrap.indent(as_python(g, own), indent) for own, g in regions.items())
            line = f"{line[:-1]}, regions=[{', '.join(regions)}])"
        lines.append(indent + line + comment(*node.outputs))
    result = graph.structure.build(Verbatim(spell(value)) for value in graph.outputs)
    return "\n".join([*lines, f"{_INDENT}return {result!r}"])


def statement(node: Node, spell: Callable[[Value], str] = lambda value: value.name) -> str:
    """One node as an assignment, such as `h = gelu(z)`."""
    return f"{', '.join(map(spell, node.outputs))} = {expression(node, spell)}"


def is_infix(node: Node) -> bool:
    return node.primitive in INFIX


def expression(node: Node, spell: Callable[[Value], str]) -> str:
    operands = [spell(value) if value else "None" for value in node.operands]
    if is_infix(node):
        left, right = (
            f"({x})" if v.is_literal and not _is_plain(x) else x
            for v, x in zip(node.inputs, operands, strict=True)
        )
        return f"{left} {INFIX[node.op]} {right}"
    parameters = node.definition.signature.parameters.values()
    required = sum(p.kind < p.VAR_POSITIONAL and p.default is not None for p in parameters)
    while len(operands) > required and len(operands) - 1 in node.absent:
        operands.pop()
    callee = node.op if node.op.isidentifier() else f"gk.op({node.op!r})"
    return f"{callee}({', '.join([*operands, *shown_attrs(node)])})"


def shown_attrs(node: Node) -> list[str]:
    """A node's attributes as `name=value`, without defaults and private ones."""
    parameters = node.definition.signature.parameters
    return [
        f"{name}={_literal(attr)}"
        for name, attr in node.attrs.items()
        if not name.startswith("_")
        and not (name in parameters and cache_key(parameters[name].default) == cache_key(attr))
    ]


def keywords(arguments: Mapping[str, Any]) -> str:
    """Keyword arguments as a call has them: `B=8`, or `**{'batch size': 8}`."""
    if all(map(is_variable, arguments)):
        return ", ".join(f"{name}={argument!r}" for name, argument in arguments.items())
    return f"**{dict(arguments)!r}"


def is_variable(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


class Verbatim(str):
    """Code, which a container's `repr` shows without quotes."""

    __repr__ = str.__str__


def _is_plain(text: str) -> bool:
    return not re.search(r"(?<!e)[-+*/]", text)


def _literal(thing: Any) -> str:
    if isinstance(thing, tuple):
        return repr(tuple(Verbatim(_literal(item)) for item in thing))
    if isinstance(thing, Symbolic):
        return str(thing) if all(map(is_variable, thing.names)) else repr(str(thing))
    if isinstance(thing, bool | int | float | complex | str | None):
        return repr(thing)
    return repr(str(thing))


def _constant(array: np.ndarray) -> str:
    return f"constant({array.tolist() if array.size <= 8 else '...'})"


def _identifier(name: str) -> str:
    text = "".join(c if f"a{c}".isidentifier() else "_" for c in name).strip("_") or "value"
    return text if is_variable(text) else f"_{text}"


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
