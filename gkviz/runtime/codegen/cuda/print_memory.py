"""Printing how elements come from memory and go back: in packs, a row ahead, or through tiles."""

from __future__ import annotations

from abc import ABC

from gkviz.arrays.dtypes import DType
from gkviz.ir.scalars import Var
from gkviz.runtime.codegen.c_names import c_type
from gkviz.runtime.codegen.c_printer import ATOM, folding
from gkviz.runtime.codegen.cuda.launches import Launch
from gkviz.runtime.codegen.cuda.print_loops import CudaLoops
from gkviz.runtime.codegen.cuda.rows import Keep, PackLoop, Write
from gkviz.runtime.codegen.cuda.tables import is_per_element, is_regular, transposed_loads
from gkviz.runtime.codegen.cuda.words import stored_type
from gkviz.runtime.codegen.loops import Let, Store
from gkviz.runtime.codegen.schedule import dependencies
from gkviz.runtime.codegen.variables import Buffer, Index, Load

_BANK_BYTES = 4


class CudaMemory(CudaLoops, ABC):
    def __init__(self, launch: Launch, named: bool) -> None:
        super().__init__(launch, named)
        self.ahead: dict[Load, str] = {}  # where an operand is that was read ahead for the row
        self.places: dict[Buffer | Load, str] = {}  # the registers that stand for an element

    def element(self, load: Load) -> str:
        return self.ahead.get(load) or self.places.get(load) or super().element(load)

    def _place(self, buffer: Buffer, index: Index) -> str:
        return f"{self.name(buffer)}[{self.index(index)[0]}]"

    def _claim(self, thing: Buffer | Var, ending: str) -> str:
        stem = self.name(thing) if isinstance(thing, Buffer) else self.wish(thing) or "t"
        return self.namer.claim(f"{stem}_{ending}")

    def pack_type(self, element: str) -> str:
        return f"Pack<{element}, {self.geometry.width}>"

    def _fetched(self, load: Load) -> str:
        place, width = self._place(load.buffer, load.index), self.geometry.width
        return f"load<{width}>(&{place})" if width > 1 else place

    def read_ahead(self, depth: int) -> None:
        """Start all the loads of a row at once, so that they wait for memory together."""
        g, (loops, _) = self.geometry, dependencies(self.flow)
        tiled = transposed_loads(self.flow) if g.tiled else []
        held = {
            load: self._claim(load.buffer, "row")
            for load in self.flow.variables
            if isinstance(load, Load) and is_regular(load) and load not in tiled
            if is_per_element(loops[load], self.flow)
            if g.width == 1 or self.packs.can_load(load)
        }
        for load, name in held.items():
            kind = stored_type(load.buffer.dtype)
            self.write(depth, f"{self.pack_type(kind) if g.width > 1 else kind} {name}[{g.steps}];")
            self.ahead[load] = f"{name}[step]" + "[slot]" * (g.width > 1)
        if held:
            with self.columns(depth):
                for load, name in held.items():
                    self.write(depth + 1, f"{name}[step] = {self._fetched(load)};")
        if tiled:
            self._fill_tiles(tiled, depth)

    def _fill_tiles(self, loads: list[Load], depth: int) -> None:
        g, inside = self.geometry, depth + 1
        length, names = g.steps * g.span, [self._claim(load.buffer, "tile") for load in loads]
        own = [f"{g.span} * step", f"{g.width} * lane + slot" if g.width > 1 else "lane"]
        self.write(depth, "// Neighbouring threads read down the columns, as they lie in memory.")
        self.write(depth, "// The padding puts a column's elements in different banks.")
        for load, name in zip(loads, names, strict=True):
            kind, padded = stored_type(load.buffer.dtype), length + _padding(load.buffer.dtype)
            self.write(depth, f"__shared__ {kind} {name}[{g.teams}][{padded}];")
            self.ahead[load] = f"{name}[{self.in_block}][{' + '.join(own)}]"
        if g.turns > 1:
            self.write(depth, "__syncthreads();  // the last tile has been used")
        self.unrolled(depth, "step", length // g.lanes)
        down, along = f"threadIdx.x % {g.teams}", f"{g.lanes} * step + threadIdx.x / {g.teams}"
        start = f"{self.chunk} * {length} + " * (g.chunks > 1)
        for name, value, end, unit in (
            ("row", f"turn + {down}", g.rows, g.teams),
            ("column", start + along, g.columns, length * g.chunks),
        ):
            value = f"{value} < {end} ? {value} : {end - 1}" if end % unit else value
            self.write(inside, f"const {self.int} {name} = {value};")
        with self.declaring(inside, self.row_parts() | self.column_parts()):
            for load, name in zip(loads, names, strict=True):
                element = self._place(load.buffer, load.index)
                self.write(inside, f"{name}[{down}][{along}] = {element};")
        self.write(depth, "}")
        self.write(depth, "__syncthreads();  // the tile is full")

    def pack_loop(self, loop: PackLoop, depth: int) -> None:
        """Load whole packs, compute slot by slot, and store whole packs."""
        stores = []
        for statement in loop.body:
            match statement:
                case Let(Load() as load) if load not in self.ahead and self.packs.can_load(load):
                    value = self._fetched(load)
                    for guard in load.args:
                        empty = self.pack_type(stored_type(load.buffer.dtype))
                        value = f"{self.text(guard, ATOM)[0]} ? {value} : {empty}()"
                    self._declare_pack(load.buffer, load, depth, f" = {value}")
                case Keep(buffer, _, var):
                    name = self._claim(var, "pack")
                    self.write(depth, f"{self.pack_type(c_type(var.dtype))} {name};")
                    self.places[buffer] = f"{name}[slot]"
                case Write(buffer, index, folds=None) if self.packs.is_aligned(index):
                    stores.append((statement, self._declare_pack(buffer, buffer, depth)))
        with self.slots(depth):
            self.statements(loop.body, depth + 1)
        for write, name in stores:
            place = self._place(write.buffer, write.index)
            self._write_if(depth, self._conditions(write), f"store(&{place}, {name});")

    def _declare_pack(
        self, buffer: Buffer, element: Buffer | Load, depth: int, start: str = ""
    ) -> str:
        name = self._claim(buffer, "pack")
        self.write(depth, f"{self.pack_type(stored_type(buffer.dtype))} {name}{start};")
        self.places[element] = f"{name}[slot]"
        return name

    def store(self, store: Store, depth: int) -> None:
        buffer = store.buffer
        if isinstance(store, Keep):
            self.write(depth, f"{self.places[buffer]} = {self.text(store.value)[0]};")
            self.texts[store.value] = (self.places[buffer], ATOM)
            return
        assert isinstance(store, Write)
        x = self.narrowed(store.value, buffer.dtype)
        if self.flow.checks_indices and buffer is self.flow.outputs[-1]:
            self._write_if(depth, [x], f"*{self.name(buffer)} = true;")
        elif store.folds:
            self._write_if(depth, self.conditions, folding(store.folds, self.places[buffer], x))
        elif buffer in self.places:
            self.write(depth, f"{self.places[buffer]} = {x};")
        else:
            place = self._place(buffer, store.index)
            self._write_if(depth, self._conditions(store), f"{place} = {x};")

    def _conditions(self, write: Write) -> list[str]:
        """Which of the threads that come to a store are to make it."""
        lane = ["lane == 0"] * (write.per_row and self.geometry.lanes > 1)
        at_zero = [f"{self.index(Index.of(counter))[0]} == 0" for counter in write.at_zero]
        return [*self.conditions, *lane, *at_zero]

    def _write_if(self, depth: int, conditions: list[str], line: str) -> None:
        self.write(depth, f"if ({' && '.join(conditions)}) {line}" if conditions else line)


def _padding(dtype: DType) -> int:
    return max(1, _BANK_BYTES // dtype.itemsize)
