"""Writing nodes as lines of Python, with the labels that the pictures use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from gkviz.ir.graph import Graph
from gkviz.ir.records import Node, Value
from gkviz.typeset.reading import assignments
from gkviz.typeset.text import as_text
from gkviz.views.labels import value_label


def formulas(
    graph: Graph, nodes: Sequence[Node], label: Callable[[Value], str] | None = None
) -> list[tuple[str, str]]:
    """Assignments that do what `nodes` do, each after the name of its last node."""
    lines = assignments(graph, nodes, label or partial(value_label, graph))
    return [(line.node, as_text(line)) for line in lines]
