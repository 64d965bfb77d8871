"""What the rows of a picture will be, ahead of layout: its main path, and its long edges."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

LONGEST_EDGE = 16  # in ranks; `dot` adds a hidden node for each rank that an edge crosses
RANKS_CROSSED = 1500  # by all edges together

T = TypeVar("T", bound=Hashable)


def ranks_of(edges: Sequence[tuple[T, T]]) -> dict[T, int]:
    """About the row that `dot` gives to each box. Boxes that feed one another get any order."""
    below: dict[T, list[T]] = {}
    waiting: dict[T, int] = {}
    for source, target in edges:
        below.setdefault(source, []).append(target)
        waiting.setdefault(source, 0)
        waiting[target] = waiting.get(target, 0) + 1
    rank, done = dict.fromkeys(waiting, 0), set[T]()
    for start in sorted(waiting, key=lambda item: waiting[item] > 0):
        ready = [start]
        for item in (item for item in ready if item not in done):
            done.add(item)
            for target in (target for target in below.get(item, ()) if target not in done):
                rank[target] = max(rank[target], rank[item] + 1)
                waiting[target] -= 1
                ready += [target] * (not waiting[target])
    for item in sorted(below, key=lambda item: -rank[item]):  # `dot` sinks a node to its readers
        rank[item] = max(rank[item], min(rank[target] for target in below[item]) - 1)
    return rank


def main_path(edges: Sequence[tuple[T, T]], size: Callable[[T], int]) -> set[tuple[T, T]]:
    """The edges of the path whose boxes have the largest size together."""
    rank = ranks_of(edges)
    total, before = {item: size(item) for item in rank}, dict[T, T]()
    for source, target in sorted(edges, key=lambda edge: rank[edge[0]]):
        if rank[source] < rank[target] and total[source] + size(target) > total[target]:
            total[target], before[target] = total[source] + size(target), source
    path, item = set(), max(total, key=total.__getitem__, default=None)
    while item is not None and item in before:
        path.add((before[item], item))
        item = before[item]
    return path


def long_edges(edges: Sequence[tuple[T, T]]) -> set[tuple[T, T]]:
    """The edges to draw as stubs."""
    rank = ranks_of(edges)
    long, crossed = set(), 0
    for source, target in sorted(edges, key=lambda edge: abs(rank[edge[1]] - rank[edge[0]])):
        span = abs(rank[target] - rank[source])
        crossed += span - 1
        if span > LONGEST_EDGE or (span > 1 and crossed > RANKS_CROSSED):
            long.add((source, target))
    return long
