"""Going inside a run: into the body of a composite, and into each visit to a branch or a loop.

A `Frame` is one run of a graph, a body or a region, which can be repeated at will. So a check
keeps nothing of an iteration that it has passed: it runs that iteration again.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gkviz.base.progress import still_working
from gkviz.debug.finding import Index
from gkviz.debug.site import Site
from gkviz.fusion.plan import Plan
from gkviz.ir.control import Visit, carry_count, changing_count
from gkviz.ir.graph import Graph
from gkviz.ir.records import Node, Value
from gkviz.ir.types import substitute
from gkviz.runtime.interpreter import Interpreter
from gkviz.runtime.liveness import last_uses

if TYPE_CHECKING:
    from gkviz.runtime.steps import Run, Step, Watcher

_CHECKPOINT_BYTES = 1 << 18  # of carries, at each level of going through a loop backwards
_MOST_CHECKPOINTS = 64

Arrays = list[Any]


@dataclass(frozen=True, eq=False)
class Frame:
    """A graph or a plan at the arrays that it starts from. Run it inside `with running(graph)`."""

    thing: Graph | Plan
    interpreter: Interpreter
    arrays: Mapping[Value, Any]
    owners: tuple[Node, ...] = ()  # the composites, branches and loops that it is in
    stream: tuple[int, ...] = ()

    @property
    def graph(self) -> Graph:
        return self.thing.graph if isinstance(self.thing, Plan) else self.thing

    def site(self, *node: Node) -> Site:
        """That of one of its nodes or, given none, of its owner."""
        return Site((*self.owners, *node), self.interpreter.visits)

    def read(self, value: Value, arrays: Mapping[Value, Any]) -> Any:
        return self.interpreter.as_array(self.interpreter.read(value, arrays), value)

    def results(self, watcher: Watcher | None = None) -> Arrays:
        if isinstance(self.thing, Graph):
            results = self.interpreter.run(self.thing, dict(self.arrays), self.stream)
            return list(map(self.interpreter.as_array, results, self.thing.outputs))
        from gkviz.runtime.runner import runner_of  # loads the code generators
        from gkviz.runtime.threads import thread_count

        return runner_of(self.thing).run(self.interpreter, self.arrays, thread_count(None), watcher)

    def walk(self) -> Iterator[tuple[Node, Arrays]]:
        """Run op by op, and give each node with its operands once it has run."""
        arrays = dict(self.arrays)
        for node, finished in zip(self.graph.nodes, last_uses(self.graph), strict=True):
            self.interpreter.step(node, arrays, self.stream)
            yield node, [self.read(value, arrays) for value in node.inputs]
            for value in finished:
                del arrays[value]

    def watch(self, see: Callable[[Value, Any], None]) -> None:
        """Run, and show `see` each value that one of its own nodes gives.

        `see` must copy what it keeps. What a kernel never stores is computed op by op, from what
        that kernel reads.
        """

        def run_kernel(step: Step, run: Run) -> None:
            nodes = step.kernel.nodes
            stores_all = step.kernel.plans and set(nodes[-1].outputs).issubset(step.writes)
            inner = step.evaluate(run, nodes[:-1] if stores_all else nodes)
            step.run(replace(run, watcher=None))  # a region has frames of its own
            inner.update((value, run.array(value)) for value in step.writes)
            for node in nodes:
                for value in node.outputs:
                    see(value, inner[value])

        if isinstance(self.thing, Plan):
            self.results(run_kernel)
            return
        arrays = dict(self.arrays)
        for node in self.interpreter.walk(self.thing, arrays, self.stream):
            for value in node.outputs:
                see(value, arrays[value])

    def operands(self, node: Node) -> Arrays:
        """Run, for the arrays that one node reads."""
        arrays, wanted = dict(self.arrays), set(node.inputs)
        self.watch(lambda value, x: arrays.update({value: x.copy()} if value in wanted else {}))
        return [self.read(value, arrays) for value in node.inputs]

    def ranked(self, node: Node, operands: Arrays) -> Node:
        """The node as it runs on these arrays. At unknown rank, only this one has a body."""
        if not node.has_unknown_rank:
            return node
        pairs = zip(node.inputs, operands, strict=True)
        read = [(value, self.interpreter.read(value, {value: x})) for value, x in pairs]
        return self.interpreter.with_known_ranks(node, read)

    def body(self, node: Node, ranked: Node, operands: Arrays) -> Frame:
        """The run of a composite's body."""
        assert ranked.body is not None
        passed = (x for value, x in zip(ranked.inputs, operands, strict=True) if not value.weak)
        arrays = dict(zip(ranked.body.inputs, passed, strict=True))
        # The body's own sizes mean nothing to the graph around it.
        sizes = {n: s for n, s in self.interpreter.sizes.items() if n in ranked.body.free_sizes}
        interpreter = replace(self.interpreter, sizes=sizes, constraints=ranked.body.constraints)
        stream = self.stream + (node.stream or ())
        return Frame(ranked.body, interpreter, arrays, (*self.owners, node), stream)


