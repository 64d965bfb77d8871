"""Putting a kernel's expressions in order: passes over each row, with invariants hoisted out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType
from gkviz.runtime.codegen.indices import row_major
from gkviz.runtime.codegen.loops import (
    Accumulate,
    Buffer,
    Let,
    Loop,
    Program,
    Reduce,
    Statement,
    Store,
)
from gkviz.runtime.codegen.lower import Dataflow, Result
from gkviz.runtime.codegen.scalars import Index, Var, address, identity, in_order
from gkviz.runtime.codegen.tiling import extent, reduced_loops, tile

_FLOAT32_TERMS = 256  # a longer running sum is kept in float64
_ROW_BYTES = 1 << 17  # for all the rows kept between passes, which live on a thread's stack
_WORTH_KEEPING = 6  # operations: a value that costs fewer is computed again in a later pass
_FREE = ("constant", "counter", "index", "reduce")
_SIMPLE = """add and bitcast convert eq fabs ge gt le load lt max min mul ne neg not or select shl
shr sub xor"""
_COSTS = {**dict.fromkeys(_FREE, 0), **dict.fromkeys(_SIMPLE.split(), 1), "div": 6, "sqrt": 8}
_MATH_COST = 20


@dataclass
class _Block:
    """The body of a loop that is being filled."""

    counter: Var | None
    statements: list[Statement] = field(default_factory=list)
    known: set[Var] = field(default_factory=set)


@dataclass
class _Pass:
    """One trip along a row: what it adds up, and what it stores."""

    reductions: list[Var] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)

    @property
    def needs(self) -> list[Var]:
        return [*(var.args[0] for var in self.reductions), *(r.value for r in self.results)]


def schedule(flow: Dataflow) -> Program:
    return _Scheduler(flow).program()


def dependencies(
    variables: list[Var], outer: list[Var]
) -> tuple[dict[Var, frozenset[Var]], dict[Var, int]]:
    """For each variable: the counters that it depends on, and the passes that come first."""
    loops: dict[Var, frozenset[Var]] = {}
    passes: dict[Var, int] = {}
    for var in variables:
        if var.op == "counter":
            loops[var] = frozenset([var])
        elif var.op == "reduce":  # it has used up the inner loops
            loops[var] = frozenset(outer)
        else:
            loops[var] = frozenset().union(*(loops[operand] for operand in var.operands))
        passes[var] = max((passes[x] for x in var.operands), default=0) + (var.op == "reduce")
    return loops, passes


def accumulator(kind: str, dtype: DType, terms: int) -> DType:
    """The dtype in which to run a reduction of this many terms."""
    is_long_sum = kind == "sum" and dtype == dtypes.FLOAT32 and terms > _FLOAT32_TERMS
    return dtypes.FLOAT64 if is_long_sum else dtype


class _Scheduler:
    def __init__(self, flow: Dataflow) -> None:
        self.flow, self.tiling = flow, tile(flow)
        self.variables = flow.variables()
        self.loops, self.passes = dependencies(self.variables, flow.outer)
        self.blocks = [_Block(None)]
        self.partials = {r.buffer: self._partial(r) for r in flow.results if r.reduction}
        self.rows: dict[Var, Buffer] = {}
        self.stored_rows: set[Var] = set()
        self.row_index = address(
            map(Index.of, flow.inner), row_major([c.detail for c in flow.inner])
        )

    def program(self) -> Program:
        flow, tiling = self.flow, self.tiling
        in_row = [r for r in flow.results if not self._level(r).isdisjoint(flow.inner)]
        passes = self._passes(in_row)
        self._choose_kept_rows([each.needs for each in passes])
        starts = [_filled(partial) for partial in self.partials.values()]
        per_row = [result for result in flow.results if result not in in_row]
        with self._nest(flow.outer, [], per_row):
            for each in passes:
                with self._nest(flow.inner, each.reductions, each.results):
                    pass
        cost = sum(_COSTS.get(var.op, _MATH_COST) for var in self.variables) + len(flow.results)
        return Program(
            flow.inputs,
            flow.outputs,
            list(self.partials.values()),
            list(self.rows.values()),
            [*starts, *self.blocks[0].statements],
            [_totalled(partial, output) for output, partial in self.partials.items()],
            tiling.chunks,
            tiling.chunk_length,
            cost * extent(flow.outer) * extent(flow.inner),
        )

    def _passes(self, in_row: list[Result]) -> list[_Pass]:
        """Give each reduction and result to the first pass that has all its operands."""
        by_number: defaultdict[int, _Pass] = defaultdict(_Pass)
        for var in self.variables:
            if var.op == "reduce":
                by_number[self.passes[var] - 1].reductions.append(var)
        for result in in_row:
            by_number[self.passes[result.value]].results.append(result)
        return [by_number[number] for number in sorted(by_number)]

    def _level(self, result: Result) -> frozenset[Var]:
        """The loops that a result's statement has to be inside."""
        return result.loops.union(*(self.loops[v] for v in (result.value, *result.index.variables)))

    def _partial(self, result: Result) -> Buffer:
        reduced, tiling = reduced_loops(result), self.tiling
        terms = extent(reduced) // (tiling.chunks if tiling.shared in reduced else 1)
        dtype = accumulator(result.reduction, result.value.dtype, terms)
        return Buffer(
            f"{result.buffer.name}_{result.reduction}",
            dtype,
            extent(result.index.variables),
            result.reduction,
        )

    def _choose_kept_rows(self, passes: list[list[Var]]) -> None:
        """Keep for a later pass the values that an earlier one computed at some cost."""
        inner, earlier = set(self.flow.inner), set[Var]()
        room = _ROW_BYTES // max(extent(self.flow.inner), 1) if self.tiling.vector in inner else 0

        def is_settled(var: Var) -> bool:
            return var in self.rows or self.loops[var].isdisjoint(inner)

        def is_kept(var: Var) -> bool:
            nonlocal room
            has_room = room >= var.dtype.itemsize and self.tiling.vector in self.loops[var]
            if var in earlier and var not in self.rows and has_room:
                cost = sum(_COSTS.get(v.op, _MATH_COST) for v in in_order([var], is_settled))
                if cost >= _WORTH_KEEPING:
                    self.rows[var] = Buffer(
                        f"{var.name or 'kept'}_row", var.dtype, extent(self.flow.inner)
                    )
                    room -= var.dtype.itemsize
            return is_settled(var)

        for wanted in passes:
            earlier.update(list(in_order(wanted, is_kept)))

    @contextmanager
    def _nest(
        self, counters: list[Var], reductions: list[Var], results: list[Result]
    ) -> Iterator[None]:
        """Open loops, let the caller fill them, add reductions and results, and close them."""
        self.blocks += [_Block(counter) for counter in counters]
        yield
        last = counters[-1] if counters else None
        # What is reduced along the innermost loop stays in registers until that loop ends.
        held = {
            Var("reduce", self.partials[r.buffer].dtype, (r.value,), r.reduction): r
            for r in results
            if r.reduction and last in reduced_loops(r)
        }
        for var in (*reductions, *held):
            self._need(var.args)
            self.blocks[-1].statements.append(Accumulate(var))
        for result in results:
            if result not in held.values():
                self._store(result, result.value)
        for counter in reversed(counters):
            lanes = self.tiling.lanes if counter is self.tiling.vector else 1
            loop = Loop(counter, lanes, counter is self.tiling.shared, self.blocks.pop().statements)
            started = self._accumulators(reductions if counter is counters[0] else [], counters)
            started |= self._accumulators(list(held) if counter is last else [], [counter])
            self.blocks[-1].statements.append(Reduce(started, loop) if started else loop)
            self.blocks[-1].known.update(started)
            for var, result in held.items() if counter is last else ():
                self._store(result, var)

    def _accumulators(self, reductions: list[Var], counters: list[Var]) -> dict[Var, DType]:
        terms = extent(counters) // (self.tiling.lanes if self.tiling.vector in counters else 1)
        return {var: accumulator(var.detail, var.dtype, terms) for var in reductions}

    def _store(self, result: Result, value: Var) -> None:
        self._need([value, *result.index.variables])
        buffer = self.partials.get(result.buffer, result.buffer)
        # A fold counts how often it runs. A plain store may rise to where its operands are.
        block = self.blocks[-1] if result.reduction else self._home(self._level(result))
        block.statements.append(Store(buffer, result.index, value, bool(result.reduction)))

    def _home(self, loops: frozenset[Var]) -> _Block:
        return next((b for b in reversed(self.blocks) if b.counter in loops), self.blocks[0])

    def _is_known(self, var: Var) -> bool:
        if var.op in ("constant", "counter") or any(var in block.known for block in self.blocks):
            return True
        if var in self.stored_rows:
            self.blocks[-1].statements.append(
                Let(var, Var("load", var.dtype, (), self.rows[var], self.row_index))
            )
            self.blocks[-1].known.add(var)
            return True
        return False

    def _need(self, wanted: Iterable[Var]) -> None:
        """Compute these, each part in the outermost loop that can."""
        for var in in_order(wanted, self._is_known):
            block = self._home(self.loops[var])
            block.statements.append(Let(var))
            block.known.add(var)
            if var in self.rows:
                block.statements.append(Store(self.rows[var], self.row_index, var))
                self.stored_rows.add(var)


def _over(buffer: Buffer) -> tuple[Loop, Index]:
    counter = Var("counter", dtypes.INT64, detail=buffer.size)
    return Loop(counter, min(8, 1 << (buffer.size - 1).bit_length())), Index.of(counter)


def _filled(partial: Buffer) -> Loop:
    loop, index = _over(partial)
    loop.body.append(Store(partial, index, identity(partial.combines, partial.dtype)))
    return loop


def _totalled(partial: Buffer, output: Buffer) -> Loop:
    loop, index = _over(partial)
    total = Var("total", partial.dtype, (), partial, index)
    loop.body.extend([Let(total), Store(output, index, total)])
    return loop
