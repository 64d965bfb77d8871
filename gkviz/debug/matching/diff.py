"""`gk.diff`: two graphs matched up, node by node."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from gkviz.base import hooks
from gkviz.base.public import public
from gkviz.debug.matching.changes import changes
from gkviz.debug.matching.matcher import match_up
from gkviz.debug.matching.namesakes import file_node, file_op
from gkviz.debug.matching.pairing import Correspondence, Pairing
from gkviz.debug.trial import graph_of
from gkviz.debug.wording import node_text
from gkviz.errors import counted, did_you_mean, listing
from gkviz.fusion.plan import Plan
from gkviz.ir.graph import Graph, UnknownNameError
from gkviz.ir.printer import printable
from gkviz.ir.records import Node, Value
from gkviz.ir.rewrite import collector_paused
from gkviz.loading import load

_LINES_SHOWN = 40


class Change(StrEnum):
    KEPT = "kept"
    CHANGED = "changed"  # in op, type, attributes or operands
    REMOVED = "removed"
    ADDED = "added"
    MERGED = "merged"  # several ops became one
    SPLIT = "split"  # one op became several


@public("kind before after detail")
@dataclass(frozen=True, eq=False, repr=False)
class Match:
    """Nodes of the first graph, and the nodes of the second that stand in their place."""

    kind: Change
    before: tuple[Node, ...]
    after: tuple[Node, ...]
    detail: str = ""

    def __repr__(self) -> str:
        sides = (_nodes_text(nodes) for nodes in (self.before, self.after) if nodes)
        text = " -> ".join(dict.fromkeys(sides))
        return f"{self.kind} {text}" + (f": {self.detail}" if self.detail else "")


@public("before after matches counts")
@dataclass(frozen=True, eq=False, repr=False)
class Diff(hooks.Immutable):
    """Every node of both graphs, each in exactly one match. A plan stands for its `.graph`."""

    before: Graph | Plan
    after: Graph | Plan
    matches: tuple[Match, ...]  # in the order of `after`, with what was removed in its old place

    @property
    def graphs(self) -> tuple[Graph, Graph]:
        return graph_of(self.before, "gk.diff"), graph_of(self.after, "gk.diff")

    @cached_property
    def counts(self) -> Mapping[Change, int]:
        """The number of matches of each kind."""
        found = Counter(match.kind for match in self.matches)
        return {kind: found[kind] for kind in Change}

    @cached_property
    def _by_node(self) -> Mapping[Node, Match]:
        return {node: m for m in self.matches for node in (*m.before, *m.after)}

    def __getitem__(self, thing: Node | Value | str) -> Match:
        """The match of a node, or of the node that gives a value. A name is `before`'s first."""
        for graph in self.graphs:
            value = graph[thing] if isinstance(thing, str) and thing in graph else thing
            node = graph.producers.get(value) if isinstance(value, Value) else value
            if isinstance(node, Node) and node in self._by_node:
                return self._by_node[node]
        names = [node.name for node in self._by_node]
        hint = did_you_mean(thing, names) if isinstance(thing, str) else ""
        raise UnknownNameError(f"{thing!r} is no node of either graph, nor the result of one", hint)

    def count_texts(self) -> Iterator[str]:
        """Each count of matches, and of their ops where that is another: `2 merged (9 ops → 2)`."""
        for kind, count in self.counts.items():
            matches = [match for match in self.matches if match.kind is kind]
            before, after = sum(len(m.before) for m in matches), sum(len(m.after) for m in matches)
            ops = f" ({counted(before, 'op')} → {after:,})" if max(before, after) > count else ""
            if count:
                yield f"{count:,} {kind}{ops}"

    def __repr__(self) -> str:
        return self.text(_LINES_SHOWN)

    def _ipython_display_(self) -> None:
        hooks.display(self)

    def text(self, most: int | None = None) -> str:
        """The counts, and a line for each match that is not kept, up to `most` lines."""
        old, new = self.graphs
        counts = listing(self.count_texts())
        sizes = f"{old.name} has {len(old.nodes):,} ops before and {len(new.nodes):,} after"
        others = [match for match in self.matches if match.kind is not Change.KEPT]
        lines = [f"{sizes}: {counts or 'nothing to match'}.", *(f"  {m}" for m in others[:most])]
        if isinstance(self.before, Plan) and isinstance(self.after, Plan):
            kernels = counted(len(self.before.kernels), "kernel")
            lines.insert(1, f"They are in {kernels} before and {len(self.after.kernels):,} after.")
        if most is not None and len(others) > most:
            lines.append(f"  and {len(others) - most:,} more: see .matches")
        return "\n".join(map(printable, lines))


def diff(
    before: Graph | Plan | str | os.PathLike[str], after: Graph | Plan | str | os.PathLike[str]
) -> Diff:
    """Match two graphs, plans or model files: by provenance, and else by names and structure."""
    first, second = (load(x) if isinstance(x, str | os.PathLike) else x for x in (before, after))
    with collector_paused():
        pairing = match_up(graph_of(first, "gk.diff"), graph_of(second, "gk.diff"))
        return Diff(first, second, tuple(_matches(pairing)))


def _matches(pairing: Pairing) -> list[Match]:
    old, new = ({node: i for i, node in enumerate(side.graph.nodes)} for side in pairing.sides)
    placed = []
    for group in dict.fromkeys(pairing.old.groups.values()):
        group.before.sort(key=old.__getitem__)
        group.after.sort(key=new.__getitem__)
        placed.append(((new[group.after[-1]], 0), _match(group, pairing)))
    for node in pairing.new.left():
        placed.append(((new[node], 0), Match(Change.ADDED, (), (node,))))
    last = -1
    for node, position in old.items():
        if node in pairing.old.groups:
            last = new[pairing.old.groups[node].after[-1]]
        else:
            placed.append(((last, 1 + position), Match(Change.REMOVED, (node,), ())))
    return [match for _, match in sorted(placed, key=lambda pair: pair[0])]


def _match(group: Correspondence, pairing: Pairing) -> Match:
    before, after = tuple(group.before), tuple(group.after)
    if len(before) == len(after) == 1:
        detail = "; ".join(changes(before[0], after[0], pairing))
        return Match(Change.CHANGED if detail else Change.KEPT, before, after, detail)
    # One node of a model file may have been imported as several ops.
    old, new = (len(set(map(file_node, nodes))) for nodes in (before, after))
    if old == new:
        old, new = len(before), len(after)
    kind = Change.MERGED if old > new else Change.SPLIT if old < new else Change.CHANGED
    return Match(kind, before, after, group.why)


def _nodes_text(nodes: tuple[Node, ...]) -> str:
    if len(nodes) == 1:
        return node_text(nodes[0])
    if len(set(map(file_node, nodes))) == 1 and (its := file_op(nodes[0])):
        return f"{its[1]} ({its[0]})"  # one node of a model file, imported as several ops
    return f"{len(nodes)} ops ({listing((node.op for node in nodes), most=12)})"
