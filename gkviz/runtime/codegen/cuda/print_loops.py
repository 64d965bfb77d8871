"""Printing the loops of a launch, which say what rows and columns are a thread's own."""

from __future__ import annotations

from abc import ABC
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from gkviz.ir.scalars import Var
from gkviz.runtime.codegen.c_names import COUNTERS
from gkviz.runtime.codegen.c_printer import ATOM, Text
from gkviz.runtime.codegen.cuda.expressions import CudaExpressions
from gkviz.runtime.codegen.cuda.geometry import UNROLL
from gkviz.runtime.codegen.cuda.launches import Launch
from gkviz.runtime.codegen.cuda.packs import Packs
from gkviz.runtime.codegen.variables import Index, Indexed, LoopVar, extent, row_major


class CudaLoops(CudaExpressions, ABC):
    def __init__(self, launch: Launch, named: bool) -> None:
        super().__init__(launch.flow, named=named)
        self.launch, self.flow, self.geometry = launch, launch.flow, launch.geometry
        self.packs = Packs(launch)
        self.row = "row" if self.flow.inner else "n"
        self.int = "int" if _fits_32_bits(launch) else "int64_t"
        self.conditions: list[str] = []  # for writing anything here
        self._slot, self._in_pack = LoopVar(self.geometry.width), False
        self._flat: list[tuple[Var, Sequence[LoopVar]]] = []  # `row` and `column`, and their parts
        self._read: set[Var] = set()
        self.texts |= {launch.chunk: ("blockIdx.y", ATOM), launch.team: ("team", ATOM)}
        self.texts[self._slot] = ("slot", ATOM)
        for name, counters in ((self.row, self.flow.outer), ("column", self.flow.inner)):
            self._flat.append((LoopVar(extent(counters)), counters))
            self.texts[self._flat[-1][0]] = (name, ATOM)
        self._find_place()

    def _find_place(self) -> None:
        """Work out a thread's team and its lane."""
        g = self.geometry
        wide = "" if self.int == "int" else "(int64_t)"
        self.block, self.chunk = f"{wide}blockIdx.x", f"{wide}blockIdx.y"
        if g.lanes == 1 or g.teams == 1:
            self.in_block, self.lane = ("threadIdx.x", "") if g.lanes == 1 else ("", "threadIdx.x")
        elif g.interleaved:
            self.in_block, self.lane = f"threadIdx.x % {g.teams}", f"threadIdx.x / {g.teams}"
        else:
            self.in_block, self.lane = f"threadIdx.x / {g.lanes}", f"threadIdx.x % {g.lanes}"
        self.team = f"{self.block} * {g.teams} + {self.in_block}" if self.in_block else self.block

    def text(self, var: Var, binding: int = 0) -> Text:
        self._read.add(var)
        return super().text(var, binding)

    def index(self, index: Index) -> Text:
        """With `row` or `column` itself wherever its counters would only add up to it again."""
        per_slot = index.stride(self.packs.counter) if self.packs.counter and self._in_pack else 0
        for flat, counters in self._flat:
            step = index.stride(counters[-1]) if len(counters) > 1 else 0
            strides = [step * stride for stride in row_major([c.extent for c in counters])]
            if step and [index.stride(counter) for counter in counters] == strides:
                others = tuple(term for term in index.terms if term[0] not in counters)
                index = Index(others, index.offset) + Index.of(flat) * step
        return super().index(index + Index.of(self._slot) * per_slot if per_slot else index)

    @contextmanager
    def declaring(self, depth: int, counters: Mapping[Var, str]) -> Iterator[None]:
        """Before the code that the caller writes, declare those of `counters` that it reads."""
        start, read_before = len(self.lines), self._read.intersection(counters)
        self._read.difference_update(counters)
        yield
        self.lines[start:start] = [
            f"{'  ' * depth}const {self.int} {self.texts[counter][0]} = {value};"
            for counter, value in counters.items()
            if counter in self._read
        ]
        self._read |= read_before

    def row_parts(self) -> dict[Var, str]:
        return self._parts(self.row, self.flow.outer, COUNTERS)

    def column_parts(self) -> dict[Var, str]:
        return self._parts("column", self.flow.inner, COUNTERS[len(self.flow.outer) :])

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

    @contextmanager
    def rows(self) -> Iterator[None]:
        g, row = self.geometry, self.row
        if g.has_spare_teams or g.tiled:
            self._for(1, "turn", f"{self.block} * {g.teams * g.row_width}", g.rows, g.row_step)
            own = f"turn + {_times(g.row_width, self.in_block)}"
            if g.has_spare_teams:
                self.write(2, "// A team with no row left repeats the last one and writes nothing,")
                self.write(2, "// because its neighbours wait for it to take part.")
                self.write(2, f"const bool has_row = {own} < {g.rows};")
                own, self.conditions = f"has_row ? {own} : {g.rows - g.row_width}", ["has_row"]
            if self.flow.outer:
                self.write(2, f"const {self.int} row = {own};")
        else:
            if not self.flow.inner and g.turns > 1:
                self.write(1, f"#pragma unroll {min(g.turns, UNROLL)}")
            team = self.text(self.launch.team)[0] if self.flow.inner else self.team
            self._for(1, row, _times(g.row_width, team), g.rows, g.row_step)
        with self.declaring(2, self.row_parts()):
            yield
        self.write(1, "}")
        self.conditions = []

    @contextmanager
    def columns(self, depth: int) -> Iterator[None]:
        """Blocks that share a long row take turns along it. Those of a short one take a piece."""
        g = self.geometry
        first = [f"{self.chunk} * {g.span * (g.steps if g.unrolled else 1)}"] * (g.chunks > 1)
        first += [_times(g.column_width, "lane")] * (g.lanes > 1)
        if g.unrolled:  # an array stays in registers only if the compiler knows every index
            self.unrolled(depth, "step", g.steps)
            column = " + ".join([*first, _times(g.span, "step")])
            self.write(depth + 1, f"const {self.int} column = {column};")
            if g.columns % g.column_step:
                self.write(depth + 1, f"if (column >= {g.columns}) continue;")
        else:
            if g.steps >= UNROLL:
                self.write(depth, f"#pragma unroll {UNROLL}")
            self._for(depth, "column", " + ".join(first) or "0", g.columns, g.column_step)
        with self.declaring(depth + 1, self.column_parts()):
            yield
        self.write(depth, "}")

    @contextmanager
    def slots(self, depth: int) -> Iterator[None]:
        """Inside, an index is that of the slot. Outside, it is that of the pack's first one."""
        self.unrolled(depth, "slot", self.geometry.width)
        self._in_pack = True
        yield
        self._in_pack = False
        self.write(depth, "}")

    def unrolled(self, depth: int, counter: str, count: int) -> None:
        self.write(depth, "#pragma unroll")
        self.write(depth, f"for (int {counter} = 0; {counter} < {count}; {counter}++) {{")

    def _for(self, depth: int, counter: str, first: str, end: int, step: int) -> None:
        advance = f"{counter} += {step}" if step > 1 else f"{counter}++"
        self.write(depth, f"for ({self.int} {counter} = {first}; {counter} < {end}; {advance}) {{")


def _times(factor: int, text: str) -> str:
    if factor == 1:
        return text
    return f"{factor} * ({text})" if " " in text else f"{factor} * {text}"


def _fits_32_bits(launch: Launch) -> bool:
    """Whether counters and their sums do. A GPU needs several instructions for 64."""
    g = launch.geometry
    indices = [var.index for var in launch.flow.variables if isinstance(var, Indexed)]
    indices += [result.index for result in launch.flow.results]
    reaches = [
        abs(i.offset) + sum(abs(i.stride(c)) * c.extent for c in i.counters) for i in indices
    ]
    return max(g.rows + UNROLL * g.row_step, g.columns + UNROLL * g.column_step, *reaches) < 2**31
