"""What cannot take a batch runs in a scan over the examples.

That is a foreign call, a library op with no room for another axis, and all the work on a value
such as `x[x > 0]`, whose shape differs from one example to the next.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from gkviz.errors import GkvizError, ShapeError
from gkviz.ir.active import current_builder
from gkviz.ir.control import is_control
from gkviz.ir.emit import emit
from gkviz.ir.guards import is_guard
from gkviz.ir.records import Node, Value, sizes_in
from gkviz.ops.control.primitives import scan
from gkviz.transforms.batched_control import goes_one_way
from gkviz.transforms.batched_primitives import Item
from gkviz.transforms.pieces import enclosed, in_place_of, read_from_outside

if TYPE_CHECKING:
    from gkviz.transforms.batcher import Batcher


def in_a_loop(batcher: Batcher, nodes: Sequence[Node], results: Sequence[Value]) -> list[Item]:
    """Record a scan that runs `nodes` for each example, and stacks their `results`."""
    if any(node.stream is not None for node in nodes):
        raise GkvizError(
            "it has to run once for each example, and would then draw other random numbers",
            "Draw them before it, and pass them in.",
        )
    builder, read = current_builder(), read_from_outside(nodes, results)
    sliced = [x for x in read if x in batcher.batched]
    inputs = [*sliced, *(x for x in read if x not in batcher.batched)]
    body = enclosed("each_example", [replace(n, scope=()) for n in nodes], inputs, results)
    own = [c for c in builder.constraints if not c.names.isdisjoint(body.defined_sizes)]
    builder.constraints = {c: None for c in builder.constraints if c not in own}
    attrs = {"carries": 0, "sliced": len(sliced), "length": batcher.size, "reverse": False}
    operands, regions = [batcher[x].value for x in inputs], [replace(body, constraints=tuple(own))]
    made, _ = emit(builder, scan, operands, attrs, regions=regions)
    return [Item(y, True) for y in made.outputs]


def _is_ragged(batcher: Batcher, node: Node) -> bool:
    """Whether a size that the node defines may differ from one example to the next."""
    if {*node.defines} <= batcher.shared or batcher.batched.isdisjoint(node.inputs):
        return False
    if not is_control(node) or node.has_unknown_rank or any(g.defines_sizes for g in node.regions):
        return True
    return not goes_one_way(batcher, node)  # the size is its trips, or that of the branch taken


class RaggedSpans:
    """Gathers the nodes from one that defines a size for each example to the last that uses it."""

    def __init__(self, batcher: Batcher, nodes: Sequence[Node], results: Sequence[Value]) -> None:
        self._batcher, self._nodes, self._results = batcher, nodes, results
        self._position = -1
        self._span: list[Node] = []
        self._made: set[Value] = set()
        self._sizes: set[str] = set()
        self._end = 0

    @cached_property
    def _last_use(self) -> dict[Value | str, int]:
        """For each value and each size, the position of the last node that reads it."""
        reads: list[Sequence[Value | str]] = [(*n.inputs, *n.sizes_read) for n in self._nodes]
        return {x: i for i, read in enumerate([*reads, self._results]) for x in read}

    def takes(self, node: Node) -> bool:
        """Whether the next node belongs in a loop, where it will be recorded later."""
        self._position += 1
        if self._position > self._end:
            self.close()
        follows = self._span and (self._made & {*node.inputs} or self._sizes & node.sizes_read)
        if not (follows or _is_ragged(self._batcher, node)):
            return False
        self._span.append(node)
        self._made.update(node.outputs)
        self._sizes.update(node.defines)
        uses = (self._last_use.get(size, 0) for size in node.defines)
        self._end = max(self._end, self._position, *uses)
        return True

    def close(self) -> None:
        if not self._span:
            return
        results = [
            y
            for node in self._span
            for y in node.outputs
            if self._last_use.get(y, 0) > self._end or is_guard(node)
        ]
        with in_place_of(self._span[0], "batch"):
            if ragged := [y for y in results if self._sizes & sizes_in([y])]:
                raise ShapeError(
                    f"the size of the result {ragged[0]!r} differs from one example to the next",
                    "Reduce it, or keep the shape with gk.where(mask, x, 0).",
                )
            items = in_a_loop(self._batcher, self._span, results) if results else []
        for y, item in zip(results, items, strict=True):
            self._batcher[y] = item
        self._span, self._made, self._sizes = [], set(), set()
