"""Running a branch or a loop in a plan: each of its regions has a plan of its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gkviz.fusion.kernels import Kernel
from gkviz.ir.control import carry_count, changing_count, varying_sizes
from gkviz.ir.graph import Graph
from gkviz.ir.sizes import Size
from gkviz.ir.types import substitute
from gkviz.runtime.interpreter import Interpreter
from gkviz.runtime.memory import Placed
from gkviz.runtime.steps import Run, Step

if TYPE_CHECKING:
    from gkviz.runtime.runner import Runner

_MOST_COPIED = 1 << 20  # bytes an iteration: to copy more takes longer than the Python it saves


class ControlStep(Step):
    def __init__(
        self, kernel: Kernel, sizes: Mapping[str, Size], xp: Any, runners: Sequence[Runner]
    ) -> None:
        super().__init__(kernel, sizes)
        self._runners = runners
        node = kernel.nodes[-1]
        if xp is np and node.op == "scan":
            stacks = set(node.outputs[carry_count(node) :]).intersection(self.writes)
            shapes = {v: substitute(v.type.sizes, sizes) for v in node.outputs if v in stacks}
            self.planned = {v: shape for v, shape in shapes.items() if _is_settled(shape)}

    def run(self, run: Run) -> None:
        *views, node = self.kernel.nodes
        arrays = self.evaluate(run, views)
        stacks = {value: run.place(value, shape) for value, shape in self.planned.items()}
        arrays.update((value, placed.array) for value, placed in stacks.items())
        may_repeat = node.op != "cond" and run.watcher is None and run.interpreter.xp is np
        calls = [
            _RegionCall(
                runner, run, changing_count(node), may_repeat and not varying_sizes(node, g)
            )
            for runner, g in zip(self._runners, node.regions, strict=True)
        ]
        run.interpreter.step(
            node, arrays, (), lambda inner, *rest: calls[inner.visits[-1].region](inner, *rest)
        )
        for call in calls:
            call.close()
        run.memory.update(stacks)
        for value in self.writes:
            if value not in stacks:
                run.keep(value, arrays[value])
        if run.tape is not None:
            run.tape.append(None)


def _is_settled(shape: Any) -> bool:
    return shape is not None and all(isinstance(size, int) and size > 0 for size in shape)


class _RegionCall:
    """Runs one region, for one run of its node.

    A loop's small body would spend most of its time in Python, finding memory and code for each
    kernel. So the first iteration copies its inputs to fixed places and records what it launches,
    and the others only copy and launch.
    """

    def __init__(self, runner: Runner, run: Run, changing: int, may_repeat: bool) -> None:
        self._runner, self._run, self._changing = runner, run, changing
        self._may_repeat = may_repeat
        self._arena: Placed | None = None
        self._inputs: dict[int, np.ndarray] = {}
        self._tape: list[Callable[[], object]] | None = None
        self._results: list[Any] = []

    def __call__(self, interpreter: Interpreter, region: Graph, given: list[Any]) -> list[Any]:
        if self._tape is None:
            return self._run_anew(interpreter, region, given)
        for position, place in self._inputs.items():
            place[...] = given[position]
        for launch in self._tape:
            launch()
        return self._results

    def _run_anew(self, interpreter: Interpreter, region: Graph, given: list[Any]) -> list[Any]:
        executable = self._runner.at(interpreter)
        if self._arena is None or self._arena.array.size < executable.arena_bytes:
            self._arena = self._runner.take_arena(executable)
        tape: list[Any] | None = None
        if self._may_repeat:
            self._may_repeat, changing = False, region.inputs[: self._changing]
            read = [i for i, v in enumerate(changing) if v in region.readers or v in region.results]
            is_ranked = all(value.type.sizes is not None for value in changing)
            if is_ranked and sum(given[i].nbytes for i in read) <= _MOST_COPIED:
                tape, self._inputs = [], {i: given[i].copy() for i in read}
                given = [self._inputs.get(i, array) for i, array in enumerate(given)]
        arrays, run = dict(zip(region.inputs, given, strict=True)), self._run
        results = executable.run(arrays, interpreter, run.threads, self._arena, run.watcher, tape)
        if tape is not None and None not in tape:
            self._tape, self._results = tape, results
        return results

    def close(self) -> None:
        if self._arena:
            self._runner.give_back(self._arena)
