"""Taking from a branch or a loop the results and the operands that nobody reads."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from itertools import compress

from gkviz.ir.builder import frozen
from gkviz.ir.control import LABELS, carry_count, changing_count, passed_in
from gkviz.ir.graph import Graph
from gkviz.ir.records import Node, Value, sizes_in
from gkviz.ir.rewrite import cut


def trimmed(node: Node, wanted: Set[Value], simplify: Callable[[Graph], Graph]) -> Node:
    """`node` with simplified regions. It keeps its carries, and what gives a name or a size."""
    carries, changing = carry_count(node), changing_count(node)
    gives = [i < max(carries, 1) or y in wanted for i, y in enumerate(node.outputs)]
    for name in node.defines:
        having = [i for i, y in enumerate(node.outputs) if name in sizes_in([y])]
        gives[having[0]] |= not any(gives[i] for i in having)
    regions = [
        simplify(g if label == "test" else cut(g, g.inputs, [*compress(g.outputs, gives)]))
        for label, g in zip(LABELS[node.op], node.regions, strict=True)
    ]
    passed = passed_in(node)
    takes = [i < carries or _is_read(regions, i) for i in range(len(passed))]
    attrs = (
        {**node.attrs, "sliced": sum(takes[carries:changing])} if node.op == "scan" else node.attrs
    )
    return replace(
        node,
        inputs=(*node.inputs[: len(node.inputs) - len(passed)], *compress(passed, takes)),
        outputs=tuple(compress(node.outputs, gives)),
        attrs=frozen(attrs),
        regions=tuple(cut(g, [*compress(g.inputs, takes)], g.outputs) for g in regions),
    )


def _is_read(regions: Sequence[Graph], position: int) -> bool:
    return any(g.inputs[position] in g.readers or g.inputs[position] in g.results for g in regions)
