"""The expressions of the loop IR: what is computed for one element, and at which address.

They say nothing of vectors or threads. Each printer adds those as its target has them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType
from gkviz.base.quiet import quiet


def _operator(op: str, *, swapped: bool = False, gives: DType | None = None) -> Callable[..., Var]:
    def method(self: Var, other: Any) -> Var:
        other = other if isinstance(other, Var) else constant(other, self.dtype)
        return Var(op, gives or self.dtype, (other, self) if swapped else (self, other))

    return method


@dataclass(eq=False, repr=False)
class Var:
    """One scalar, computed by `op` from `args`. Half types are held as float32.

    | op | detail |
    |---|---|
    | `counter` | the extent of its loop |
    | `constant` | the number |
    | `index` | none: it is the value of `index` |
    | `load` | the buffer, read at `index`; an argument, if any, says whether it may be read |
    | `reduce` | `sum`, `prod`, `max` or `min`, over the loops of the statement that makes it |
    | `total` | a buffer of partial results, one per chunk, to be combined at `index` |
    """

    op: str
    dtype: DType
    args: tuple[Var, ...] = ()
    detail: Any = None
    index: Index | None = None
    name: str = ""

    @property
    def operands(self) -> tuple[Var, ...]:
        return (*self.args, *self.index.variables) if self.index else self.args

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)  # ints truncate
    __mod__ = _operator("rem")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __gt__ = _operator("lt", gives=dtypes.BOOL), _operator("gt", gives=dtypes.BOOL)
    __le__, __ge__ = _operator("le", gives=dtypes.BOOL), _operator("ge", gives=dtypes.BOOL)
    equals, differs = _operator("eq", gives=dtypes.BOOL), _operator("ne", gives=dtypes.BOOL)

    def __neg__(self) -> Var:
        return Var("neg", self.dtype, (self,))

    def __invert__(self) -> Var:
        return Var("not", self.dtype, (self,))

    def to(self, dtype: DType) -> Var:
        """Convert. A float must be in the range of an integer dtype."""
        return self if dtype == self.dtype else Var("convert", dtype, (self,))

    def bits_as(self, dtype: DType) -> Var:
        return Var("bitcast", dtype, (self,))


@quiet
def constant(number: Any, dtype: DType) -> Var:
    return Var("constant", dtype, detail=np.asarray(number).astype(dtype).item())


def call(function: str, x: Var, *others: Any) -> Var:
    """A function of C's `math.h`; or `max` or `min`, which pass NaN on."""
    args = (other if isinstance(other, Var) else constant(other, x.dtype) for other in others)
    return Var(function, x.dtype, (x, *args))


def select(condition: Var, a: Any, b: Any) -> Var:
    dtype = a.dtype if isinstance(a, Var) else b.dtype
    a, b = (x if isinstance(x, Var) else constant(x, dtype) for x in (a, b))
    return Var("select", dtype, (condition, a, b))


def combine(kind: str, a: Var, b: Var) -> Var:
    """One step of a reduction."""
    if a.dtype == dtypes.BOOL:
        return a | b if kind in ("sum", "max") else a & b
    return a + b if kind == "sum" else a * b if kind == "prod" else call(kind, a, b)


def identity(kind: str, dtype: DType) -> Var:
    """Where a reduction starts."""
    if kind in ("sum", "prod"):
        return constant(kind == "prod", dtype)
    if dtype == dtypes.BOOL:
        return constant(kind == "min", dtype)
    if dtypes.is_float(dtype):
        return constant(np.inf if kind == "min" else -np.inf, dtype)
    return constant(np.iinfo(dtype).max if kind == "min" else np.iinfo(dtype).min, dtype)


def in_order(
    roots: Iterable[Var], is_known: Callable[[Var], bool] = lambda var: False
) -> Iterator[Var]:
    """The variables that `roots` need, each once and after its operands."""
    seen: set[Var] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        var, is_ready = pending.pop()
        if is_ready:
            yield var
        elif var not in seen and not is_known(var):
            seen.add(var)
            pending += [(var, True), *((operand, False) for operand in reversed(var.operands))]


@dataclass(frozen=True)
class Index:
    """An integer that is linear in some variables: `offset + 64*i + j`."""

    terms: tuple[tuple[Var, int], ...] = ()
    offset: int = 0

    @staticmethod
    def of(var: Var) -> Index:
        return Index(((var, 1),))

    @property
    def variables(self) -> list[Var]:
        return [var for var, _ in self.terms]

    def stride(self, var: Var) -> int:
        return next((factor for other, factor in self.terms if other is var), 0)

    def without(self, var: Var) -> Index:
        return Index(tuple(term for term in self.terms if term[0] is not var), self.offset)

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.offset + other)
        factors = dict(self.terms)
        for var, factor in other.terms:
            factors[var] = factors.get(var, 0) + factor
        terms = sorted((term for term in factors.items() if term[1]), key=lambda t: -abs(t[1]))
        return Index(tuple(terms), self.offset + other.offset)

    def __mul__(self, factor: int) -> Index:
        terms = tuple((var, own * factor) for var, own in self.terms) if factor else ()
        return Index(terms, self.offset * factor)

    def as_var(self) -> Var:
        return Var("index", dtypes.INT64, index=self)


def address(indices: Iterable[Index], strides: Iterable[int]) -> Index:
    return sum((index * stride for index, stride in zip(indices, strides, strict=True)), Index())
