"""Where an expression in CUDA C differs from one in the C listing."""

from __future__ import annotations

from abc import ABC

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType
from gkviz.runtime.codegen.c_names import c_type
from gkviz.runtime.codegen.c_printer import ATOM, INFIX, UNARY, CPrinter, Text
from gkviz.runtime.codegen.cuda.words import HALVES, RESERVED, identifier
from gkviz.runtime.codegen.loops import Buffer
from gkviz.runtime.codegen.scalars import Var

_BITCASTS = {dtypes.INT32: "__float_as_int", dtypes.FLOAT32: "__int_as_float"}


class CudaExpressions(CPrinter, ABC):
    def __init__(self, variables: list[Var], *, named: bool) -> None:
        super().__init__(RESERVED)
        self.named = named
        self._in_indices = {term for var in variables if var.index for term in var.index.variables}

    def wish(self, thing: Buffer | Var) -> str:
        return identifier(thing.name) if self.named else ""

    def may_fold(self, var: Var) -> bool:
        """Counters may have 32 bits. Any other term of an index is declared, and so has 64."""
        return var not in self._in_indices

    def widened(self, element: str, dtype: DType) -> Text:
        return f"{HALVES[dtype][1]}({element})", ATOM

    def narrowed(self, value: Var, dtype: DType) -> str:
        """`value` as memory holds it."""
        x = self.text(value)[0]
        if value.op == f"round_{dtype}" and value not in self.names:  # narrowing rounds anyway
            x = self.text(value.args[0])[0]
        return f"{HALVES[dtype][2]}({x})" if dtype in HALVES else x

    def operation(self, var: Var) -> Text:
        op, dtype = var.op, var.dtype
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
