"""The expression tree that every formula is printed from."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import TypeAlias

from gkviz.arrays.dtypes import FLOAT64
from gkviz.ir.records import Node, Value

NumberOf: TypeAlias = Callable[[Value], float | None]


class Accent(Enum):
    NONE = ""
    BAR = "bar"  # an adjoint
    DOT = "dot"  # a tangent


@dataclass(frozen=True)
class Symbol:
    """A variable. Typeset, `x1` and `w_q` get subscripts unless they are `verbatim`."""

    name: str
    accent: Accent = Accent.NONE
    value: Value | None = None  # what it stands for: with an accent, the adjoint or the tangent
    spelling: str = ""  # as text, if `x_bar` would be taken for another variable
    verbatim: bool = False
    size = 1

    @property
    def rank(self) -> int:
        return len(self.value.shape or ()) if self.value else 0


@dataclass(frozen=True)
class Number:
    """A number, a symbolic size or an index such as `1:3`, as Python spells it."""

    text: str
    rank = 0
    size = 1

    @staticmethod
    def of(number: complex) -> Number:
        """Four digits of a float, and all of an int."""
        if isinstance(number, int):
            return Number(str(number))
        return Number(f"{number + 0:.4g}")  # adding drops the sign of -0.0


ELLIPSIS = Number("...")


@dataclass(frozen=True)
class Apply:
    """An op on its operands. Besides those of the op table, `op` may be one of these:

    - `index(x, *indices)`, `tuple(*items)`, `stack(*rows)`, `outer(a, b)`, `zeros(shape)` and
      `ones(shape)`, as in NumPy;
    - `partial(y, x)`, the derivative of `y`;
    - `jvp(y, x, t)` and `vjp(y, x, g)`, that derivative times `t`, and its transpose times `g`;
    - `equals(a, b, ...)`, a chain of equal things.
    """

    op: str
    operands: tuple[Expression, ...]
    node: Node | None = None  # has the attributes, if the operands are this node's
    builtin: bool = True  # else `op` is only a name: a user's `exp` may be anything
    options: tuple[str, ...] | None = None  # the attributes to show, if not all of the node's

    @property
    def known(self) -> str:
        """The name by which a printer may recognise it."""
        return self.op if self.builtin else ""

    @cached_property
    def rank(self) -> int:
        if self.node:
            return len(self.node.outputs[0].shape or ())
        if self.known == "index":
            array, *indices = self.operands
            return array.rank - sum(isinstance(i, Number) and i.text.isdigit() for i in indices)
        if self.known in ("zeros", "ones") and isinstance(shape := self.operands[0], Number):
            return len(shape.text.strip("(,)").split(","))
        if self.known == "outer":
            return 2
        if self.known == "matmul":
            ranks = [x.rank for x in self.operands]
            return max(ranks) - (1 in ranks)
        return max((x.rank for x in self.operands), default=0) + (self.known == "stack")

    @cached_property
    def size(self) -> int:
        """How many symbols, numbers and ops it takes to write."""
        return 1 + sum(operand.size for operand in self.operands)


Expression: TypeAlias = Symbol | Number | Apply


@dataclass(frozen=True)
class Line:
    """`target = expression`, or `+=` if it `adds`. What is given has no expression."""

    target: Expression
    expression: Expression | None
    adds: bool = False
    value: Value | None = None  # what the target's variable holds afterwards
    before: Value | None = None  # what it adds to
    node: str = ""  # the name of the node that it belongs to


def literal_text(value: Value) -> str:
    """Four digits, or all of them where four would pass for a round number, as 0.99999 would."""
    if not isinstance(value.data, float):
        return str(value.data)
    text = f"{value.data:.4g}"
    rounding = 0 if value.dtype == FLOAT64 else 2**-24  # a folded float32 0.1 is 0.10000000149
    is_exact = math.isclose(float(text), value.data, rel_tol=rounding)
    return text if is_exact or text != f"{value.data:.3g}" else repr(value.data)


def substituted(formula: Expression, change: Callable[[Symbol], Expression]) -> Expression:
    """The same with its symbols changed, except for those that say which derivative is meant."""
    if not isinstance(formula, Apply):
        return change(formula) if isinstance(formula, Symbol) else formula
    fixed = 2 if formula.known in ("partial", "jvp", "vjp") else 0
    changed = (substituted(operand, change) for operand in formula.operands[fixed:])
    return replace(formula, operands=(*formula.operands[:fixed], *changed))


def with_numbers(formula: Expression, number_of: NumberOf) -> Expression:
    """The same with a number for each symbol that `number_of` has one for."""

    def change(symbol: Symbol) -> Expression:
        number = number_of(symbol.value) if symbol.value else None
        return symbol if number is None else Number.of(number)

    return substituted(formula, change)


def worked(line: Line, number_of: NumberOf) -> Expression:
    """A line as it is worked by hand: `a_bar = y_bar * b = 1 * 5 = 5`.

    A sum starts from the total so far: `b_bar = -0.2837 + 1 * 2 = 1.716`.
    """
    if line.expression is None:
        steps: list[Expression] = []
    elif line.adds:
        so_far = number_of(line.before) if line.before else None
        before = line.target if so_far is None else Number.of(so_far)
        steps = [Apply("add", (before, with_numbers(line.expression, number_of)))]
    else:
        steps = [line.expression, with_numbers(line.expression, number_of)]
    if line.value and (result := number_of(line.value)) is not None:
        steps.append(Number.of(result))
    return Apply("equals", (line.target, *dict.fromkeys(steps)))
