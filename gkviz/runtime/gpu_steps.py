"""Running a generated kernel on a GPU, as a `cupy.RawKernel`.

CuPy's pool hands freed memory on to the next kernel, so nothing here is in the memory plan.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from gkviz.fusion.kernels import Kernel
from gkviz.ir.sizes import Size
from gkviz.ir.types import substitute
from gkviz.runtime.codegen.cuda.launches import launches
from gkviz.runtime.codegen.cuda.print_cuda import OPTIONS, function_names, print_cuda
from gkviz.runtime.codegen.cuda.stages import Stages, stage
from gkviz.runtime.codegen.lower import lower
from gkviz.runtime.memory import Placed
from gkviz.runtime.steps import LAYOUTS_KEPT, Run, Step

_KERNELS_KEPT = 1024


class RawKernelStep(Step):
    """Launches CUDA C that was printed for these sizes and the operands' strides."""

    def __init__(self, kernel: Kernel, sizes: Mapping[str, Size], cupy: Any) -> None:
        super().__init__(kernel, sizes)
        self.operand_types, self._results = (
            [(tuple(substitute(value.type.dims, sizes)), value.dtype) for value in values]
            for values in (self.reads, self.writes)
        )
        self.code = lru_cache(LAYOUTS_KEPT)(lambda strides: _code(cupy, kernel, sizes, strides))

    def run(self, run: Run) -> None:
        cupy = run.interpreter.xp
        operands = [run.array(value) for value in self.reads]
        # CuPy passes bare pointers: a mismatch would read outside the arrays.
        assert [(x.shape, x.dtype) for x in operands] == self.operand_types
        operands = [x if _is_aligned(x) else x.copy() for x in operands]
        strides = tuple(tuple([step // x.itemsize for step in x.strides]) for x in operands)
        stages, functions = self.code(strides)
        results = [cupy.empty(shape, dtype) for shape, dtype in self._results]
        flags = [cupy.zeros((), bool)] if stages.checks_indices else []
        scratch = [cupy.empty((buffer.size,), buffer.dtype) for buffer in stages.scratch]
        self.temporary_bytes = sum(array.nbytes for array in scratch)
        planned = launches(stages, [*operands, *results, *flags, *scratch])
        for function, launch in zip(functions, planned, strict=True):
            function(launch.grid, launch.block, launch.arguments)
        if any(flags):  # reading it waits for the GPU
            self.evaluate(run, self.kernel.nodes)  # raises, and names the index and the line
        run.memory.update(zip(self.writes, map(Placed.of, results), strict=True))


def _is_aligned(array: Any) -> bool:
    size = array.itemsize
    return not (array.data.ptr % size or any(step % size for step in array.strides))


@dataclass(frozen=True)
class _Source:
    """Equal for kernels that differ only in names, so that a model's layers compile once."""

    structure: str
    stages: Stages = field(compare=False)
    name: str = field(compare=False)


def _code(
    cupy: Any, kernel: Kernel, sizes: Mapping[str, Size], strides: Sequence[Sequence[int]]
) -> tuple[Stages, list[Any]]:
    stages = stage(lower(kernel, sizes, strides))
    source = _Source(print_cuda(stages, "kernel", named=False), stages, f"kernel_{kernel.index}")
    return stages, _raw_kernels(cupy, source)


@lru_cache(_KERNELS_KEPT)
def _raw_kernels(cupy: Any, source: _Source) -> list[Any]:
    text = print_cuda(source.stages, source.name)
    names = function_names(source.stages, source.name)
    return [cupy.RawKernel(text, name, options=OPTIONS) for name in names]