class Visits:
    """The frames of one run of a branch or a loop. A branch counts as one iteration.

    A `count` is the number of iterations that came before, also in a scan that starts at the end.
    """

    def __init__(self, frame: Frame, node: Node, operands: Arrays) -> None:
        self.node, self._frame = node, frame
        self._operands = list(map(frame.interpreter.as_array, operands, node.inputs))
        self.initial = self._operands[: carry_count(node)]
        self._length = substitute(node.attrs.get("length", 1), frame.interpreter.sizes)
        self._regions: Sequence[Graph | Plan] = node.regions
        if isinstance(frame.thing, Plan):
            self._regions = frame.thing.links.kernel_of[node].plans
        stream = frame.stream + (node.stream or ())
        self._enter = frame.interpreter.caller(stream, lambda inner, region, given: [inner])

    def position(self, count: int) -> Index:
        """Where an iteration's slices lie in the operands, and its results in the stacks."""
        if self.node.op == "cond":
            return ()
        return (self._length - 1 - count if self.node.attrs.get("reverse") else count,)

    def frame(self, count: int, carries: Arrays, *, test: bool = False) -> Frame:
        node, operands = self.node, self._operands
        if node.op == "cond":
            visit, given = Visit(node, 0 if operands[0] else 1), operands[1:]
        else:
            (i,), changing = self.position(count), changing_count(node)
            visit = Visit(node, 0 if test else len(node.regions) - 1, i)
            slices = (x[i, ...] for x in operands[len(carries) : changing])
            given = [*carries, *slices, *operands[changing:]]
        (inner,), inputs = self._enter(visit, given), node.regions[visit.region].inputs
        arrays = dict(zip(inputs, map(inner.as_array, given, inputs), strict=True))
        return Frame(self._regions[visit.region], inner, arrays, (*self._frame.owners, node))

    def __iter__(self) -> Iterator[tuple[Frame, Arrays]]:
        """Each frame in running order, with its results. A loop's tests are among them."""
        carries, has_test = self.initial, self.node.op == "while_loop"
        for count in itertools.count() if has_test else range(self._length):
            still_working(f"Looking into {self.node.name}")
            if has_test:
                frame = self.frame(count, carries, test=True)
                yield frame, (results := frame.results())
                if not results[0]:
                    return
            frame = self.frame(count, carries)
            yield frame, (results := frame.results())
            carries = results[: len(carries)]

    @cached_property
    def trips(self) -> int:
        return sum(1 for _ in self) // 2 if self.node.op == "while_loop" else self._length

    def backwards(self) -> Iterator[tuple[int, Arrays]]:
        """Each count from the last to the first, with the carries that it starts from.

        It keeps those of a few iterations, and runs on from there to get the others. So memory
        grows with the logarithm of the trips.
        """
        size = sum(carry.nbytes for carry in self.initial)
        ways = int(np.clip(_CHECKPOINT_BYTES // max(size, 1), 2, _MOST_CHECKPOINTS))
        pending = [(0, self.trips, self.initial)] if self.trips else []
        while pending:
            still_working(f"Looking into {self.node.name}")
            start, stop, carries = pending.pop()
            if stop - start == 1:
                yield start, carries
                continue
            stride = -(-(stop - start) // ways)
            for first in range(start, stop, stride):
                for count in range(first - stride, first) if first > start and carries else ():
                    carries = self.frame(count, carries).results()[: len(carries)]
                pending.append((first, min(first + stride, stop), carries))
