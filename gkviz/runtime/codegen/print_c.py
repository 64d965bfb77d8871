"""A schedule as C for people to read: one thread, no vectors, the user's names, few temporaries."""

from __future__ import annotations

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType
from gkviz.ir.scalars import Combiner
from gkviz.runtime.codegen.c_names import COUNTERS, HELPERS, RESERVED, c_type, comment
from gkviz.runtime.codegen.c_printer import ATOM, UNARY, CPrinter, Text, folding, needed
from gkviz.runtime.codegen.loops import Loop, Reduce, Schedule, Store
from gkviz.runtime.codegen.variables import Partials


def print_c(schedule: Schedule, name: str, remarks: list[str]) -> str:
    return _Printer(schedule).listing(name, remarks)


class _Printer(CPrinter):
    def __init__(self, schedule: Schedule) -> None:
        super().__init__(RESERVED, schedule.names)
        self.schedule = schedule

    def listing(self, name: str, remarks: list[str]) -> str:
        schedule = self.schedule
        parameters = [f"const {c_type(b.dtype)} *{self.name(b)}" for b in schedule.inputs]
        parameters += [f"{c_type(b.dtype)} *{self.name(b)}" for b in schedule.outputs]
        for buffer in (*schedule.partials, *schedule.rows):
            dtype = (
                _sum_dtype(buffer.kind, buffer.dtype)
                if isinstance(buffer, Partials)
                else buffer.dtype
            )
            self.lines.append(f"  static {c_type(dtype)} {self.name(buffer)}[{buffer.size}];")
        self.statements([*schedule.body, *schedule.finish], 1)
        body = "\n".join(self.lines)
        head = f"void {name}({', '.join(parameters)}) {{"
        if len(head) > 90:
            head = f"void {name}(\n    " + ",\n    ".join(parameters) + ") {"
        helpers = needed(HELPERS, head + body)
        includes = [f"#include <{header}.h>" for header in ("math", "stdbool", "stdint")]
        return "\n".join([*map(comment, remarks), *includes, *helpers, "", head, body, "}", ""])

    def store(self, store: Store, depth: int) -> None:
        buffer, x = store.buffer, self.text(store.value)[0]
        place = f"{self.name(buffer)}[{self.index(store.index)[0]}]"
        x = f"to_bfloat16({x})" if buffer.dtype == dtypes.BFLOAT16 else x
        self.write(depth, folding(store.folds, place, x) if store.folds else f"{place} = {x};")

    def reduce(self, reduce: Reduce, depth: int) -> None:
        for var in reduce.accumulators:
            self.start(var, _sum_dtype(var.kind, var.dtype), depth)
        self.loop(reduce.loop, depth)

    def loop(self, loop: Loop, depth: int) -> None:
        i = COUNTERS[depth - 1]
        self.texts[loop.counter] = (i, ATOM)
        shared = loop.shared and self.schedule.chunks > 1
        notes = ["shared by threads"] * shared + [f"{loop.lanes} at a time"] * (loop.lanes > 1)
        note = "  // " + ", ".join(notes) if notes else ""
        self.write(depth, f"for (int64_t {i} = 0; {i} < {loop.counter.extent}; {i}++) {{{note}")
        self.statements(loop.body, depth + 1)
        self.write(depth, "}")

    def widened(self, element: str, dtype: DType) -> Text:
        if dtype == dtypes.BFLOAT16:
            return f"from_bfloat16({element})", ATOM
        return f"(float){element}", UNARY


def _sum_dtype(kind: Combiner, dtype: DType) -> DType:
    """One running sum stands for all lanes and chunks here, so it needs the precision."""
    return dtypes.FLOAT64 if kind == "sum" and dtypes.is_float(dtype) else dtype
