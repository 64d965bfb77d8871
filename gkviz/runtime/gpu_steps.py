"""Running a generated kernel on a GPU, as a `cupy.RawKernel`.

CuPy's pool hands freed memory on to the next kernel, so nothing here is in the memory plan.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

from gkviz.fusion.kernels import Kernel
from gkviz.ir.sizes import Size
from gkviz.ir.types import substitute
from gkviz.runtime.codegen.cuda.launches import ALIGNMENT, GpuSchedule, gpu_schedule
from gkviz.runtime.codegen.cuda.print_cuda import OPTIONS, function_names, print_cuda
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
        self.code = lru_cache(LAYOUTS_KEPT)(partial(_code, cupy, kernel, sizes))

    def run(self, run: Run) -> None:
        cupy = run.interpreter.xp
        operands = [run.array(value) for value in self.reads]
        # CuPy passes bare pointers: a mismatch would read outside the arrays.
        assert [(x.shape, x.dtype) for x in operands] == self.operand_types
        operands = [x if _is_aligned(x) else x.copy() for x in operands]
        strides = tuple(tuple([step // x.itemsize for step in x.strides]) for x in operands)
        misaligned = tuple(i for i, x in enumerate(operands) if x.data.ptr % ALIGNMENT)
        schedule, functions = self.code(strides, misaligned)
        results = [cupy.empty(shape, dtype) for shape, dtype in self._results]
        flags = [cupy.zeros((), bool)] if schedule.checks_indices else []
        scratch = [cupy.empty((buffer.size,), buffer.dtype) for buffer in schedule.scratch]
        self.temporary_bytes = sum(array.nbytes for array in scratch)
        buffers = [*schedule.inputs, *schedule.outputs, *schedule.scratch]
        given = dict(zip(buffers, [*operands, *results, *flags, *scratch], strict=True))
        for function, launch in zip(functions, schedule.launches, strict=True):
            g = launch.geometry
            function((g.blocks, g.chunks), (g.threads,), tuple(given[b] for b in launch.arguments))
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
    schedule: GpuSchedule = field(compare=False)
    name: str = field(compare=False)


def _code(
    cupy: Any,
    kernel: Kernel,
    sizes: Mapping[str, Size],
    strides: Sequence[Sequence[int]],
    misaligned: Sequence[int],
) -> tuple[GpuSchedule, list[Any]]:
    schedule = gpu_schedule(lower(kernel, sizes, strides), misaligned)
    source = _Source(
        print_cuda(schedule, "kernel", named=False), schedule, f"kernel_{kernel.index}"
    )
    return schedule, _raw_kernels(cupy, source)


@lru_cache(_KERNELS_KEPT)
def _raw_kernels(cupy: Any, source: _Source) -> list[Any]:
    text = print_cuda(source.schedule, source.name)
    names = function_names(source.schedule, source.name)
    return [cupy.RawKernel(text, name, options=OPTIONS) for name in names]
