"""Grouping nodes into kernels: one sweep from the outputs back, then merges that save traffic."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from gkviz.fusion.legality import MAX_OPS, LoopNest, Rules
from gkviz.ir.estimate import Estimate
from gkviz.ir.graph import Graph
from gkviz.ir.records import Node

SEARCH_BUDGET = 256  # edges between kernels that one attempt to merge may look at


@dataclass(eq=False)
class _Group:
    nest: LoopNest
    position: int  # groups can run in the order of their positions
    before: set[_Group] = field(default_factory=set)
    after: set[_Group] = field(default_factory=set)


def partition(graph: Graph, rules: Rules) -> list[LoopNest]:
    """The kernels of `graph`, in an order in which they can run."""
    groups = _sweep(graph, rules)
    if rules.merge:
        _merge(graph, groups, rules)
    return [group.nest for group in sorted(set(groups.values()), key=lambda g: g.position)]


def _sweep(graph: Graph, rules: Rules) -> dict[Node, _Group]:
    """Offer each node, last first, to the earliest group that reads it.

    All its other readers run later than that group, so joining it cannot close a cycle.
    """
    groups: dict[Node, _Group] = {}
    for position, node in reversed(list(enumerate(graph.nodes))):
        readers = {groups[reader] for v in node.outputs for reader in graph.readers.get(v, ())}
        group = min(readers, key=lambda group: group.position, default=None)
        if group is None or group.nest.admit(node):
            group = _Group(LoopNest(rules), position)
            group.nest.admit(node)
        groups[node] = group
        for reader in readers - {group}:
            group.after.add(reader)
            reader.before.add(group)
    return groups


def _merge(graph: Graph, groups: dict[Node, _Group], rules: Rules) -> None:
    """Merge groups that pass or share a tensor, the largest tensors first."""
    order = {node: index for index, node in enumerate(graph.nodes)}
    tried: set[tuple[LoopNest, LoopNest]] = set()
    for pair in _candidates(graph):
        first, second = sorted((groups[node] for node in pair), key=lambda group: group.position)
        a, b = first.nest, second.nest
        if a is b or a.call or b.call or a.nodes[0].stage != b.nodes[0].stage:
            continue
        if len(a.nodes) + len(b.nodes) > MAX_OPS or (a, b) in tried:
            continue
        tried.add((a, b))
        later = _between(first, second, "after")
        earlier = None if later is None else _between(second, first, "before")
        if later is None or earlier is None:
            continue
        nest = LoopNest.holding(sorted(a.nodes + b.nodes, key=order.__getitem__), rules)
        if isinstance(nest, LoopNest):
            groups.update(dict.fromkeys(a.nodes, second))
            second.nest = nest
            _absorb(second, first, earlier, later)


def _candidates(graph: Graph) -> Iterator[tuple[Node, Node]]:
    size = Estimate.default(graph).bytes
    for value in sorted(graph.readers, key=lambda value: -size(value)):
        readers = graph.readers[value]
        if value in graph.producers:
            yield from ((graph.producers[value], reader) for reader in readers)
        if value.type.sizes:  # reading a scalar twice costs nothing
            yield from itertools.pairwise(readers)


def _between(start: _Group, end: _Group, direction: str) -> list[_Group] | None:
    """The groups positioned between these two that can be reached from `start`.

    `None` if one of them leads on to `end`, which forbids the merge, or if the budget runs out.
    """
    low, high = sorted((start.position, end.position))
    found, pending, budget = {start}, [start], SEARCH_BUDGET
    while pending:
        group = pending.pop()
        neighbours: set[_Group] = getattr(group, direction)
        budget -= len(neighbours)
        if budget < 0 or (group is not start and end in neighbours):
            return None
        new = [other for other in neighbours - found if low < other.position < high]
        found.update(new)
        pending += new
    return sorted(found - {start}, key=lambda group: group.position)


def _absorb(group: _Group, other: _Group, earlier: list[_Group], later: list[_Group]) -> None:
    """Fold `other` into `group`, and deal out the positions again so that the order still holds."""
    positions = sorted(g.position for g in (other, group, *earlier, *later))
    del positions[len(earlier)]
    for member, position in zip((*earlier, group, *later), positions, strict=True):
        member.position = position
    for neighbour in other.before:
        neighbour.after.remove(other)
        neighbour.after.add(group)
    for neighbour in other.after:
        neighbour.before.remove(other)
        neighbour.before.add(group)
    group.before = (group.before | other.before) - {group, other}
    group.after = (group.after | other.after) - {group, other}
