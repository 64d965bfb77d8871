"""Which values of two graphs stand for the same thing."""

from __future__ import annotations

from gkviz.ir.graph import Graph
from gkviz.ir.records import Value


def paired_outputs(before: Graph, after: Graph) -> list[tuple[int, int]]:
    """Positions of corresponding outputs: by key where both have the same keys, else in order."""
    old, new = ({path: i for i, path in enumerate(g.structure.paths("y"))} for g in (before, after))
    if old.keys() == new.keys() and len(old) == len(before.outputs) == len(after.outputs):
        return [(old[path], new[path]) for path in new]
    return [(i, i) for i in range(min(len(before.outputs), len(after.outputs)))]


def counterparts(before: Graph, after: Graph) -> dict[Value, Value]:
    """For values of `after`, the value of `before` that should hold the same numbers."""
    names = (*after.aliases, *after.values)
    return {after[name]: before[name] for name in names if name in before}
