"""Which lines a tape has, and in which rows. No value is needed for that."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gkviz.errors import counted
from gkviz.ir.control import is_control
from gkviz.ir.graph import Graph
from gkviz.ir.printer import printable
from gkviz.ir.records import Value
from gkviz.typeset.derivatives import Lines, operands_of, shortened
from gkviz.typeset.expressions import Apply, Expression, Line, Symbol
from gkviz.typeset.folding import Piece
from gkviz.typeset.reading import packed

_MOST_OPERANDS = 8
_MOST_GIVEN = 16  # inputs that get a row although no formula shows them


@dataclass(frozen=True)
class Row:
    """A step of the program, beside the lines that its derivative takes."""

    primal: Sequence[Line]
    derivative: Sequence[Line]
    nodes: tuple[str, ...] = ()  # the names of its forward nodes; none for what is given
    scope: str = ""
    remark: str = ""  # what it leaves out, or the full name of what is given


def symbols_in(formula: Expression | None) -> Iterator[Symbol]:
    if isinstance(formula, Symbol):
        yield formula
    elif isinstance(formula, Apply):
        for operand in formula.operands:
            yield from symbols_in(operand)


def rows_of(
    graph: Graph, pieces: Sequence[Piece], lines: Lines, asked: Sequence[Value]
) -> tuple[list[Value], list[Row]]:
    """The given values that a tape lists, which include those `asked` for, and a row a piece."""
    primal = [_primal(graph, piece, lines) for piece in pieces]
    parts = (part for line in primal for part in (line.target, line.expression))
    shown = dict.fromkeys(s.value for part in parts for s in symbols_in(part) if s.value)
    shown |= dict.fromkeys(graph.inputs[:_MOST_GIVEN])
    shown |= dict.fromkeys(asked if len(asked) <= _MOST_GIVEN else ())
    constants = (value for value in shown if value.is_constant)
    given = [value for value in (*graph.inputs, *graph.weights, *constants) if value in shown]
    given += [value for value in asked if value in graph.producers and _is_folded(value, pieces)]
    names = {lines.symbols.of(value).name for value in shown}
    rows = []
    for piece, line in zip(pieces, primal, strict=True):
        nodes = piece.nodes
        if piece.is_fold:
            every = lines.block(nodes, operands_of(nodes), _results(graph, piece))
        else:
            every = lines.rule(nodes)
        kept = [each for each in every if next(symbols_in(each.target)).name in names]
        remark = _left_out(graph, piece, len(every) - len(kept))
        scope = printable(".".join(piece.scope))
        rows.append(Row([line], kept, tuple(node.name for node in nodes), scope, remark))
    return given, rows


def _is_folded(value: Value, pieces: Sequence[Piece]) -> bool:
    return all(piece.is_fold or value not in piece.nodes[-1].outputs for piece in pieces)


def _results(graph: Graph, piece: Piece) -> list[Value]:
    """What a fold makes for others. One that nothing reads shows its last value."""
    nodes = piece.nodes
    inside = set(nodes)
    made = (value for node in nodes for value in node.outputs)
    used = [
        v for v in made if v in graph.results or not inside.issuperset(graph.readers.get(v, ()))
    ]
    return used or [nodes[-1].outputs[0]]


def _primal(graph: Graph, piece: Piece, lines: Lines) -> Line:
    nodes, symbol = piece.nodes, lines.symbols.of
    if piece.is_fold:
        reads = [v for v in operands_of(nodes) if v in graph.producers or v in graph.inputs]
        name = ".".join([*piece.scope[-1:], piece.name]) if piece.name.isdigit() else piece.name
        call = Apply(name or "ops", tuple(map(symbol, reads)), builtin=False)
        line = Line(packed(list(map(symbol, _results(graph, piece)))), call, node=nodes[-1].name)
    else:
        (line,) = lines.primal(nodes)
    assert line.expression is not None
    return replace(line, target=_cut_short(line.target), expression=_cut_short(line.expression))


def _cut_short(formula: Expression) -> Expression:
    if not isinstance(formula, Apply):
        return formula
    is_loop = formula.node is not None and is_control(formula.node)  # its attributes are ours
    if len(formula.operands) <= _MOST_OPERANDS and not is_loop:
        return formula
    operands = tuple(shortened(formula.operands, _MOST_OPERANDS))
    return replace(
        formula, operands=operands, node=None, options=() if is_loop else formula.options
    )


def _left_out(graph: Graph, piece: Piece, lines: int) -> str:
    nodes = piece.nodes
    if piece.is_fold:
        weights = set(graph.weights).intersection(operands_of(nodes))
        inside = [counted(len(nodes), "op"), *[counted(len(weights), "parameter")] * bool(weights)]
        return f"{' and '.join(inside)} left out"
    if is_control(nodes[-1]):
        return f"its {'branches' if nodes[-1].op == 'cond' else 'iterations'} left out"
    return f"{counted(lines, 'line')} left out" if lines else ""
