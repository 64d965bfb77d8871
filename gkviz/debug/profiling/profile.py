"""`gk.profile`: time, memory traffic and live memory, per op of a graph or kernel of a plan."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gkviz.arrays.backends import NUMPY, Backend
from gkviz.base.progress import tracked
from gkviz.debug.profiling.report import Profile, Row
from gkviz.debug.trial import graph_of
from gkviz.errors import counted, listing
from gkviz.fusion.fuse import partitioned
from gkviz.fusion.kernels import Kernel, is_countable, traffic, written
from gkviz.fusion.plan import Options, Plan
from gkviz.ir.estimate import Estimate, remember_call
from gkviz.ir.graph import Graph, random_key
from gkviz.ir.op import Kind
from gkviz.ir.records import Value
from gkviz.runtime.interpreter import Interpreter, prepare, running
from gkviz.runtime.liveness import last_uses

if TYPE_CHECKING:
    from gkviz.runtime.executable import Executable
    from gkviz.runtime.steps import Run, Step

_MOST_RUNS = 9
_ENOUGH_SECONDS = 0.5

Arrays = Mapping[Value, Any]
Measurement = tuple[float, int]  # of one step: seconds, and live bytes


def profile(
    thing: Graph | Plan,
    /,
    *args: Any,
    backend: str | None = None,
    key: Any = None,
    threads: int | None = None,
    **by_name: Any,
) -> Profile:
    """Run a graph or a plan on these arrays, and report on each op or kernel.

    A first run compiles and is not counted; each time is the median of up to nine more. A plan is
    compared with one generated kernel per op, so that fusion gets no credit for faster math.
    On a GPU the times are those between CUDA events.
    """
    graph = thing.original if isinstance(thing, Plan) else graph_of(thing, "gk.profile")
    given, key = graph.name_arguments(args, by_name, key), random_key(graph, args, key)
    if not isinstance(thing, Plan):
        return _profile_graph(graph, *prepare(graph, given, backend, key))
    thing.require_runnable()
    unfused = partitioned(thing.original, thing.expanded, thing.simplified, Options(merge=False))
    before, after = (
        _profile_plan(plan, *prepare(plan.graph, given, backend, key, plan.kernels), threads)
        for plan in (unfused, thing)
    )
    return replace(after, before=before)


class _Record:
    """What one run notes. Its times are read afterwards, so that a GPU is never kept waiting."""

    def __init__(self, backend: Backend, label: str) -> None:
        self.backend, self.label = backend, label
        self.marks: list[tuple[Any, Any]] = []
        self.live: list[int] = []
        self.peak = 0

    def time(self, work: Callable[..., None], *args: Any) -> None:
        start = self.backend.mark()
        work(*args)
        self.marks.append((start, self.backend.mark()))

    def seconds(self) -> list[float]:
        return [self.backend.seconds(start, end) for start, end in self.marks]


def _profile_graph(graph: Graph, interpreter: Interpreter, arguments: Arrays) -> Profile:
    def run_once(record: _Record) -> None:
        arrays, ledger = dict(arguments), _Ledger(arguments.values())
        for node, finished in zip(
            tracked(graph.nodes, record.label), last_uses(graph), strict=True
        ):
            record.time(interpreter.step, node, arrays)
            ledger.add(arrays[value] for value in node.outputs)
            record.live.append(ledger.bytes)
            ledger.remove(arrays.pop(value) for value in finished)

    backend, estimate = interpreter.backend, Estimate(interpreter.sizes, "as given", unknown=0)
    measured, peak = _measure(graph, backend, run_once)
    rows = [
        Row(
            node.name,
            node.op,
            seconds,
            traffic(graph, [node], estimate),
            live,
            is_countable([node], estimate),
        )
        for node, (seconds, live) in zip(graph.nodes, measured, strict=True)
    ]
    where = "" if backend is NUMPY else f" on {backend.device_name()}"
    return Profile(f"{graph.name}, op by op{where}", tuple(rows), peak)


def _profile_plan(
    plan: Plan, interpreter: Interpreter, arguments: Arrays, threads: int | None
) -> Profile:
    from gkviz.runtime.runner import runner_of  # loads the code generators
    from gkviz.runtime.threads import thread_count

    runner, count, backend = runner_of(plan), thread_count(threads), interpreter.backend
    remember_call(plan.graph, interpreter.sizes)
    run = partial(runner.run, interpreter, arguments, count)
    run_once = partial(_watch, runner.at(interpreter), run, arguments)
    where = counted(count, "thread") if backend is NUMPY else backend.device_name()
    measured, peak = _measure(plan.graph, backend, run_once)
    estimate = Estimate(interpreter.sizes, "as given", unknown=0)
    rows = [
        Row(
            f"kernel {kernel.index}",
            _summary(kernel),
            seconds,
            traffic(plan.graph, kernel.nodes, estimate),
            live,
            is_countable(kernel.nodes, estimate),
        )
        for kernel, (seconds, live) in zip(plan.kernels, measured, strict=True)
    ]
    return Profile(f"{plan.graph.name}, on {where}", tuple(rows), peak)


def _watch(
    executable: Executable, run_plan: Callable[..., list[Any]], arguments: Arrays, record: _Record
) -> None:
    ledger, in_arena = _Ledger(arguments.values()), 0
    progress = iter(tracked(executable.finished, record.label))

    def watch(step: Step, run: Run) -> None:
        nonlocal in_arena
        finished = next(progress)
        record.time(step.run, run)
        ledger.ignore(run.arena.array)
        ledger.add(run.array(value) for value in step.writes)
        in_arena += sum(executable.bytes(v) for v in step.planned if v in executable.offsets)
        elsewhere = ledger.bytes + step.temporary_bytes
        record.live.append(in_arena + elsewhere)
        record.peak = max(record.peak, executable.arena_bytes + elsewhere)
        ledger.remove(run.array(value) for value in finished)
        in_arena -= sum(executable.bytes(v) for v in finished if v in executable.offsets)

    returned = sum(result.nbytes for result in run_plan(watch))
    record.peak = max(record.peak, executable.arena_bytes + returned)


def _summary(kernel: Kernel) -> str:
    names = listing((value.name[-24:] for value in written(kernel.graph, kernel.nodes)), most=2)
    ops = [node.op for node in kernel.nodes if node.definition.kind is not Kind.VIEW]
    if len(ops) > 1:
        return f"{len(kernel.nodes)} primitives, {kernel.pattern} → {names}"
    return f"{ops[0] if ops else 'view'} → {names}"


def _measure(
    graph: Graph, backend: Backend, run_once: Callable[[_Record], None]
) -> tuple[list[Measurement], int]:
    """Each step's median time and live bytes, and the most bytes that a run needs."""

    def timed(label: str) -> tuple[_Record, list[float]]:
        record = _Record(backend, label)
        with running(graph):
            run_once(record)
        return record, record.seconds()

    timed("Warming up")
    record, seconds = timed("Timing")
    runs, start = [seconds], time.perf_counter()
    while len(runs) < _MOST_RUNS and time.perf_counter() - start < _ENOUGH_SECONDS:
        runs.append(timed("Timing")[1])
    medians = map(statistics.median, zip(*runs, strict=True))
    return list(zip(medians, record.live, strict=True)), max([record.peak, *record.live])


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


def _block(array: Any) -> Any:
    while hasattr(array.base, "strides") and hasattr(array.base, "base"):
        array = array.base
    return array
