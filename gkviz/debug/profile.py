"""`gk.profile`: time, memory traffic and live memory, per op of a graph or kernel of a plan."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gkviz.debug.report import Profile, Row
from gkviz.errors import listing
from gkviz.fusion.kernels import Kernel, traffic, written
from gkviz.fusion.plan import Plan, partitioned
from gkviz.ir.estimate import Estimate
from gkviz.ir.graph import Graph, require_graph
from gkviz.ir.op import Kind
from gkviz.ir.trees import flatten
from gkviz.runtime.arguments import read_arguments, read_key
from gkviz.runtime.interpreter import Interpreter, last_uses

if TYPE_CHECKING:
    from gkviz.runtime.steps import Run, Step

_MOST_RUNS = 9
_ENOUGH_SECONDS = 0.5

Measurement = tuple[float, int]  # of one step: seconds, and live bytes


def profile(
    thing: Graph | Plan, /, *args: Any, key: Any = None, threads: int | None = None, **by_name: Any
) -> Profile:
    """Run a graph or a plan on these arrays, and report on each op or kernel.

    A first run compiles and is not counted; each time is the median of up to nine more. A plan is
    compared with one generated kernel per op, so that fusion gets no credit for faster math.
    """
    graph = thing.original if isinstance(thing, Plan) else require_graph(thing, "gk.profile")
    given = graph.name_arguments(args, by_name, key)
    if not isinstance(thing, Plan):
        return _profile_graph(graph, given, key)
    unfused = partitioned(
        thing.original, thing.expanded, thing.simplified, frozenset(), merge=False
    )
    before = _profile_plan(unfused, given, key, threads)
    return replace(_profile_plan(thing, given, key, threads), before=before)


def _profile_graph(graph: Graph, given: Mapping[str, Any], key: Any) -> Profile:
    arguments, sizes = read_arguments(graph, given)
    interpreter, estimate = (
        Interpreter(np, sizes, read_key(key, graph)),
        Estimate(sizes, "as given"),
    )

    def run_once() -> list[Measurement]:
        arrays, ledger, measured = dict(arguments), _Ledger(arguments.values()), []
        for node, finished in zip(graph.nodes, last_uses(graph), strict=True):
            start = time.perf_counter()
            with np.errstate(all="ignore"):
                interpreter.step(node, arrays)
            seconds = time.perf_counter() - start
            ledger.add(arrays[value] for value in node.outputs)
            measured.append((seconds, ledger.bytes))
            ledger.remove(arrays.pop(value) for value in finished)
        return measured

    rows = [
        Row(node.name, node.op, seconds, traffic(graph, [node], estimate), live)
        for node, (seconds, live) in zip(graph.nodes, _medians(run_once), strict=True)
    ]
    peak = max((row.live_bytes for row in rows), default=0)
    return Profile(f"{graph.name}, op by op", tuple(rows), peak)


def _profile_plan(plan: Plan, given: Mapping[str, Any], key: Any, threads: int | None) -> Profile:
    from gkviz.runtime.executable import run_plan, runner_of  # loads LLVM
    from gkviz.runtime.threads import thread_count

    arguments, sizes = read_arguments(plan.graph, given)
    executable = runner_of(plan).at(sizes)
    peak = 0

    def run_once() -> list[Measurement]:
        nonlocal peak
        measured: list[Measurement] = []
        ledger, in_arena = _Ledger(arguments.values()), 0

        def watch(step: Step, run: Run) -> None:
            nonlocal in_arena, peak
            start = time.perf_counter()
            step.run(run)
            seconds = time.perf_counter() - start
            finished = executable.finished[len(measured)]
            ledger.ignore(run.arena.array)
            ledger.add(run.memory[value].array for value in step.writes)
            in_arena += sum(executable.bytes(v) for v in step.planned if v in executable.offsets)
            measured.append((seconds, in_arena + ledger.bytes + step.temporary_bytes))
            peak = max(peak, executable.arena_bytes + ledger.bytes + step.temporary_bytes)
            ledger.remove(run.memory[value].array for value in finished)
            in_arena -= sum(executable.bytes(v) for v in finished if v in executable.offsets)

        results, _ = flatten(
            run_plan(plan, given, None, key, threads, watch), lambda x: isinstance(x, np.ndarray)
        )
        peak = max(peak, executable.arena_bytes + sum(result.nbytes for result in results))
        return measured

    estimate = Estimate(sizes, "as given")
    rows = [
        Row(
            f"kernel {kernel.index}",
            _summary(kernel),
            seconds,
            traffic(plan.graph, kernel.nodes, estimate),
            live,
        )
        for kernel, (seconds, live) in zip(plan.kernels, _medians(run_once), strict=True)
    ]
    count = thread_count(threads)
    return Profile(f"{plan.graph.name}, on {count} thread{'s' * (count > 1)}", tuple(rows), peak)


def _summary(kernel: Kernel) -> str:
    names = listing((value.name[-24:] for value in written(kernel.graph, kernel.nodes)), most=2)
    ops = [node.op for node in kernel.nodes if node.definition.kind is not Kind.VIEW]
    if len(ops) > 1:
        return f"{len(ops)} ops, {kernel.pattern} → {names}"
    return f"{ops[0] if ops else 'view'} → {names}"


def _medians(run_once: Callable[[], Sequence[Measurement]]) -> list[Measurement]:
    run_once()
    runs, start = [run_once()], time.perf_counter()
    while len(runs) < _MOST_RUNS and time.perf_counter() - start < _ENOUGH_SECONDS:
        runs.append(run_once())
    return [(statistics.median(s for s, _ in step), step[0][1]) for step in zip(*runs, strict=True)]


class _Ledger:
    """Counts the memory behind some arrays, once for all the views of each block."""

    def __init__(self, ignored: Iterable[Any]) -> None:
        self.bytes = 0
        self._users: dict[int, int] = {}
        self._ignored = {id(_block(array)) for array in ignored}

    def ignore(self, array: np.ndarray) -> None:
        self._ignored.add(id(_block(array)))

    def add(self, arrays: Iterable[Any]) -> None:
        for block in map(_block, arrays):
            if id(block) not in self._ignored:
                self._users[id(block)] = self._users.get(id(block), 0) + 1
                self.bytes += block.nbytes if self._users[id(block)] == 1 else 0

    def remove(self, arrays: Iterable[Any]) -> None:
        for block in map(_block, arrays):
            if self._users.get(id(block)):
                self._users[id(block)] -= 1
                self.bytes -= 0 if self._users[id(block)] else block.nbytes


def _block(array: np.ndarray) -> np.ndarray:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
