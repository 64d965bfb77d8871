"""A kernel as CUDA C, with a function for each launch. What is read is what runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from gkviz.ir.scalars import Var
from gkviz.runtime.codegen.c_names import COUNTERS, c_type
from gkviz.runtime.codegen.c_printer import ATOM, Text, folding, needed
from gkviz.runtime.codegen.cuda.expressions import CudaExpressions
from gkviz.runtime.codegen.cuda.geometry import UNROLL, WARP, Geometry
from gkviz.runtime.codegen.cuda.launches import GpuSchedule, Launch
from gkviz.runtime.codegen.cuda.rows import Write, row_statements
from gkviz.runtime.codegen.cuda.words import HELPERS, stored_type
from gkviz.runtime.codegen.loops import Loop, Reduce, Store
from gkviz.runtime.codegen.schedule import accumulator
from gkviz.runtime.codegen.variables import (
    Buffer,
    Index,
    Indexed,
    LoopVar,
    extent,
    identity,
    row_major,
)

OPTIONS = ("--fmad=false",)  # a multiplication and an addition round once each, as op by op


def function_names(schedule: GpuSchedule, name: str) -> list[str]:
    return [name, *(f"{name}_launch_{n + 1}" for n in range(1, len(schedule.launches)))]


def print_cuda(schedule: GpuSchedule, name: str, *, named: bool = True) -> str:
    """Unless `named`, the user's names are left out, so that kernels alike give the same text."""
    pairs = zip(schedule.launches, function_names(schedule, name), strict=True)
    code = "\n".join(_Printer(launch, named).function(function) for launch, function in pairs)
    return "\n".join([f"// Compile with {' '.join(OPTIONS)}.", *needed(HELPERS, code), code, ""])


def _explanation(geometry: Geometry) -> list[str]:
    g = geometry
    grid = f"dim3({g.blocks}, {g.chunks})" if g.chunks > 1 else g.blocks
    launch = f"Launched as <<<{grid}, {g.threads}>>>"
    if g.columns == 1:
        return [f"{launch}. Neighbouring threads take neighbouring elements."]
    rows = "The one row" if g.rows == 1 else f"Each of {g.rows} rows"
    lines = [f"{launch}.", f"{rows}, of {g.columns} elements, goes to {_team_text(g)}."]
    if g.interleaved:
        lines.append("The rows lie side by side in memory, so neighbouring threads take one each.")
    if g.chunks > 1:
        lines.append(f"{g.chunks} blocks share a row, and the next launch combines what they find.")
    return lines


def _team_text(g: Geometry) -> str:
    usual = {g.threads: "a block", WARP: "a warp", 1: "one thread"}
    if g.lanes in usual and not g.interleaved:
        return usual[g.lanes]
    return f"a team of {g.lanes} threads"


