"""Running a plan: its kernels in order, specialised for the sizes of the call."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from gkviz.arrays.backends import backend_of
from gkviz.base.quiet import quiet
from gkviz.fusion.kernels import Kernel, view_chain
from gkviz.fusion.plan import Plan
from gkviz.ir.estimate import remember_call
from gkviz.ir.graph import Graph
from gkviz.ir.records import Value
from gkviz.ir.sizes import Size
from gkviz.runtime.budget import within_memory
from gkviz.runtime.gpu_steps import RawKernelStep
from gkviz.runtime.interpreter import Interpreter, prepare
from gkviz.runtime.liveness import finished_after
from gkviz.runtime.memory import Layout, Placed, allocate
from gkviz.runtime.steps import GeneratedStep, MatmulStep, Run, Step, has_empty_value
from gkviz.runtime.threads import blas, thread_count

SIZES_KEPT = 16  # sets of sizes, per plan

Watcher = Callable[[Step, Run], None]


def step_for(kernel: Kernel, sizes: Mapping[str, Size], xp: Any) -> Step:
    if kernel.only_views or has_empty_value(kernel, sizes):  # there is no loop to generate
        return Step(kernel, sizes)
    if kernel.kind == "generated":
        return GeneratedStep(kernel, sizes) if xp is np else RawKernelStep(kernel, sizes, xp)
    return (MatmulStep if xp is np and MatmulStep.suits(kernel, sizes) else Step)(kernel, sizes)


class Executable:
    """A plan at one set of sizes: a step per kernel, and a place for each value that they pass."""

    def __init__(
        self, graph: Graph, kernels: Sequence[Kernel], sizes: Mapping[str, Size], xp: Any
    ) -> None:
        self.graph, self.sizes = graph, sizes
        self.steps = [step_for(kernel, sizes, xp) for kernel in kernels]
        arrays = (v for v in graph.values.values() if isinstance(v.data, np.ndarray))
        # On a GPU a view, like a read-only array, tells whoever would return it to make a copy.
        self.constants = {v: Placed.of(backend_of(xp).resident(v.data).view()) for v in arrays}
        # A view that a step only makes strides for keeps the memory of what it views.
        self.bases: dict[Value, Value] = {}
        for step in self.steps:
            for value in step.writes if step.kernel.only_views else ():
                stored = (v for v in view_chain(graph, value)[1:] if v in step.reads)
                source = next(stored, value)
                self.bases[value] = self.bases.get(source, source)
        self.uses_blas = xp is np and not all(
            isinstance(step, GeneratedStep) for step in self.steps
        )
        touched = [(*step.reads, *step.writes) for step in self.steps]
        self.finished = finished_after(touched, graph.outputs, self.bases)
        self.shapes = {value: step.shape(value) for step in self.steps for value in step.planned}
        self.offsets: dict[Value, int] = {}
        self.arena_bytes = self._lay_out()

    def _lay_out(self) -> int:
        """Place the intermediates. What the caller gets is allocated afresh by every call."""
        returned = {self.bases.get(value, value) for value in self.graph.outputs}
        layout, spans = Layout(), {}
        for step, finished in zip(self.steps, self.finished, strict=True):
            for value in step.planned:
                if value not in returned:
                    spans[value] = layout.take(self.bytes(value))
            for value in finished:
                if value in spans:
                    layout.give_back(spans[value])
        self.offsets = {value: start for value, (start, _) in spans.items()}
        return layout.size

    def bytes(self, value: Value) -> int:
        return math.prod(self.shapes[value]) * value.dtype.itemsize

    def run(
        self,
        arrays: Mapping[Value, Any],
        interpreter: Interpreter,
        threads: int,
        arena: Placed,
        watcher: Watcher | None,
    ) -> list[np.ndarray]:
        def place(value: Value) -> Placed:
            offset = self.offsets.get(value)
            block = arena if offset is not None else allocate(self.bytes(value))
            array = np.ndarray(self.shapes[value], value.dtype, block.array, offset or 0)
            return Placed(array, block.address + (offset or 0))

        memory = self.constants | {value: Placed.of(array) for value, array in arrays.items()}
        run = Run(memory, interpreter, threads, arena, place)
        for step, finished in zip(self.steps, self.finished, strict=True):
            if watcher:
                watcher(step, run)
            else:
                step.run(run)
            for value in finished:
                del memory[value]
        return self._results(run, arrays)

    def _results(self, run: Run, arguments: Mapping[Value, Any]) -> list[np.ndarray]:
        """The outputs. The caller may write to them, so they must share memory with nothing."""
        results: list[np.ndarray] = []
        taken = {id(array) for array in arguments.values()}
        if run.interpreter.xp is not np:
            arrays = {value: buffer.array for value, buffer in run.memory.items()}
            outputs = [run.interpreter.read(value, arrays) for value in self.graph.outputs]
            return run.interpreter.hand_over(self.graph, outputs, taken)
        for value in self.graph.outputs:
            if value.is_literal:
                results.append(np.asarray(run.interpreter.read(value, {})).astype(value.dtype))
                continue
            array, base = run.memory[value].array, self.bases.get(value, value)
            owner = run.memory[base].array
            is_ours = base in self.shapes or (owner.base is None and not base.is_constant)
            is_whole = array.flags.writeable and array.nbytes == owner.nbytes
            results.append(
                array if is_ours and is_whole and id(owner) not in taken else array.copy()
            )
            taken.add(id(owner))
        return results


class Runner:
    """What a plan keeps between calls: its executables, and memory that no call is using."""

    def __init__(self, plan: Plan) -> None:
        graph, kernels = plan.graph, plan.kernels  # holding the plan itself would keep it alive
        self.executable = lru_cache(SIZES_KEPT)(
            lambda sizes, xp, device: Executable(graph, kernels, dict(sizes), xp)
        )
        self._spare: list[Placed] = []

    def at(self, interpreter: Interpreter) -> Executable:
        xp = interpreter.xp
        device = None if xp is np else xp.cuda.runtime.getDevice()  # which has the constants
        return self.executable(tuple(sorted(interpreter.sizes.items())), xp, device)

    def run(
        self,
        interpreter: Interpreter,
        arrays: Mapping[Value, Any],
        threads: int,
        watcher: Watcher | None,
    ) -> list[Any]:
        """The plan's outputs, on the interpreter's back end."""
        executable = self.at(interpreter)
        threads = threads if interpreter.xp is np else 1
        arena = self._take_arena(executable.arena_bytes)
        run = partial(executable.run, arrays, interpreter, threads, arena, watcher)
        results = blas.single(run) if executable.uses_blas else run()
        self._spare[:] = [arena]  # not after an error: a helper thread may still be writing to it
        return results

    def _take_arena(self, size: int) -> Placed:
        try:
            arena = self._spare.pop()
        except IndexError:
            return allocate(size)
        return arena if size <= arena.array.size <= 4 * size + (1 << 20) else allocate(size)


_runners: WeakKeyDictionary[Plan, Runner] = WeakKeyDictionary()


def runner_of(plan: Plan) -> Runner:
    plan.require_runnable()
    return _runners.get(plan) or _runners.setdefault(plan, Runner(plan))


@quiet
def run_plan(
    plan: Plan,
    given: Mapping[str, Any],
    backend: str | None = None,
    key: Any = None,
    threads: int | None = None,
    watcher: Watcher | None = None,
) -> Any:
    """Run `plan` on what is given for its inputs. A `watcher` gets to run each step itself."""
    graph, count = plan.graph, thread_count(threads)
    interpreter, arrays = prepare(graph, given, backend, key, plan.kernels)
    remember_call(graph, interpreter.sizes)
    with within_memory(graph.name):
        return graph.structure.build(runner_of(plan).run(interpreter, arrays, count, watcher))
