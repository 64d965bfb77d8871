"""What all views have in common, and the plainest of them: the graph as it was written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gkviz.ir.estimate import bytes_text
from gkviz.ir.graph import Graph
from gkviz.ir.records import Node, Value
from gkviz.views.markup import Markup, join, tag
from gkviz.views.panel import cards
from gkviz.views.picture.diagram import Diagram
from gkviz.views.picture.outline import Item
from gkviz.views.subject import Subject
from gkviz.views.text import counted

Spot = tuple[int, Item]  # an item, and which pane it is in


@dataclass
class Focus:
    """How a view shows a selection."""

    card: Markup
    selected: list[Spot] = field(default_factory=list)
    related: list[Spot] = field(default_factory=list)
    lines: list[tuple[Spot, Spot, str]] = field(default_factory=list)  # with a style each


class View:
    """The graph view. The others add a second pane, and say how the two relate."""

    hint = "Click an op for its types and source line. Click a group to open it."

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.diagrams = self.make_diagrams()

    def make_diagrams(self) -> list[Diagram]:
        return [Diagram("Graph", self.subject.graph)]

    def summary(self) -> list[str]:
        """The headline figures."""
        graph, estimate = self.subject.graph, self.subject.estimate
        weights = bytes_text(sum(map(estimate.bytes, graph.weights)))
        return [
            counted(len(graph.nodes), "op"),
            counted(len(graph.inputs), "input"),
            f"{counted(len(graph.weights), 'parameter')}, {weights}" if graph.weights else "",
            f"symbolic sizes {', '.join(graph.size_names)}" if graph.size_names else "",
        ]

    def overview(self) -> Markup:
        """The details panel while nothing is selected."""
        graph = self.subject.graph

        def rows(values: Sequence[Value]) -> Markup:
            return cards.rows(
                [(v.name if v.is_literal else cards.link(v.name, v.name), v.type) for v in values]
            )

        return join(
            tag("h3", graph.name),
            cards.section("Inputs", rows(graph.inputs)),
            cards.section("Outputs", rows(graph.outputs)),
            cards.section(
                "Checked when called", cards.rows([(c, c.op) for c in graph.constraints])
            ),
        )

    def focus(self, names: Sequence[str]) -> Focus:
        """How to show a selection. The card is about the last name."""
        if not names:
            return Focus(self.overview())
        found = [self.nearest(name) for name in names]
        graph, thing = found[-1]
        focus = Focus(Markup(), [spot for _, each in found for spot in self.spots(each)])
        particular = self.relate(thing, focus)
        focus.related = [spot for spot in focus.related if spot not in focus.selected]
        if isinstance(thing, Node):
            focus.card = cards.node_card(graph, thing, particular)
        else:
            focus.card = cards.value_card(graph, thing, particular)
            if not focus.selected:  # it is folded into the boxes of its readers
                focus.related += [s for n in graph.readers.get(thing, ()) for s in self.spots(n)]
        return focus

    def relate(self, thing: Node | Value, focus: Focus) -> Markup:
        """Mark what goes with `thing` in this view, and return what its card should say of that."""
        return Markup()

    def pairs(self) -> list[tuple[str, str]]:
        """The selections of two that a click on the picture can make."""
        return []

    def nearest(self, name: str) -> tuple[Graph, Node | Value]:
        """What stands for a name in this view: its node, or the node that it was derived from."""
        graph, thing = self.subject.find(name)
        for candidate in thing.lineage() if isinstance(thing, Node) else [thing]:
            for diagram in self.diagrams:
                if candidate.name in diagram.graph:
                    value = diagram.graph[candidate.name]
                    return diagram.graph, diagram.graph.producers.get(value, value)
        return graph, thing

    def spots(self, thing: Any) -> list[Spot]:
        """Where a node or an input is drawn."""
        items = [(pane, diagram.item(thing.name)) for pane, diagram in enumerate(self.diagrams)]
        return [(pane, item) for pane, item in items if item]
