"""Two graphs side by side, with what was kept, changed, removed, added and merged."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from gkviz.debug.diff import Change, Match
from gkviz.errors import counted
from gkviz.ir.graph import Graph
from gkviz.ir.printer import statement
from gkviz.ir.records import Node, Value
from gkviz.views.markup import Markup, join, tag
from gkviz.views.pair import AFTER, BEFORE, PairView
from gkviz.views.panel import cards, controls
from gkviz.views.panel.table import Row, Table
from gkviz.views.picture.diagram import SMALL_GRAPH, Diagram, shared_scope
from gkviz.views.picture.faces import node_label, value_label
from gkviz.views.picture.outline import Item
from gkviz.views.picture.scene import Face, Tag
from gkviz.views.text import shorten
from gkviz.views.view import Focus, Sheet, Spot

TITLES = ("Before", "After")
_MOST_IN_A_STORY = 3  # ops named on one side of an arrow


def nodes_of(match: Match, side: int) -> tuple[Node, ...]:
    return (match.before, match.after)[side]


def _ops_text(nodes: Sequence[Node]) -> str:
    ops = [node.op.rpartition("::")[2] for node in nodes]
    return ", ".join(ops) if len(ops) <= _MOST_IN_A_STORY else counted(len(ops), "op")


def _story(match: Match) -> str:
    """Such as `9 ops → layer_norm`."""
    sides = (_ops_text(nodes) for nodes in (match.before, match.after) if nodes)
    return " → ".join(dict.fromkeys(sides))


class _Side(Diagram):
    """The several nodes of one match share a frame, which lies where `before` had them."""

    def __init__(self, side: int, graph: Graph, matches: Mapping[Node, Match]) -> None:
        self.side, self.matches = side, matches
        self._groups: dict[Match, list[Item]] = {}
        super().__init__(f"{TITLES[side]} · {shorten(graph.name, 30)}", graph)

    def groups(self, node: Node) -> list[Item]:
        match = self.matches[node]
        if match not in self._groups:
            own = nodes_of(match, self.side)
            groups = self.scope_groups(node.stage, shared_scope(match.before or match.after))
            is_small = len(self.graph.nodes) <= SMALL_GRAPH
            key, selects = f"match {self.side} {own[-1].name}", (own[-1].name,)
            frame = Item(key, self._match_face, selects, is_small, match)
            self._groups[match] = [*groups, frame] if len(own) > 1 else groups
        return self._groups[match]

    def _match_face(self, item: Item) -> Face:
        assert isinstance(item.subject, Match)
        return self.group_face(item, "", shorten(_story(item.subject), 36), "gk-composite")

    def tags(self, item: Item) -> list[Tag]:
        if item.parent and isinstance(item.parent.subject, Match):
            return []  # its frame says it
        matches = {self.matches[node] for node in self.nodes_in(item)}
        kinds = Counter(match.kind for match in matches)
        if len(matches) == 1 and (match := matches.pop()).kind in (Change.MERGED, Change.SPLIT):
            return [Tag(f"{match.kind}: {len(match.before)} → {len(match.after)}", "blocking")]
        return [
            Tag(f"{kinds[kind]:,} {kind}" if item.children else kind, "blocking")
            for kind in Change
            if kinds[kind] and kind is not Change.KEPT
        ]

    def face(self, item: Item) -> Face:
        face = super().face(item)
        is_kept = isinstance(item.subject, Node) and self.matches[item.subject].kind is Change.KEPT
        # A diff is not run, so that an op is opaque matters less than what became of it.
        tags = tuple(pill for pill in face.tags if not pill.text.startswith("opaque"))
        return replace(face, tags=tags, style="gk-library" if is_kept else face.style)


class DiffView(PairView):
    hint = "Click an op to find what stands in its place on the other side. Grey ops are kept."

    def make_diagrams(self) -> list[Diagram]:
        self.diff = diff = self.subject.diff
        self.matches = [{n: m for m in diff.matches for n in nodes_of(m, s)} for s in (0, 1)]
        before, after = (_Side(s, diff.graphs[s], self.matches[s]) for s in (BEFORE, AFTER))
        self.subject.rename(after)
        return [before, after]

    def summary(self) -> list[str]:
        before, after = (len(graph.nodes) for graph in self.diff.graphs)
        counts = (f"{count:,} {kind}" for kind, count in self.diff.counts.items() if count)
        return [f"{counted(before, 'op')} → {after:,}", *counts]

    @cached_property
    def _changes(self) -> list[Match]:
        return [match for match in self.diff.matches if match.kind is not Change.KEPT]

    def _name(self, match: Match) -> str:
        side = AFTER if match.after else BEFORE
        return self.subject.name(side, nodes_of(match, side)[-1].name)

    def overview(self) -> Markup:
        alike: dict[tuple[Change, str], list[Match]] = {}
        for match in self._changes:
            alike.setdefault((match.kind, _story(match)), []).append(match)
        by_size = sorted(alike.items(), key=lambda pair: -sum(len(m.before) for m in pair[1]))
        rows = [
            (cards.link(story, self._name(matches[0])), f"{len(matches):,} {kind}")
            for (kind, story), matches in by_size
        ]
        opener = controls.opener(f"List all {len(self._changes):,}", "changes")
        return join(
            tag("h3", "What changed" if rows else "Nothing changed"),
            cards.sentence("Ops are matched by where they came from, else by names and structure."),
            rows and [cards.rows(rows), controls.row(opener)],
        )

    def sheets(self) -> Iterable[tuple[Any, ...]]:
        return [("changes",)]

    def sheet(self, *which: Any) -> Sheet:
        def row(match: Match) -> Row:
            last = (match.after or match.before)[-1]
            ops = (_ops_text(nodes) for nodes in (match.before, match.after))
            cells = [node_label(last), "/".join(shared_scope(match.before or match.after))]
            return Row((self._name(match),), [*cells, match.kind, *ops, match.detail])

        columns = ["name", "in", "change", "before", "after", "detail"]
        return Sheet("Changes", Table(columns, list(map(row, self._changes)), "change"))

    def focus(self, names: Sequence[str]) -> Focus:
        if not names:
            return Focus(self.overview())
        side, _, thing = self.subject.locate(names[-1])
        if isinstance(thing, Value):
            return self._focus_on_input(thing)
        # A plan no longer holds the ops as written, so take the node that gives the same result.
        graph = self.diff.graphs[side]
        node = graph.producers.get(graph[thing.name]) if thing.name in graph else None
        if node is None:
            return Focus(tag("h3", f"No op here computes {thing.name}"))
        match, own = self.matches[side][node], self.diagrams[side].item(node.name)
        spots = [*self._spots_of(match, BEFORE), *self._spots_of(match, AFTER)]
        related = [(side, own)] if own and (side, own) not in spots else []
        return Focus(join(self._card(match), cards.source_lines(node)), spots, related)

    def _spots_of(self, match: Match, side: int) -> list[Spot]:
        """Its frame if it has one, and else its box."""
        leaves = (self.diagrams[side].item(node.name) for node in nodes_of(match, side)[-1:])
        chains = (leaf.chain() for leaf in leaves if leaf)
        return [
            (side, next((i for i in chain if i.subject is match), chain[0])) for chain in chains
        ]

    def _focus_on_input(self, value: Value) -> Focus:
        rows = [
            (title, graph[value.name].type if value.name in graph else "absent")
            for title, graph in zip(TITLES, self.diff.graphs, strict=True)
        ]
        return Focus(join(tag("h3", shorten(value.name, 80)), cards.rows(rows)), self.spots(value))

    def _card(self, match: Match) -> Markup:
        return join(
            tag("h3", shorten(_story(match), 80)),
            tag("p", tag("b", match.kind), class_="gk-verdict"),
            cards.sentence(match.detail),
            (cards.section(TITLES[side], self._listing(match, side)) for side in (BEFORE, AFTER)),
        )

    def _listing(self, match: Match, side: int) -> Markup:
        nodes, label = nodes_of(match, side), partial(value_label, self.diff.graphs[side])
        lines = [(self.subject.name(side, node.name), statement(node, label)) for node in nodes]
        return join(cards.code_lines(lines), nodes and cards.quiet(nodes[-1].outputs[0].type))

    def keywords(self, side: int, node: Node) -> list[str]:
        match = self.matches[side].get(node)
        if match is None:
            return super().keywords(side, node)
        return [TITLES[side], match.kind, ".".join(shared_scope(match.before or match.after))]