class _Printer(CudaExpressions):
    def __init__(self, launch: Launch, named: bool) -> None:
        super().__init__(launch.flow, named=named)
        self.launch, self.flow, self.geometry = launch, launch.flow, launch.geometry
        self.row = "row" if self.flow.inner else "n"
        self.int = "int" if _fits_32_bits(launch) else "int64_t"
        self.accumulators: dict[Buffer, str] = {}
        self.flat: list[tuple[Var, Sequence[LoopVar]]] = []  # `row` and `column`, and their parts
        self.read: set[Var] = set()
        self.texts |= {launch.chunk: ("blockIdx.y", ATOM), launch.team: ("team", ATOM)}
        for name, counters in ((self.row, self.flow.outer), ("column", self.flow.inner)):
            self.flat.append((LoopVar(extent(counters)), counters))
            self.texts[self.flat[-1][0]] = (name, ATOM)

    def function(self, name: str) -> str:
        parameters = [
            "const " * (b in self.flow.inputs)
            + f"{stored_type(b.dtype)} *__restrict__ {self.name(b)}"
            for b in self.launch.arguments
        ]
        lane = self._find_place()
        with self._declaring(1, {self.launch.team: self.team}):
            if self.geometry.lanes > 1:
                self.write(1, f"const int lane = {lane};")
            self._start_accumulators()
            self._rows()
            self._leave_accumulators()
        head = f'extern "C" __global__ void __launch_bounds__({self.geometry.threads}) {name}('
        remarks = [f"// {line}" for line in _explanation(self.geometry)]
        declared = ",".join(f"\n    {parameter}" for parameter in parameters)
        return "\n".join(["", *remarks, f"{head}{declared}) {{", *self.lines, "}"])

    def text(self, var: Var, binding: int = 0) -> Text:
        self.read.add(var)
        return super().text(var, binding)

    @contextmanager
    def _declaring(self, depth: int, counters: Mapping[Var, str]) -> Iterator[None]:
        """Before the code that the caller writes, declare those of `counters` that it reads."""
        start = len(self.lines)
        self.read.difference_update(counters)
        yield
        self.lines[start:start] = [
            f"{'  ' * depth}const {self.int} {self.texts[counter][0]} = {value};"
            for counter, value in counters.items()
            if counter in self.read
        ]

    def _find_place(self) -> str:
        """Work out a thread's team, and return its lane."""
        g = self.geometry
        block = "blockIdx.x" if self.int == "int" else "(int64_t)blockIdx.x"
        if g.lanes == 1 or g.teams == 1:
            in_block, lane = ("threadIdx.x", "0") if g.lanes == 1 else ("", "threadIdx.x")
        elif g.interleaved:
            in_block, lane = f"threadIdx.x % {g.teams}", f"threadIdx.x / {g.teams}"
        else:
            in_block, lane = f"threadIdx.x / {g.lanes}", f"threadIdx.x % {g.lanes}"
        self.first = f"{block} * {g.teams}"
        self.team = f"{self.first} + {in_block}" if in_block else block
        self.in_block = in_block
        return lane

    def _rows(self) -> None:
        g, row = self.geometry, self.row
        if g.has_spare_teams:
            self.write(1, "// A team with no row left repeats the last one and writes nothing,")
            self.write(1, "// because its neighbours wait for it to take part in their reductions.")
            self._for(1, "turn", self.first, g.rows, g.row_step)
            own = f"turn + {self.in_block}"
            self.write(2, f"const bool has_row = {own} < {g.rows};")
            if self.flow.outer:
                self.write(2, f"const {self.int} row = has_row ? {own} : {g.rows - 1};")
        else:
            if not self.flow.inner and g.rows_per_team >= UNROLL:
                self.write(1, f"#pragma unroll {UNROLL}")
            first = self.text(self.launch.team)[0] if self.flow.inner else self.team
            self._for(1, row, first, g.rows, g.row_step)
        with self._declaring(2, self._parts(row, self.flow.outer, COUNTERS)):
            self.statements(row_statements(self.launch), 2)
        self.write(1, "}")

    def _for(self, depth: int, counter: str, first: str, end: int, step: int) -> None:
        advance = f"{counter} += {step}" if step > 1 else f"{counter}++"
        self.write(depth, f"for ({self.int} {counter} = {first}; {counter} < {end}; {advance}) {{")

    def _parts(self, flat: str, counters: Sequence[LoopVar], names: list[str]) -> dict[Var, str]:
        """Recover the counters of nested loops from the one that stands for them all."""
        if len(counters) == 1:
            self.texts[counters[0]] = (flat, ATOM)
            return {}
        parts: dict[Var, str] = {}
        strides = row_major([counter.extent for counter in counters])
        for counter, stride, name in zip(counters, strides, names, strict=False):
            part = f"{flat} / {stride}" if stride > 1 else flat
            parts[counter] = part + f" % {counter.extent}" * (counter is not counters[0])
            self.texts[counter] = (name, ATOM)
        return parts

    def index(self, index: Index) -> Text:
        """With `row` or `column` itself wherever its counters would only add up to it again."""
        for flat, counters in self.flat:
            step = index.stride(counters[-1]) if len(counters) > 1 else 0
            strides = [step * stride for stride in row_major([c.extent for c in counters])]
            if step and [index.stride(counter) for counter in counters] == strides:
                others = tuple(term for term in index.terms if term[0] not in counters)
                index = Index(others, index.offset) + Index.of(flat) * step
        return super().index(index)

    def reduce(self, reduce: Reduce, depth: int) -> None:
        g = self.geometry
        for var, dtype in reduce.accumulators.items():
            self.start(var, dtype, depth)
        self.loop(reduce.loop, depth)
        if g.interleaved:
            across = f"across_team<{g.lanes}, {g.teams}>"
        elif g.lanes <= WARP:
            across = f"across_warp<{g.lanes}>"
        else:
            across = f"across_block<{g.lanes // WARP}>"
        for var in reduce.accumulators if g.lanes > 1 else ():
            total = self.name(var)
            self.write(depth, f"{total} = {across}({total}, {var.kind.capitalize()}());")

    def loop(self, loop: Loop, depth: int) -> None:
        with self._columns(depth):
            self.statements(loop.body, depth + 1)

    @contextmanager
    def _columns(self, depth: int) -> Iterator[None]:
        g = self.geometry
        first = "lane" if g.lanes > 1 else "0"
        first = f"blockIdx.y * {g.lanes} + {first}" if g.chunks > 1 else first
        if self.accumulators:  # an array stays in registers only if the compiler knows every index
            self.write(depth, "#pragma unroll")
            self._for(depth, "step", "0", g.columns_per_lane, 1)
            self.write(depth + 1, f"const {self.int} column = {g.lanes} * step + {first};")
            if g.columns % g.lanes:
                self.write(depth + 1, f"if (column >= {g.columns}) continue;")
        else:
            if g.columns_per_lane >= UNROLL:
                self.write(depth, f"#pragma unroll {UNROLL}")
            self._for(depth, "column", first, g.columns, g.column_step)
        names = COUNTERS[len(self.flow.outer) :]
        with self._declaring(depth + 1, self._parts("column", self.flow.inner, names)):
            yield
        self.write(depth, "}")

    def store(self, store: Store, depth: int) -> None:
        assert isinstance(store, Write)
        g, buffer = self.geometry, store.buffer
        if self.flow.checks_indices and buffer is self.flow.outputs[-1]:
            self.write(depth, f"if ({self.text(store.value)[0]}) *{self.name(buffer)} = true;")
            return
        only = ["has_row"] * g.has_spare_teams + ["lane == 0"] * (store.per_row and g.lanes > 1)
        only += [f"{self.text(counter)[0]} == 0" for counter in store.at_zero]
        x = self.narrowed(store.value, buffer.dtype)
        if store.folds:
            line = folding(store.folds, f"{self.accumulators[buffer]}[step]", x)
        else:
            line = f"{self.name(buffer)}[{self.index(store.index)[0]}] = {x};"
        self.write(depth, f"if ({' && '.join(only)}) {line}" if only else line)

    def _start_accumulators(self) -> None:
        count = self.geometry.columns_per_lane
        for result, kind in ((r, r.reduction) for r in self.flow.results if r.reduction):
            wish = self.name(result.buffer).removesuffix("_partial")
            self.accumulators[result.buffer] = name = self.namer.claim(f"{wish}_acc")
            dtype = accumulator(kind, result.value.dtype, self.geometry.rows_per_team)
            first = self.text(identity(kind, dtype))[0]
            self.write(1, f"{c_type(dtype)} {name}[{count}];  // for each of this lane's columns")
            self.write(1, f"for (int step = 0; step < {count}; step++) {name}[step] = {first};")

    def _leave_accumulators(self) -> None:
        if self.accumulators:
            self.write(1, "// Each team leaves a row of partial results, for the next launch.")
            with self._columns(1):
                for result in (result for result in self.flow.results if result.reduction):
                    place = f"{self.name(result.buffer)}[{self.index(result.index)[0]}]"
                    self.write(2, f"{place} = {self.accumulators[result.buffer]}[step];")


def _fits_32_bits(launch: Launch) -> bool:
    """Whether counters and their sums do. A GPU needs several instructions for 64."""
    g = launch.geometry
    indices = [var.index for var in launch.flow.variables if isinstance(var, Indexed)]
    indices += [result.index for result in launch.flow.results]
    reaches = [
        abs(i.offset) + sum(abs(i.stride(c)) * c.extent for c in i.counters) for i in indices
    ]
    return max(g.rows + UNROLL * g.row_step, g.columns + UNROLL * g.column_step, *reaches) < 2**31
