"""Two graphs side by side, with what was kept, changed, removed, added and merged."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from gkviz.debug.matching.diff import Change, Match
from gkviz.errors import counted
from gkviz.ir.graph import Graph
from gkviz.ir.printer import statement
from gkviz.ir.records import Node, Value
from gkviz.views.labels import node_label, value_label
from gkviz.views.markup import Markup, join, tag
from gkviz.views.pair import AFTER, BEFORE, PairView
from gkviz.views.panel import cards, controls
from gkviz.views.panel.table import Row, Table
from gkviz.views.picture.diagram import SMALL_GRAPH, Diagram, shared_scope
from gkviz.views.picture.faces import node_face
from gkviz.views.picture.outline import Item
from gkviz.views.picture.scene import Face, Tag
from gkviz.views.text import shorten
from gkviz.views.unfolded import Place, is_port, ops_among, place_of, record_of, unfolded
from gkviz.views.view import Focus, Sheet, Spot

TITLES = ("Before", "After")
_MOST_IN_A_STORY = 3  # ops named on one side of an arrow


def nodes_of(match: Match, side: int) -> tuple[Node, ...]:
    return (match.before, match.after)[side]


def _as_drawn(match: Match, graphs: Sequence[Graph]) -> Match:
    """The match, with its nodes as these two unfolded graphs have them."""
    sides = zip(graphs, match.paths, strict=True)
    before, after = (tuple(graph.nodes_by_name[path] for path in paths) for graph, paths in sides)
    is_same = (before, after) == (match.before, match.after)
    return match if is_same else replace(match, before=before, after=after)


def _ops_text(nodes: Sequence[Node]) -> str:
    ops = [node.op.rpartition("::")[2] for node in nodes]
    return ", ".join(ops) if len(ops) <= _MOST_IN_A_STORY else counted(len(ops), "op")


def _story(match: Match) -> str:
    """Such as `9 ops → layer_norm`."""
    sides = (_ops_text(nodes) for nodes in (match.before, match.after) if nodes)
    return " → ".join(dict.fromkeys(sides))


def _place(match: Match) -> tuple[str, ...]:
    """The scope that a match is shown in."""
    return shared_scope(match.before or match.after)


def _label_in(scope: tuple[str, ...], node: Node) -> str:
    """With what `scope` leaves unsaid of its path: `dense/Add` may stand beside `norm/Add`."""
    return node_label(replace(record_of(node), scope=scope))


class _Side(Diagram):
    """The several nodes of one match share a frame, which lies where `before` had them."""

    def __init__(self, side: int, graph: Graph, matches: Mapping[Node, Match]) -> None:
        self.side, self.matches = side, matches
        self._groups: dict[tuple[Match, Place], list[Item]] = {}
        super().__init__(f"{TITLES[side]} · {shorten(graph.name, 30)}", graph)

    def groups(self, node: Node) -> list[Item]:
        match, place = self.matches.get(node), place_of(node)
        if match is None:  # a port
            return super().groups(node)
        if (match, place) not in self._groups:
            own = [each for each in nodes_of(match, self.side) if place_of(each) is place]
            groups = self.scope_groups(node.stage, _place(match), place)
            is_small = len(self.graph.nodes) <= SMALL_GRAPH
            key, selects = f"match {self.side} {own[-1].name}", (own[-1].name,)
            frame = Item(key, self._match_face, selects, is_small, match)
            self._groups[match, place] = [*groups, frame] if len(own) > 1 else groups
        return self._groups[match, place]

    def likeness(self, node: Node) -> Hashable:
        """A block that changed in its own way is not to hide behind the others."""
        match = self.matches.get(node)
        return super().likeness(node), match and match.kind

    def _match_face(self, item: Item) -> Face:
        assert isinstance(item.subject, Match)
        return self.group_face(item, "", shorten(_story(item.subject), 36), "gk-composite")

    def tags(self, item: Item) -> list[Tag]:
        if item.parent and isinstance(item.parent.subject, Match):
            return []  # its frame says it
        matches = {self.matches[node] for node in ops_among(self.nodes_in(item))}
        kinds = Counter(match.kind for match in matches)
        if len(matches) == 1 and (match := matches.pop()).kind in (Change.MERGED, Change.SPLIT):
            return [Tag(f"{match.kind}: {len(match.before)} → {len(match.after)}", "blocking")]
        return [
            Tag(f"{kinds[kind]:,} {kind}" if item.children else kind, "blocking")
            for kind in Change
            if kinds[kind] and kind is not Change.KEPT
        ]

    def face(self, item: Item) -> Face:
        face, node = super().face(item), item.subject
        match = self.matches.get(node) if isinstance(node, Node) else None
        is_kept = match is not None and match.kind is Change.KEPT
        if isinstance(node, Node) and match and (scope := _place(match)) != node.scope:
            moved = node_face(self.graph, replace(node, scope=scope), self.named_on(node))
            face = replace(face, name=moved.name, op=moved.op, lines=moved.lines)
        # A diff is not run, so that an op is opaque matters less than what became of it.
        tags = tuple(pill for pill in face.tags if not pill.text.startswith("opaque"))
        return replace(face, tags=tags, style="gk-library" if is_kept else face.style)


class DiffView(PairView):
    hint = "Click an op to find what stands in its place on the other side. Grey ops are kept."

    def make_diagrams(self) -> list[Diagram]:
        self.diff = self.subject.diff
        self.sides = list(map(unfolded, self.diff.graphs))
        self._all = [_as_drawn(match, self.sides) for match in self.diff.matches]
        self.matches = [{n: m for m in self._all for n in nodes_of(m, s)} for s in (0, 1)]
        before, after = (_Side(s, self.sides[s], self.matches[s]) for s in (BEFORE, AFTER))
        self.subject.rename(after)
        return [before, after]

    def summary(self) -> list[str]:
        before, after = self.diff.op_counts
        return [f"{counted(before, 'op')} → {after:,}", *self.diff.count_texts()]

    @cached_property
    def _changes(self) -> list[Match]:
        return [match for match in self._all if match.kind is not Change.KEPT]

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
            tag("h3", "What changed" if rows else "Nothing changed in the ops"),
            cards.sentence("Ops are matched by where they came from, else by names and structure."),
            cards.quiet("Weights are not compared, and nothing is run."),
            rows and [cards.rows(rows), controls.row(opener)],
        )

    def sheets(self) -> Iterable[tuple[Any, ...]]:
        return [("changes",)]

    def sheet(self, *which: Any) -> Sheet:
        def row(match: Match) -> Row:
            last = (match.after or match.before)[-1]
            ops = (_ops_text(nodes) for nodes in (match.before, match.after))
            # A made-up name may have passed from one op to another.
            namesake = self.sides[BEFORE].nodes_by_name.get(last.name)
            is_others = namesake is not None and self.matches[BEFORE].get(namesake) is not match
            label = self._name(match) if is_others else _label_in(_place(match), last)
            cells = [label, (place_of(last).path + "/".join(_place(match))).rstrip("/")]
            return Row((self._name(match),), [*cells, match.kind, *ops, match.detail])

        columns = ["name", "in", "change", "before", "after", "detail"]
        return Sheet("Changes", Table(columns, list(map(row, self._changes)), "change"))

    def focus(self, names: Sequence[str]) -> Focus:
        if not names:
            return Focus(self.overview())
        side, _, thing = self.subject.locate(names[-1])
        if isinstance(thing, Value) or is_port(thing):
            return self._focus_on_input(thing)
        # A plan no longer holds the ops as written, so take the node that gives the same result.
        graph = self.sides[side]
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

    def _focus_on_input(self, value: Node | Value) -> Focus:
        rows = [
            (title, graph[value.name].type if value.name in graph else "absent")
            for title, graph in zip(TITLES, self.sides, strict=True)
        ]
        return Focus(join(tag("h3", shorten(value.name, 80)), cards.rows(rows)), self.spots(value))

    def _card(self, match: Match) -> Markup:
        labels = self._labels(match)
        listings = (self._listing(match, side, labels[side]) for side in (BEFORE, AFTER))
        return join(
            tag("h3", shorten(_story(match), 80)),
            tag("p", tag("b", match.kind), class_="gk-verdict"),
            cards.sentence(match.detail),
            map(cards.section, TITLES, listings),
        )

    def _listing(self, match: Match, side: int, labels: Mapping[Value, str]) -> Markup:
        nodes = nodes_of(match, side)
        lines = [
            (self.subject.name(side, node.name), statement(node, lambda v: labels.get(v, v.name)))
            for node in nodes
        ]
        return join(cards.code_lines(lines), nodes and cards.quiet(nodes[-1].outputs[0].type))

    def _labels(self, match: Match) -> list[dict[Value, str]]:
        """For each side, a label for every value in a card: the shortest that means only that."""
        spellings = {
            (side, value): self._spellings(side, value)
            for side in (BEFORE, AFTER)
            for node in nodes_of(match, side)
            for value in (*node.inputs, *node.outputs)
            if not value.is_literal
        }
        while True:
            holders: dict[str, list[tuple[int, Value]]] = {}
            for key, texts in spellings.items():
                holders.setdefault(texts[0], []).append(key)
            clashing = (key for keys in holders.values() if not self._are_one(keys) for key in keys)
            if not (longer := {k: spellings[k][1:] for k in clashing if spellings[k][1:]}):
                break
            spellings |= longer
        return [
            {v: t[0] for (s, v), t in spellings.items() if s == side} for side in (BEFORE, AFTER)
        ]

    def _spellings(self, side: int, value: Value) -> list[str]:
        """From the shortest to one that nothing else has."""
        graph = self.sides[side]
        maker = graph.producers.get(value)
        depths = range(len(maker.scope)) if maker and len(maker.outputs) == 1 else ()
        paths = [_label_in(maker.scope[:depth], maker) for depth in reversed(depths) if maker]
        return [value_label(graph, value), *paths, self.subject.name(side, value.name)]

    def _are_one(self, values: Sequence[tuple[int, Value]]) -> bool:
        """Whether they are a single value, or one of each side that stand in the same place."""
        makers = ((side, v, self.sides[side].producers.get(v)) for side, v in values)
        places = {(maker and self.matches[side].get(maker)) or v.name for side, v, maker in makers}
        return len(places) == 1 and len({side for side, _ in values}) == len(values)

    def keywords(self, side: int, node: Node) -> list[str]:
        match = self.matches[side].get(node)
        if match is None:
            return super().keywords(side, node)
        return [TITLES[side], match.kind, ".".join(_place(match)), *super().keywords(side, node)]
