"""A program as C for people to read: one thread, no vectors, the user's names, few temporaries."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from gkviz.ir import dtypes
from gkviz.ir.dtypes import DType
from gkviz.ir.names import Namer
from gkviz.runtime.codegen.c_names import COUNTERS, HELPERS, RESERVED, c_type, comment, identifier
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
from gkviz.runtime.codegen.scalars import Index, Var, identity

Text = tuple[str, int]  # an expression, and how tightly it binds

_LONGEST_FOLD = 48  # characters
_ATOM, _UNARY, _PRODUCT, _SUM, _CHOICE = 15, 14, 13, 12, 3
_INFIX = {
    **{"mul": ("*", _PRODUCT), "div": ("/", _PRODUCT), "rem": ("%", _PRODUCT)},
    **{"add": ("+", _SUM), "sub": ("-", _SUM), "shl": ("<<", 11), "shr": (">>", 11)},
    **{"lt": ("<", 10), "le": ("<=", 10), "gt": (">", 10), "ge": (">=", 10)},
    **{"eq": ("==", 9), "ne": ("!=", 9), "and": ("&", 8), "xor": ("^", 7), "or": ("|", 6)},
}


def print_c(program: Program, name: str, remarks: list[str]) -> str:
    return _Printer(program).listing(name, remarks)


def _mentions(statement: Statement) -> Iterator[Var]:
    """The variables that a statement reads itself, not counting those in its loops."""
    match statement:
        case Let(var, source):
            yield from (source or var).operands
        case Store(_, index, value):
            yield from (value, *index.variables)
        case Accumulate(reduction):
            yield from reduction.args


def _all_mentions(body: list[Statement]) -> Iterator[Var]:
    for statement in body:
        yield from _mentions(statement)
        if isinstance(statement, Loop | Reduce):
            yield from _all_mentions(
                (statement if isinstance(statement, Loop) else statement.loop).body
            )


class _Printer:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.namer = Namer(RESERVED)
        self.names: dict[Buffer | Var, str] = {}
        self.texts: dict[Var, Text] = {}
        self.lines: list[str] = []

    def listing(self, name: str, remarks: list[str]) -> str:
        program = self.program
        parameters = [f"const {c_type(b.dtype)} *{self.name(b)}" for b in program.inputs]
        parameters += [f"{c_type(b.dtype)} *{self.name(b)}" for b in program.outputs]
        for buffer in (*program.partials, *program.rows):
            dtype = _sum_dtype(buffer.combines, buffer.dtype)
            self.lines.append(f"  static {c_type(dtype)} {self.name(buffer)}[{buffer.size}];")
        self.statements([*program.body, *program.finish], 1)
        body = "\n".join(self.lines)
        head = f"void {name}({', '.join(parameters)}) {{"
        if len(head) > 90:
            head = f"void {name}(\n    " + ",\n    ".join(parameters) + ") {"
        used = head + body
        helpers = [code for helper, code in HELPERS.items() if re.search(rf"\b{helper}", used)]
        includes = [f"#include <{header}.h>" for header in ("math", "stdbool", "stdint")]
        return "\n".join([*map(comment, remarks), *includes, *helpers, "", head, body, "}", ""])

    def name(self, thing: Buffer | Var, default: str = "t") -> str:
        if thing not in self.names:
            self.names[thing] = self.namer.claim(identifier(thing.name) or default)
        return self.names[thing]

    def statements(self, body: list[Statement], depth: int) -> None:
        here = Counter(var for statement in body for var in _mentions(statement))
        anywhere = Counter(_all_mentions(body))
        stored = {s.value for s in body if isinstance(s, Store) and not s.folds}

        def write(line: str) -> None:
            self.lines.append("  " * depth + line)

        for statement in body:
            match statement:
                case Let(var, source):
                    text = self.expression(source or var)
                    is_plain = not var.name and len(text[0]) <= _LONGEST_FOLD and not source
                    used_once = here[var] == anywhere[var] == 1
                    if (is_plain and (used_once or var.index)) or (used_once and var in stored):
                        self.texts[var] = text
                    else:
                        write(f"{c_type(var.dtype)} {self.name(var)} = {text[0]};")
                        self.texts[var] = (self.name(var), _ATOM)
                case Store(buffer, index, value, folds):
                    place, x = f"{self.name(buffer)}[{self.index(index)[0]}]", self.text(value)[0]
                    x = f"to_bfloat16({x})" if buffer.dtype == dtypes.BFLOAT16 else x
                    write(_folding(buffer.combines, place, x) if folds else f"{place} = {x};")
                case Accumulate(var):
                    write(_folding(var.detail, self.name(var), self.text(var.args[0])[0]))
                case Loop():
                    self._loop(statement, depth)
                case Reduce(accumulators, loop):
                    for var in accumulators:
                        dtype, name = _sum_dtype(var.detail, var.dtype), self.name(var, var.detail)
                        write(
                            f"{c_type(dtype)} {name} = {self.text(identity(var.detail, dtype))[0]};"
                        )
                        self.texts[var] = (
                            (name, _ATOM)
                            if dtype == var.dtype
                            else (f"({c_type(var.dtype)}){name}", _UNARY)
                        )
                    self._loop(loop, depth)

    def _loop(self, loop: Loop, depth: int) -> None:
        i = COUNTERS[depth - 1]
        self.texts[loop.counter] = (i, _ATOM)
        shared = loop.shared and self.program.chunks > 1
        notes = ["shared by threads"] * shared + [f"{loop.lanes} at a time"] * (loop.lanes > 1)
        note = "  // " + ", ".join(notes) if notes else ""
        self.lines.append(
            "  " * depth + f"for (int64_t {i} = 0; {i} < {loop.extent}; {i}++) {{{note}"
        )
        self.statements(loop.body, depth + 1)
        self.lines.append("  " * depth + "}")

    def text(self, var: Var, binding: int = 0) -> Text:
        """A variable as an operand of something that binds this tightly."""
        text, own = _literal(var.detail, var.dtype) if var.op == "constant" else self.texts[var]
        return (text, own) if own >= binding else (f"({text})", _ATOM)

    def index(self, index: Index) -> Text:
        terms = [
            self.text(v, _PRODUCT)[0] if f == 1 else f"{f} * {self.text(v, _UNARY)[0]}"
            for v, f in index.terms
        ]
        terms += [str(index.offset)] if index.offset or not terms else []
        return " + ".join(terms).replace("+ -", "- "), _SUM if len(terms) > 1 or " " in terms[
            0
        ] or "-" in terms[0] else _ATOM

    def expression(self, var: Var) -> Text:
        if var.index is not None:
            return self.index(var.index) if var.op == "index" else self._load(var, var.index)
        text = self._operation(var)
        # C computes small integers as ints, and only a conversion makes them wrap around.
        wraps = (
            var.dtype.kind in "iu"
            and var.dtype.itemsize < 4
            and text[1] < _ATOM
            and var.op != "convert"
        )
        return (f"({c_type(var.dtype)})({text[0]})", _UNARY) if wraps else text

    def _load(self, var: Var, index: Index) -> Text:
        buffer = var.detail
        element: Text = f"{self.name(buffer)}[{self.index(index)[0]}]", _ATOM
        if buffer.dtype in dtypes.HALVES:
            is_brain = buffer.dtype == dtypes.BFLOAT16
            element = (
                (f"from_bfloat16({element[0]})", _ATOM)
                if is_brain
                else (f"(float){element[0]}", _UNARY)
            )
        return (
            (f"{self.text(var.args[0], _CHOICE + 1)[0]} ? {element[0]} : 0", _CHOICE)
            if var.args
            else element
        )

    def _operation(self, var: Var) -> Text:
        op, args = var.op, var.args
        if op in _INFIX:
            symbol, binding = _INFIX[op]
            # Brackets that C does not need, but that its readers do.
            left, right = (
                (_UNARY, _UNARY)
                if binding < 9 or binding == 11
                else (max(binding, 11), binding + 1)
            )
            return (
                f"{self.text(args[0], left)[0]} {symbol} {self.text(args[1], max(right, 11))[0]}",
                binding,
            )
        if op == "select":
            condition, a, b = (self.text(arg, _CHOICE + 1)[0] for arg in args)
            return f"{condition} ? {a} : {b}", _CHOICE
        prefixes = {
            "neg": "-",
            "not": "!" if var.dtype == dtypes.BOOL else "~",
            "convert": f"({c_type(var.dtype)})",
        }
        if op in prefixes:
            return prefixes[op] + self.text(args[0], _ATOM)[0], _UNARY
        listed = ", ".join(self.text(arg)[0] for arg in args)
        if op == "bitcast":
            return f"BITS_AS({c_type(var.dtype)}, {c_type(args[0].dtype)}, {listed})", _ATOM
        if op in ("max", "min") or op.startswith("round_"):
            return f"{op.upper() if op in ('max', 'min') else op}({listed})", _ATOM
        return f"{op}{'f' if var.dtype == dtypes.FLOAT32 else ''}({listed})", _ATOM


def _sum_dtype(kind: str, dtype: DType) -> DType:
    """One running sum stands for all lanes and chunks here, so it needs the precision."""
    return dtypes.FLOAT64 if kind == "sum" and dtypes.is_float(dtype) else dtype


def _folding(kind: str, total: str, x: str) -> str:
    if kind in ("sum", "prod"):
        return f"{total} {'+' if kind == 'sum' else '*'}= {x};"
    return f"{total} = {kind.upper()}({x}, {total});"


def _literal(value: float, dtype: DType) -> Text:
    if dtype == dtypes.BOOL:
        text = str(value).lower()
    elif not dtypes.is_float(dtype):
        is_lowest = dtype.itemsize >= 4 and dtype.kind == "i" and value == np.iinfo(dtype).min
        suffix = {dtypes.UINT32: "u", dtypes.UINT64: "ull"}.get(
            dtype, "ll" if dtype == dtypes.INT64 and abs(value) > 0xFFFF else ""
        )
        text = f"INT{8 * dtype.itemsize}_MIN" if is_lowest else f"{value}{suffix}"
    elif math.isfinite(value):
        text = str(dtype.type(value)) + ("f" if dtype == dtypes.FLOAT32 else "")
    else:
        text = "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
    return text, _UNARY if text.startswith("-") else _ATOM
