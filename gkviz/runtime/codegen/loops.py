"""The statements of the loop IR. A program is one kernel at one set of sizes and strides."""

from __future__ import annotations

from dataclasses import dataclass, field

from gkviz.arrays.dtypes import DType
from gkviz.runtime.codegen.scalars import Index, Var


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory that a kernel reads or writes."""

    name: str
    dtype: DType
    size: int = 0  # in elements, where the kernel owns it
    combines: str = ""  # for partial results, of which each chunk has its own: the reduction


@dataclass(frozen=True)
class Let:
    """Compute `var`; or, if it was kept from an earlier pass, read it back with `source`."""

    var: Var
    source: Var | None = None


@dataclass(frozen=True)
class Store:
    """Write an element; or, to a buffer of partial results, fold one in."""

    buffer: Buffer
    index: Index
    value: Var
    folds: bool = False


@dataclass(frozen=True)
class Accumulate:
    """Fold the operand of a `reduce` variable into it."""

    reduction: Var


@dataclass(frozen=True)
class Loop:
    """Run `body` for each value of `counter`, `lanes` of them at a time if the target can."""

    counter: Var
    lanes: int = 1
    shared: bool = False  # the chunks divide its range among them
    body: list[Statement] = field(default_factory=list)

    @property
    def extent(self) -> int:
        return int(self.counter.detail)


@dataclass(frozen=True)
class Reduce:
    """Start some `reduce` variables, each in a dtype of its own, and run the loop feeding them."""

    accumulators: dict[Var, DType]
    loop: Loop


Statement = Let | Store | Accumulate | Loop | Reduce


@dataclass(frozen=True)
class Program:
    """`body` runs once per chunk, in any order and on any thread. Then `finish` runs once."""

    inputs: list[Buffer]
    outputs: list[Buffer]
    partials: list[Buffer]
    rows: list[Buffer]  # one row of a value each, kept from one pass to the next
    body: list[Statement]
    finish: list[Statement]
    chunks: int
    chunk_length: int  # along the shared loop
    work: int  # about how many operations it takes

    @property
    def arguments(self) -> list[Buffer]:
        return [*self.inputs, *self.outputs, *self.partials]
