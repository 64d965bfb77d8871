"""Noting what a plan asks of the GPU, while it runs step by step for the first time.

Every array lies in a *block*: an argument, a constant, new memory or the result of a library call.
A view is only a place in a block, so the record has nothing to do for one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from operator import methodcaller
from typing import Any

from gkviz.arrays.dispatcher import Dispatcher, Launcher
from gkviz.arrays.dtypes import DType
from gkviz.ir.records import Value
from gkviz.runtime.gpu_steps import GpuStep
from gkviz.runtime.interpreter import Interpreter
from gkviz.runtime.memory import Placed
from gkviz.runtime.replay import Call, Launch, Place, Record, Replay, owned
from gkviz.runtime.steps import Run, Step


class Recorder(Dispatcher):
    def __init__(
        self, interpreter: Interpreter, arguments: Mapping[Value, Any], constants: Iterable[Any]
    ) -> None:
        super().__init__(interpreter.xp)
        self._interpreter = interpreter
        # By the id of CuPy's record of the memory, which a reference would keep from being freed.
        self._blocks: dict[int, tuple[int, int]] = {}  # its number and its address
        self.arguments = {value: self._apart(array) for value, array in arguments.items()}
        self._record = Record(len(arguments), list(constants))
        for array in (*self.arguments.values(), *self._record.constants):
            self._add(array)

    def _apart(self, array: Any) -> Any:
        """Two arguments may share memory in this call and not in the next."""
        cuda, data = self.cupy.cuda, array.data
        memory = cuda.UnownedMemory(data.ptr, array.nbytes, array, data.device_id)
        pointer = cuda.MemoryPointer(memory, 0)
        return self.cupy.ndarray(array.shape, array.dtype, pointer, array.strides)

    def _add(self, array: Any) -> Place:
        self._blocks[id(array.data.mem)] = len(self._record.sizes), array.data.ptr
        self._record.sizes.append(array.nbytes)
        return self._place(array)

    def _place(self, array: Any) -> Place:
        block, start = self._blocks[id(array.data.mem)]
        return Place(block, array.data.ptr - start, array.shape, array.dtype, array.strides)

    def empty(self, shape: Sequence[int], dtype: DType) -> Any:
        array = super().empty(shape, dtype)
        self._record.new.append(self._add(array))
        return array

    def launch(self, launcher: Launcher, arrays: tuple[Any, ...], capturable: bool = True) -> None:
        launcher(arrays)
        self._record.commands.append(Launch(launcher, tuple(map(self._place, arrays)), capturable))

    def call(self, function: Callable[..., Any], *arrays: Any) -> Any:
        return self._call(lambda _, *given: [function(*given)], arrays, may_be_views=True)[0]

    def _call(
        self, function: Callable[..., list[Any]], operands: Sequence[Any], may_be_views: bool
    ) -> list[Any]:
        places = tuple(map(self._place, operands))
        results = function(self._interpreter, *operands)
        memories = {id(x.data.mem) for x in operands}
        if not (may_be_views and results and all(id(x.data.mem) in memories for x in results)):
            results = owned(results, operands)
            self._record.commands.append(Call(function, places, tuple(map(self._add, results))))
        return results

    def run_step(self, step: Step, run: Run) -> None:
        """A step that does not go through the dispatcher is noted as one library call."""
        if isinstance(step, GpuStep):
            step.run(run)
            return
        bare = replace(run, memory={}, gpu=Dispatcher(self.cupy))

        def function(interpreter: Interpreter, *operands: Any) -> list[Any]:
            memory = dict(zip(step.reads, map(Placed.of, operands), strict=True))
            step.run(replace(bare, memory=memory, interpreter=interpreter))
            return [memory[value].array for value in step.writes]

        # Whether a branch or a loop gives back an operand depends on the data.
        results = self._call(function, list(map(run.array, step.reads)), not step.kernel.plans)
        run.memory.update(zip(step.writes, map(Placed.of, results), strict=True))

    def finish(self, outputs: Sequence[Value], run: Run) -> tuple[list[Any], Replay]:
        """The results, which share memory with nothing, and the way to get them again."""
        results, record = [], self._record
        taken = set(range(record.arguments + len(record.constants)))
        for value in outputs:
            if value.is_literal:
                array = self._call(_literal(value), (), may_be_views=False)[0]
            else:
                array = run.array(value)
            block = self._place(array).block
            is_dense = array.flags.c_contiguous or array.flags.f_contiguous
            if block in taken or not (is_dense and array.nbytes == record.sizes[block]):
                array = self.call(methodcaller("copy"), array)
            taken.add(block)
            results.append(array)
        record.results = list(map(self._place, results))
        return results, Replay(record)


def _literal(value: Value) -> Callable[[Interpreter], list[Any]]:
    return lambda interpreter: [interpreter.as_array(interpreter.read(value, {}), value)]
