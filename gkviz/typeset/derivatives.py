"""The lines of a Wengert list, read off a graph that `grad`, `vjp` or `jvp` has made."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gkviz.ir.graph import Graph
from gkviz.ir.records import BACKWARD, Node, Role, Value
from gkviz.typeset.expressions import ELLIPSIS, Accent, Apply, Expression, Line, Number, Symbol
from gkviz.typeset.idioms import as_written, indexed, placement, without_conversion
from gkviz.typeset.reading import applied, packed
from gkviz.typeset.rules import formula_of
from gkviz.typeset.symbols import Symbols

_MOST_ITEMS = 4  # of a tuple in a derivative


class Lines:
    """What both modes share. `nodes` are always a run of forward nodes that make one line."""

    accent: Accent

    def __init__(self, graph: Graph, symbols: Symbols | None, names: Mapping[str, str]) -> None:
        self.graph, self.symbols, self._names = graph, symbols or Symbols(graph), names

    def derivative(self, value: Value) -> Value | None:
        """The adjoint or the tangent of a forward value."""
        name = None if value.is_literal else self._names.get(value.name)
        return self.graph[name] if name else None

    def symbol(self, value: Value) -> Symbol:
        return self.symbols.accented(value, self.accent, self.derivative(value))

    def primal(self, nodes: Sequence[Node]) -> list[Line]:
        last = nodes[-1]
        formula = self._forward(nodes)(last)
        target = packed(list(map(self.symbols.of, last.outputs)))
        result = last.outputs[0]
        return [Line(target, formula, value=result, share=result, node=last.name)]

    def rule(self, nodes: Sequence[Node]) -> list[Line]:
        raise NotImplementedError

    def block(self, nodes: Sequence[Node], reads: Sequence[Value], gives: Sequence[Value]) -> list[Line]:
        """Like `rule`, for any nodes as one function from `reads` to `gives`, with no formula."""
        raise NotImplementedError

    def _forward(self, nodes: Sequence[Node]) -> _Forward:
        return _Forward(self.symbols, nodes)

    def _formula(
        self, nodes: Sequence[Node], result: Value, given: Iterable[Value]
    ) -> Expression | None:
        """`result` in terms of the nodes' own values, and of the derivatives of the `given` ones."""
        forward = self._forward(nodes)
        own = {value.name: value for node in nodes for value in (*node.inputs, *node.outputs)}
        accented = {symbol.value: symbol for symbol in map(self.symbol, given)}

        def known(value: Value) -> Expression | None:
            if value in accented:
                return accented[value]
            value = _before_recomputation(self.graph, value)
            is_own = value.name in own and not value.is_literal
            return forward.operand(own[value.name]) if is_own else None

        ours = [self.graph.nodes_by_name[node.name] for node in nodes]
        return formula_of(self.graph, result, known, ours)

    def _active(self, values: Iterable[Value]) -> list[Value]:
        return [value for value in dict.fromkeys(values) if self.derivative(value)]

    def _product(self, op: str, ys: Sequence[Value], xs: Sequence[Value]) -> Apply:
        """The Jacobian of `ys` by `xs`, times the tangents of `xs` or the adjoints of `ys`."""
        factors = list(map(self.symbol, xs if op == "jvp" else ys))
        tuples = list(map(self.symbols.of, ys)), list(map(self.symbols.of, xs)), factors
        return Apply(op, tuple(packed(shortened(items)) for items in tuples))


class _Forward:
    """The expressions of a run of nodes, in which only the last one's results have symbols."""

    def __init__(self, symbols: Symbols, nodes: Sequence[Node]) -> None:
        self._symbols = symbols
        self._inner = {node.outputs[0]: node for node in nodes[:-1]}

    def __call__(self, node: Node) -> Expression:
        return as_written(applied(node, self.operand))

    def operand(self, value: Value) -> Expression:
        node = self._inner.get(value)
        return without_conversion(self(node)) if node else self._symbols.of(value)


