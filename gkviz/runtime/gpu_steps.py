"""Running a plan on a GPU: each generated kernel as a `cupy.RawKernel`, and the rest op by op.

CuPy's pool hands freed memory on to the next kernel, so there is no memory plan here.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from gkviz.fusion.kernels import Kernel, read, written
from gkviz.ir.graph import Graph
from gkviz.ir.records import Node, Value
from gkviz.ir.sizes import Size
from gkviz.ir.types import substitute
from gkviz.runtime.codegen.cuda.launches import launches
from gkviz.runtime.codegen.cuda.print_cuda import OPTIONS, function_names, print_cuda
from gkviz.runtime.codegen.cuda.stages import Stages, stage
from gkviz.runtime.codegen.lower import lower
from gkviz.runtime.interpreter import Interpreter, last_uses
from gkviz.runtime.steps import LAYOUTS_KEPT, has_empty_value

_KERNELS_KEPT = 1024

Arrays = dict[Value, Any]


@dataclass
class GpuRun:
    """The state of one call."""

    interpreter: Interpreter
    memory: Arrays

    def array(self, value: Value) -> Any:
        return self.interpreter.read(value, self.memory)


class GpuStep:
    """Runs a kernel op by op with CuPy, which is how products get to cuBLAS."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.reads = read(kernel.nodes)
        self.writes = written(kernel.graph, kernel.nodes)
        self.temporary_bytes = 0  # what its last run needed besides, as far as it could see

    def run(self, run: GpuRun) -> None:
        arrays = self.evaluate(run, self.kernel.nodes)
        run.memory.update((value, arrays[value]) for value in self.writes)

    def evaluate(self, run: GpuRun, nodes: Sequence[Node]) -> Arrays:
        arrays = {value: run.array(value) for value in self.reads}
        for node in nodes:
            run.interpreter.step(node, arrays)
        return arrays


class RawKernelStep(GpuStep):
    """Launches CUDA C that was printed for these sizes and the operands' strides."""

    def __init__(self, kernel: Kernel, sizes: Mapping[str, Size], cupy: Any) -> None:
        super().__init__(kernel)
        self.operand_types, self._results = (
            [(tuple(substitute(value.type.dims, sizes)), value.dtype) for value in values]
            for values in (self.reads, self.writes)
        )
        self.code = lru_cache(LAYOUTS_KEPT)(lambda strides: _code(cupy, kernel, sizes, strides))

    def run(self, run: GpuRun) -> None:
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
        run.memory.update(zip(self.writes, results, strict=True))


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


class GpuExecutable:
    """A plan at one set of sizes: a step per kernel."""

    def __init__(
        self, graph: Graph, kernels: Sequence[Kernel], sizes: Mapping[str, Size], cupy: Any
    ) -> None:
        self.graph = graph
        self.steps = [
            RawKernelStep(kernel, sizes, cupy)
            if kernel.kind == "generated"
            and not (kernel.only_views or has_empty_value(kernel, sizes))
            else GpuStep(kernel)
            for kernel in kernels
        ]
        after = dict(zip(graph.nodes, last_uses(graph), strict=True))
        self.finished = [
            [v for node in step.kernel.nodes for v in after[node] if v in step.reads]
            for step in self.steps
        ]

    def run(
        self,
        interpreter: Interpreter,
        arguments: Mapping[Value, Any],
        watcher: Callable[[GpuStep, GpuRun], None] | None = None,
    ) -> list[Any]:
        """The graph's outputs. A `watcher` gets to run each step itself."""
        run = GpuRun(interpreter, dict(arguments))
        for step, finished in zip(self.steps, self.finished, strict=True):
            if watcher:
                watcher(step, run)
            else:
                step.run(run)
            for value in finished:
                del run.memory[value]
        results = [run.array(value) for value in self.graph.outputs]
        return interpreter.hand_over(self.graph, results, set(map(id, arguments.values())))
