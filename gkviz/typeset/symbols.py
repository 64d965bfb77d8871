"""What formulas call values: by the user's names, else `v1`, `v2`, ... and `y` for the output."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from gkviz.ir.graph import Graph
from gkviz.ir.names import Namer
from gkviz.ir.printer import printable
from gkviz.ir.records import FORWARD, Value
from gkviz.typeset.expressions import Accent, Symbol
from gkviz.typeset.idioms import statements

NameOf = Callable[[Value], str]

_SUBSCRIPTED = re.compile(r"([^\W\d_])(?:_?([0-9]+)|_([^\W_]{1,4}))")
_PATH = re.compile("[./]|::")
_LONGEST_END = 6  # of a path, that serves as a symbol


def base_and_subscript(name: str) -> tuple[str, str]:
    """`x1` is x with the subscript 1, and `w_out` w with `out`. A longer word is left whole."""
    parts = _SUBSCRIPTED.fullmatch(name)
    return (parts[1], parts[2] or parts[3]) if parts else (name, "")


class Symbols:
    """A symbol for each value of a graph, no two of which look alike, as text or typeset."""

    def __init__(self, graph: Graph, name_of: NameOf | None = None) -> None:
        self._name_of = name_of
        self._symbols: dict[str, Symbol] = {}  # by name, which a derived graph keeps
        self._spellings: dict[tuple[str, Accent], str] = {}
        self._looks: set[tuple[str, str]] = set()
        self._namer = Namer()
        self._made_up = {letter: self._numbered(letter) for letter in "vcWwb"}
        if name_of:
            return
        forward = [node for node in graph.nodes if node.stage == FORWARD]
        made = [value for run in statements(graph, forward) for value in run[-1].outputs]
        read = (value for node in forward for value in node.inputs if value.is_constant)
        given = [v for v in (*graph.inputs, *graph.weights, *read) if v.named and not v.is_literal]
        paths = [value for value in dict.fromkeys(given) if _PATH.search(value.name)]
        for value in (*given, *made):
            if value.named and not (_PATH.search(value.name) and value not in graph.producers):
                self._add(value, value.name)
        self._shorten(paths)
        self._name_outputs([y for y in made if y in graph.results and not y.named])
        for value in made:
            self.of(value)

    def of(self, value: Value) -> Symbol:
        if value.name not in self._symbols:
            letter = "c" if value.is_constant else "v"
            self._add(value, self._name_of(value) if self._name_of else next(self._made_up[letter]))
        return replace(self._symbols[value.name], value=value)

    def accented(self, value: Value, accent: Accent, derivative: Value | None) -> Symbol:
        """The symbol for `derivative`, which is the adjoint or the tangent of `value`."""
        symbol = self.of(value)
        if (key := (value.name, accent)) not in self._spellings:
            self._spellings[key] = self._namer.claim(f"{symbol.name}_{accent.value}")
        return replace(symbol, accent=accent, value=derivative, spelling=self._spellings[key])

    def _add(self, value: Value, name: str) -> None:
        if value.name not in self._symbols:
            name = printable(name)
            look = base_and_subscript(name)
            is_taken = look in self._looks and not self._name_of  # `x_1` after `x1`
            self._symbols[value.name] = Symbol(name, verbatim=is_taken)
            self._looks.add(look)
            self._namer.reserve([name])

    def _shorten(self, values: list[Value]) -> None:
        """`params.w` is `w`, unless another is too. A `weight` is `W1`, and a `bias` is `b1`."""
        ends = [_PATH.split(value.name)[-1] for value in values]
        counts = Counter(ends)
        for value, end in zip(values, ends, strict=True):
            is_free = counts[end] == 1 and base_and_subscript(end) not in self._looks
            if not (is_free and end.isidentifier() and len(end) <= _LONGEST_END):
                letter = "W" if len(value.shape or ()) > 1 else "w"
                end = next(self._made_up["b" if end == "b" or end.endswith("bias") else letter])
            self._add(value, end)

    def _name_outputs(self, outputs: list[Value]) -> None:
        """If `y` is taken, that is mostly by labels, and a scalar output is then their loss."""
        letters = "yL" if [y.shape for y in outputs] == [()] else "y"
        taken = {base for base, _ in self._looks}
        if letter := next((letter for letter in letters if letter not in taken), ""):
            for number, value in enumerate(outputs, 1):
                self._add(value, f"{letter}{number}" if outputs[1:] else letter)

    def _numbered(self, letter: str) -> Iterator[str]:
        return (f"{letter}{i}" for i in itertools.count(1) if (letter, str(i)) not in self._looks)
