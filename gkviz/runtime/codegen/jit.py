"""Compiling LLVM IR for this CPU, with llvmlite."""

from __future__ import annotations

import ctypes
import threading
from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm

KERNELS_KEPT = 1024

_Entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p)  # a call through it releases the GIL
_compiling = threading.Lock()


class MachineCode:
    """The entry points of one compiled program. They are valid for as long as this lives."""

    def __init__(self, text: str) -> None:
        with _compiling:
            target, cpu, features = _host()
            module = llvm.parse_assembly(text)
            machine = target.create_target_machine(cpu, features, opt=2, jit=True)
            self._engine = llvm.create_mcjit_compiler(module, machine)  # it owns both from here
            self._engine.finalize_object()
            self.kernel = _Entry(self._engine.get_function_address("kernel"))
            finish = self._engine.get_function_address("finish")
            self.finish = _Entry(finish) if finish else None


compiled = lru_cache(maxsize=KERNELS_KEPT)(MachineCode)


@cache
def _host() -> tuple[Any, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system; the CPU's name implies them
        features = ""
    return llvm.Target.from_default_triple(), llvm.get_host_cpu_name(), features
