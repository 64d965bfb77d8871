"""Where an expression in CUDA C differs from one in the C listing."""

from __future__ import annotations

from abc import ABC

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType
from gkviz.ir.scalars import Operation, Rounded, Var
from gkviz.runtime.codegen.c_names import c_type
from gkviz.runtime.codegen.c_printer import ATOM, INFIX, UNARY, CPrinter, Text
from gkviz.runtime.codegen.cuda.words import HALVES, RESERVED
from gkviz.runtime.codegen.lower import Dataflow
from gkviz.runtime.codegen.variables import Buffer, Indexed

_BITCASTS = {dtypes.INT32: "__float_as_int", dtypes.FLOAT32: "__int_as_float"}


class CudaExpressions(CPrinter, ABC):
    def __init__(self, flow: Dataflow, *, named: bool) -> None:
        super().__init__(RESERVED, flow.names)
        self.named = named
        self._in_indices = {
            x for var in flow.variables if isinstance(var, Indexed) for x in var.index.variables
        }

    def wish(self, thing: Buffer | Var) -> str:
        words = super().wish(thing) if self.named else ""
        return f"v_{words}" if words.startswith("cuda") else words  # as CUDA's own macros do

    def may_fold(self, var: Var) -> bool:
        """Counters may have 32 bits. Any other term of an index is declared, and so has 64."""
        return var not in self._in_indices

    def widened(self, element: str, dtype: DType) -> Text:
        return f"{HALVES[dtype][1]}({element})", ATOM

    def narrowed(self, value: Var, dtype: DType) -> str:
        """`value` as memory holds it."""
        x = self.text(value)[0]
        if isinstance(value, Rounded) and value.half == dtype and value not in self.names:
            x = self.text(value.args[0])[0]  # narrowing rounds anyway
        return f"{HALVES[dtype][2]}({x})" if dtype in HALVES else x

    def operation(self, var: Operation) -> Text:
        op, dtype = var.opcode, var.dtype
        if op == "bitcast":
            return f"{_BITCASTS[dtype]}({self.text(var.args[0])[0]})", ATOM
        if op == "shr" and dtype == dtypes.INT64:  # a small literal or a counter has only 32 bits
            a, b = (self.text(arg, UNARY)[0] for arg in var.args)
            return f"(int64_t){a} >> {b}", INFIX[op][1]
        overflows = (dtype.kind == "i" or dtype == dtypes.UINT16) and dtype.itemsize > 1
        if overflows and op in ("add", "sub", "mul", "shl", "neg"):
            # C++ lets a compiler assume that signed integers never overflow. Unsigned ones wrap.
            unsigned = "uint64_t" if dtype == dtypes.INT64 else "uint32_t"
            a, *rest = (f"({unsigned}){self.text(arg, UNARY)[0]}" for arg in var.args)
            wrapped = f"{a} {INFIX[op][0]} {rest[0]}" if rest else f"-{a}"
            return f"({c_type(dtype)})({wrapped})", UNARY
        return super().operation(var)
