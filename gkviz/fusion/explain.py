"""Finding the reason for a boundary, from the final partition: earlier refusals go stale."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from gkviz.errors import listing
from gkviz.fusion.facts import Facts
from gkviz.fusion.kernels import Kernel, read
from gkviz.fusion.legality import NOT_MERGED, LoopNest, split_refusal, stage_refusal
from gkviz.fusion.reasons import Code, Explanation, Refusal
from gkviz.ir.estimate import Estimate, bytes_text
from gkviz.ir.graph import Graph
from gkviz.ir.records import Node, Role, Value

BOUNDARY_BUDGET = 5000  # nodes searched for each boundary of a list or a picture

State = TypeVar("State", bound=Hashable)


class OutOfBudgetError(Exception):
    pass


class Explainer:
    """Answers for any two nodes of a partitioned graph whose nodes are in kernel order."""

    def __init__(self, graph: Graph, kernels: Sequence[Kernel], facts: Facts) -> None:
        self.graph = graph
        self.facts = facts
        self.kernel_of = {node: kernel for kernel in kernels for node in kernel.nodes}
        self.copies: dict[str, list[Node]] = {}
        for node in graph.nodes:
            if node.origin and node.origin.parent and node.origin.role is Role.COPY:
                self.copies.setdefault(node.origin.parent.name, []).append(node)

    def explain(
        self, a: Node, b: Node, estimate: Estimate, budget: float = math.inf
    ) -> Explanation:
        """Whether two nodes, or any copies of them, share a kernel, and else why not."""
        kernels = [{self.kernel_of[n] for n in (x, *self.copies.get(x.name, ()))} for x in (a, b)]
        if shared := kernels[0] & kernels[1]:
            kernel = min(shared, key=lambda kernel: kernel.index)
            where = f"Both are in kernel {kernel.index} ({kernel.pattern})."
            return Explanation(a.name, b.name, None, where)
        why = self.why_apart(a, b, budget)
        return Explanation(
            a.name, b.name, why.code, why.evidence, why.path, *self.cost(a, b, estimate)
        )

    def crossings(self) -> dict[tuple[Kernel, Kernel], tuple[Node, Node]]:
        """For each pair of kernels with a boundary between them, the first edge across it."""
        found: dict[tuple[Kernel, Kernel], tuple[Node, Node]] = {}
        for reader in self.graph.nodes:
            for maker in filter(None, map(self.graph.producers.get, reader.inputs)):
                first, second = self.kernel_of[maker], self.kernel_of[reader]
                if first is not second:
                    found.setdefault((first, second), (maker, reader))
        return found

    def why_apart(self, a: Node, b: Node, budget: float = math.inf) -> Refusal:
        """Why the kernels of `a` and `b` are two. `budget` bounds the search for a path."""
        a, b = sorted((a, b), key=lambda node: self.kernel_of[node].index)
        first, second = self.kernel_of[a], self.kernel_of[b]
        passed = self.passed(first, second)
        if not self.facts.merge:
            return NOT_MERGED
        for value in passed:
            if value in self.facts.split:
                return split_refusal(value)
        for kernel in (first, second):
            if refusal := self.facts.alone.get(kernel.nodes[-1]):
                return refusal
        if a.stage != b.stage:
            return stage_refusal(a, b)
        try:
            if path := self._blocking_path(a, b, budget):
                return self._cycle(path)
            unsettled = "Nothing forbids it, but the search for merges ended before finding it."
        except OutOfBudgetError:
            unsettled = "The search for a path between them ran out; plan.explain has no limit."
        parts = (LoopNest.holding(kernel.nodes, self.facts) for kernel in (first, second))
        nests = [part for part in parts if isinstance(part, LoopNest)] or [LoopNest(self.facts)]
        if isinstance(nest := LoopNest.joining(first.nodes + second.nodes, nests), Refusal):
            return nest
        if passed or self._tensors_read(first) & self._tensors_read(second):
            return Refusal(Code.SEARCH_BUDGET, unsettled)
        return Refusal(
            Code.NO_GAIN, "Their kernels share no tensor, so one would move as many bytes."
        )

    def passed(self, first: Kernel, second: Kernel) -> list[Value]:
        """The values that one kernel hands to another."""
        return [v for v in read(second.nodes) if self.graph.producers.get(v) in first.nodes]

    def cost(self, a: Node, b: Node, estimate: Estimate) -> tuple[int, str]:
        """What goes through memory between the kernels of `a` and `b`, and a sentence on it."""
        first, second = sorted((self.kernel_of[a], self.kernel_of[b]), key=lambda k: k.index)
        stored = [] if first.only_views else self.passed(first, second)
        if not stored:
            return 0, ""
        names = f"{listing(value.name for value in stored)} {'is' if len(stored) == 1 else 'are'}"
        total = 2 * sum(map(estimate.bytes, stored))
        return total, f"{names} written and read again: {estimate.with_basis(bytes_text(total))}."

    def _tensors_read(self, kernel: Kernel) -> set[Value]:
        return {value for value in read(kernel.nodes) if value.type.sizes}

    def _readers(self, node: Node, last: Kernel) -> Iterator[Node]:
        for value in node.outputs:
            for reader in self.graph.readers.get(value, ()):
                if self.kernel_of[reader].index <= last.index:
                    yield reader

    def _blocking_path(self, a: Node, b: Node, budget: float) -> list[Node]:
        """A path between the two nodes' kernels through a third, along edges alone if it can."""
        first, second = self.kernel_of[a], self.kernel_of[b]

        # A state of the search is a node, and whether the path to it has left the two kernels.
        def along_edges(state: tuple[Node, bool]) -> Iterable[tuple[Node, bool]]:
            node, left = state
            for reader in self._readers(node, second):
                yield reader, left or self.kernel_of[reader] not in (first, second)

        def also_within_kernels(state: tuple[Node, bool]) -> Iterable[tuple[Node, bool]]:
            yield from along_edges(state)
            yield from ((member, state[1]) for member in self.kernel_of[state[0]].nodes)

        any_path = _shortest((a, False), (b, True), also_within_kernels, budget)
        direct = any_path and _shortest((a, False), (b, True), along_edges, math.inf)
        return [node for node, _ in direct or any_path]

    def _cycle(self, path: list[Node]) -> Refusal:
        ends = (self.kernel_of[path[0]], self.kernel_of[path[-1]])
        outside = [node for node in path if self.kernel_of[node] not in ends]
        blocker = next((node for node in outside if node in self.facts.alone), outside[0])
        kernel = self.kernel_of[blocker]
        where = "as a library call" if kernel.kind == "library" else f"in kernel {kernel.index}"
        a, b = path[0].name, path[-1].name
        return Refusal(
            Code.CYCLE,
            f"{blocker.name} ({blocker.op}) runs {where} after the kernel of {a} and before "
            f"that of {b}. One kernel holding the two would have to run before and after it.",
            tuple(path),
        )


def _shortest(
    start: State, goal: State, steps: Callable[[State], Iterable[State]], budget: float
) -> list[State]:
    """Breadth-first search; an empty list if there is no path."""
    came_from: dict[State, State] = {start: start}
    pending = deque([start])
    while pending and goal not in came_from:
        if len(came_from) > budget:
            raise OutOfBudgetError
        state = pending.popleft()
        for following in steps(state):
            if following not in came_from:
                came_from[following] = state
                pending.append(following)
    if goal not in came_from:
        return []
    path = [goal]
    while path[-1] != start:
        path.append(came_from[path[-1]])
    return path[::-1]
