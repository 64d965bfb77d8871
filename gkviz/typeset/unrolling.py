"""A graph as one call went through it: with the branches that it took, and its loops unrolled."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from gkviz.debug.frames import Arrays, Frame, Visits
from gkviz.ir.control import carry_count, changing_count, is_control, passed_in, varying_sizes
from gkviz.ir.graph import Graph
from gkviz.ir.names import Namer
from gkviz.ir.records import Node, Value
from gkviz.ir.replay import carried, replay
from gkviz.ir.rewrite import Rewriter
from gkviz.ops.slicing import stack
from gkviz.tracing.tensor import Tensor, value_of

MOST_UNROLLED = 400  # ops for one loop; a longer one stays a single node


def unrolled(frame: Frame) -> Graph:
    """Each visit to a region is a scope, such as `scan.iteration_2` or `cond.true_branch`."""
    with _Unroller(frame.graph) as unroller:
        for node, operands in frame.walk():
            results = unroller.through(unroller.updated(node), frame, operands, MOST_UNROLLED, node)
            if results is None:
                unroller.keep(node)
            for old, new in results or ():
                unroller.replaced[old] = new
                if old.named and not new.is_literal:
                    unroller.names.keep(new, old.name, chosen=True)
                else:
                    unroller.names.keep_alias(old.name, new)
        return unroller.done()


class _Unroller(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._scopes = Namer()

    def through(
        self, copy: Node, frame: Frame, operands: Arrays, room: int, node: Node
    ) -> list[tuple[Value, Value]] | None:
        """Record the visits of a branch or a loop, and give what stands for each of its results.

        `copy` is `node` with the operands that it has in the new graph. `None` if it stays whole.
        """
        if not is_control(node) or not _has_fixed_regions(node):
            return None
        visits, size = Visits(frame, node, operands), len(node.regions[-1].nodes) + 1
        bodies = (inner for inner, _ in visits if inner.interpreter.visits[-1].label != "test")
        frames = list(itertools.islice(bodies, room // size + 2))
        if node.op != "cond" and not 0 < len(frames) * size <= room:
            return None
        given, count, changing = passed_in(copy), carry_count(node), changing_count(node)
        carries, slices = list(given[:count]), {}
        scope = (*self.scope, *node.scope, self._scopes.claim(node.op))
        for inner in frames:
            visit = inner.interpreter.visits[-1]
            step = f"{visit.label}_branch" if node.op == "cond" else f"iteration_{visit.iteration}"
            with self.stamping(scope=(*scope, step), source=node.source):
                own = [value_of(Tensor(xs)[visit.iteration]) for xs in given[count:changing]]
                inputs = [*carries, *own, *given[changing:]]
                results = self._visit(inner, inputs, room // len(frames))
            carries, slices[visit.iteration or 0] = results[:count], results[count:]
        if node.op == "cond":
            return list(zip(node.outputs, slices[0], strict=True))
        stacks = zip(*(slices[i] for i in sorted(slices)), strict=True)
        is_used = frame.graph.results.union(frame.graph.readers).__contains__
        with self.stamping(scope=scope[:-1], source=node.source):
            return [
                *zip(node.outputs, carries, strict=False),
                *(
                    (value, value_of(stack(list(map(Tensor, ys)))))
                    for value, ys in zip(node.outputs[count:], stacks, strict=True)
                    if is_used(value)
                ),
            ]

    def _visit(self, frame: Frame, inputs: Sequence[Value], room: int) -> list[Value]:
        values = dict(zip(frame.graph.inputs, inputs, strict=True))
        for node, operands in frame.walk():
            copy = replace(node, inputs=tuple(carried(self, v, values, {}) for v in node.inputs))
            results = self.through(copy, frame, operands, room, node)
            if results is None:
                place = {"scope": self.scope + node.scope, "source": node.source}
                with self.stamping(origin=node.origin, **place):
                    results = list(
                        zip(node.outputs, replay(self, node, values, {}).outputs, strict=True)
                    )
            for old, new in results:
                values[old] = new
                if not new.is_literal and not self.names.is_named(new):
                    self.names.wish(new, old.name, chosen=old.named)
        return [carried(self, value, values, {}) for value in frame.graph.outputs]


def _has_fixed_regions(node: Node) -> bool:
    """Whether copies would do the same. They would draw other numbers, and need fixed shapes."""
    return not (node.defines or node.has_unknown_rank) and not any(
        region.is_random or region.defines_sizes or varying_sizes(node, region)
        for region in node.regions
    )