def shortened(items: Sequence[Expression], most: int = _MOST_ITEMS) -> Sequence[Expression]:
    return items if len(items) <= most else [*items[: most - 2], ELLIPSIS, items[-1]]


def operands_of(nodes: Sequence[Node]) -> list[Value]:
    """What the nodes read and do not make, besides literals."""
    made = {value for node in nodes for value in node.outputs}
    read = (value for node in nodes for value in node.inputs)
    return [value for value in dict.fromkeys(read) if value not in made and not value.is_literal]


def _before_recomputation(graph: Graph, value: Value) -> Value:
    node = graph.producers.get(value)
    if node and node.origin and node.origin.parent and node.origin.role is Role.RECOMPUTE:
        return node.origin.parent.outputs[node.outputs.index(value)]
    return value


class _Term(NamedTuple):
    """A share of an adjoint, with the running total before and after it."""

    of: Value
    share: Value
    before: Value | None
    total: Value


class Adjoints(Lines):
    """Reverse mode: a line for each share that the sweep recorded."""

    accent = Accent.BAR

    def __init__(self, joint: Graph, symbols: Symbols | None = None) -> None:
        super().__init__(joint, symbols, joint.gradients)
        sums: dict[str, list[Value]] = {}
        for node in reversed(joint.nodes):
            if node.stage == BACKWARD and node.origin and node.origin.role is Role.ACCUMULATE:
                sums.setdefault(node.origin.subject, []).append(node.outputs[0])
        totals: dict[str, Value] = {}
        self._terms: dict[str, list[_Term]] = {}  # by the name of the node whose rule gave them
        for record in joint.shares:
            share, before = joint[record.name], totals.get(record.of)
            totals[record.of] = sums[record.of].pop() if before else share
            term = _Term(joint[record.of], share, before, totals[record.of])
            self._terms.setdefault(record.reader, []).append(term)

    def seed(self, output: Value) -> Value | None:
        """What the adjoint of an output starts from."""
        return next((t.share for t in self._terms.get("", ()) if t.of.name == output.name), None)

    def rule(self, nodes: Sequence[Node]) -> list[Line]:
        results, lines = self._active(nodes[-1].outputs), []
        for term in self._sent(nodes, operands_of(nodes)):
            formula = self._formula(nodes, term.share, results)
            line = self._line(term, formula or self._product("vjp", results, [term.of]), nodes)
            lines += _in_place(line)
        return lines

    def block(self, nodes: Sequence[Node], reads: Sequence[Value], gives: Sequence[Value]) -> list[Line]:
        merged: dict[Value, _Term] = {}
        for term in self._sent(nodes, reads):
            merged[term.of] = merged.get(term.of, term)._replace(total=term.total)
        results = self._active(gives)
        return [
            self._line(term, self._product("vjp", results, [term.of]), nodes)
            for term in merged.values()
        ]

    def _sent(self, nodes: Sequence[Node], to: Sequence[Value]) -> list[_Term]:
        names = {value.name for value in to}
        terms = (term for node in reversed(nodes) for term in self._terms.get(node.name, ()))
        return [term for term in terms if term.of.name in names]

    def _line(self, term: _Term, formula: Expression, nodes: Sequence[Node]) -> Line:
        target = self.symbols.accented(term.of, self.accent, term.total)
        adds = term.before is not None
        return Line(target, formula, adds, term.total, term.share, term.before, nodes[-1].name)


def _in_place(line: Line) -> list[Line]:
    """The rule of `v = x[0]` as `x_bar[0] += v_bar`. If it is the first, `x_bar` starts at zero."""
    if not (line.expression and line.value and (found := placement(line.expression))):
        return [line]
    zeros = Apply("zeros", (Number(str(line.value.shape)),))
    start = [] if line.adds else [Line(line.target, zeros, node=line.node)]
    target = indexed(line.target, found[0])
    return [*start, Line(target, found[1], True, line.value, None, line.before, line.node)]
