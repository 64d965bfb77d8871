"""Finding the reason for a boundary, from the final partition: earlier refusals go stale."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from gkviz.errors import listing
from gkviz.fusion.kernels import Kernel, view_chain
from gkviz.fusion.legality import LoopNest, Rules, stage_refusal, stands_alone
from gkviz.fusion.reasons import Code, Refusal
from gkviz.ir.estimate import Estimate, bytes_text
from gkviz.ir.graph import Graph
from gkviz.ir.records import Node, Value

State = TypeVar("State", bound=Hashable)


class _OutOfBudgetError(Exception):
    pass


class Explainer:
    """Answers for any two nodes of a partitioned graph whose nodes are in kernel order."""

    def __init__(self, graph: Graph, kernels: Sequence[Kernel], rules: Rules) -> None:
        self.graph = graph
        self.rules = rules
        self.kernel_of = {node: kernel for kernel in kernels for node in kernel.nodes}

    def why_apart(self, a: Node, b: Node, budget: float = math.inf) -> Refusal:
        """Why the kernels of `a` and `b` are two. `budget` bounds the search for a path."""
        a, b = sorted((a, b), key=lambda node: self.kernel_of[node].index)
        first, second = self.kernel_of[a], self.kernel_of[b]
        passed = self.passed(first, second)
        if not self.rules.merge:
            return Refusal(Code.USER_SPLIT, "merge=False asks for one kernel per op.")
        for value in passed:
            if value in self.rules.split:
                return Refusal(Code.USER_SPLIT, f"split= asks for a kernel to end at {value.name}.")
        if refusal := stands_alone(first.nodes[-1]) or stands_alone(second.nodes[-1]):
            return refusal
        if a.stage != b.stage:
            return stage_refusal(a, b)
        try:
            if path := self._blocking_path(a, b, budget):
                return self._cycle(path)
            unsettled = "Nothing forbids it, but the search for merges ended before finding it."
        except _OutOfBudgetError:
            unsettled = "The search for a path between them ran out; plan.explain has no limit."
        if isinstance(nest := LoopNest.holding(first.nodes + second.nodes, self.rules), Refusal):
            return nest
        if passed or self._tensors_read(first) & self._tensors_read(second):
            return Refusal(Code.SEARCH_BUDGET, unsettled)
        return Refusal(
            Code.NO_GAIN, "Their kernels share no tensor, so one would move as many bytes."
        )

    def passed(self, first: Kernel, second: Kernel) -> list[Value]:
        """The values that one kernel hands to another."""
        read = dict.fromkeys(value for node in second.nodes for value in node.inputs)
        return [v for v in read if self.kernel_of.get(self.graph.producers.get(v)) is first]  # type: ignore[arg-type]

    def cost(self, a: Node, b: Node, estimate: Estimate) -> str:
        """What goes through memory between the kernels of `a` and `b`, in a sentence."""
        first, second = sorted((self.kernel_of[a], self.kernel_of[b]), key=lambda k: k.index)
        bases = dict.fromkeys(view_chain(self.graph, v)[-1] for v in self.passed(first, second))
        stored = [base for base in bases if self.graph.producers.get(base) in first.nodes]
        if not stored:
            return ""
        names = f"{listing(value.name for value in stored)} {'is' if len(stored) == 1 else 'are'}"
        total = bytes_text(2 * sum(map(estimate.bytes, stored)))
        return f"{names} written and read again: {total}" + (
            f" ({estimate})." if estimate.sizes else "."
        )

    def _tensors_read(self, kernel: Kernel) -> set[Value]:
        return {value for node in kernel.nodes for value in node.inputs if value.type.sizes}

    def _readers(self, node: Node, last: Kernel) -> Iterator[Node]:
        for value in node.outputs:
            yield from (
                r
                for r in self.graph.readers.get(value, ())
                if self.kernel_of[r].index <= last.index
            )

    def _blocking_path(self, a: Node, b: Node, budget: float) -> list[Node]:
        """A path between the two nodes' kernels through a third, along edges alone if it can."""
        first, second = self.kernel_of[a], self.kernel_of[b]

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
        blocker = next((node for node in outside if stands_alone(node)), outside[0])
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
            raise _OutOfBudgetError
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
