"""The forward pass beside the backward pass, with what is saved between them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from gkviz.ir.estimate import bytes_text
from gkviz.ir.graph import Graph
from gkviz.ir.records import BACKWARD, FORWARD, Node, Role, Value
from gkviz.views.markup import Markup, join, separated, tag
from gkviz.views.panel import cards
from gkviz.views.picture.diagram import Diagram
from gkviz.views.picture.faces import value_label
from gkviz.views.picture.outline import Item
from gkviz.views.picture.scene import Tag
from gkviz.views.text import counted, shorten
from gkviz.views.view import Focus, View

_ROLES = {
    Role.SEED: "The gradient of the loss, which starts at 1, for ",
    Role.UNBROADCAST: "Sums over the axes that were broadcast by ",
    Role.ACCUMULATE: "Adds to the gradient of a value that is used more than once, here by ",
    Role.RECOMPUTE: "Computes again, in place of saving, ",
}


class _Pass(Diagram):
    def __init__(self, graph: Graph, stage: str, saved: Mapping[Value, int]) -> None:
        self.saved = saved
        self.backward = stage == BACKWARD
        nodes = [node for node in graph.nodes if node.stage == stage]
        inputs = [v for v in graph.inputs if (v.name in graph.cotangents) == self.backward]
        title = "Backward ↑" if self.backward else "Forward ↓"
        super().__init__(title, graph, nodes, inputs, upward=self.backward)

    def tags(self, item: Item) -> list[Tag]:
        read = dict.fromkeys(v for n in self.nodes_in(item) for v in n.inputs if v in self.saved)
        if self.backward:
            return [Tag(f"reads {self._names(read, item)}", "saved")] if read else []
        held = [leaf.subject for leaf in item.leaves() if isinstance(leaf.subject, Value)]
        held += [value for node in self.nodes_in(item) for value in node.outputs]
        saved = [value for value in held if value in self.saved]
        folded = [value for value in read if not self.has_box(value)]
        if item.children:
            saved, folded = saved + folded, []
        count = f"{len(saved)} saved" if item.children or len(saved) > 1 else "saved"
        total = bytes_text(sum(self.saved[value] for value in saved))
        texts = [saved and f"{count} · {total}", folded and f"saves {self._names(folded, item)}"]
        return [Tag(text, "saved") for text in texts if text]

    def _names(self, values: Collection[Value], item: Item) -> str:
        if len(values) > 2 or item.children:
            return counted(len(values), "saved tensor" if self.backward else "input")
        return ", ".join(shorten(value_label(self.graph, value), 16) for value in values)


class GradientView(View):
    hint = "Click a forward op to find its gradient nodes, or a backward op to see what it reads."

    def make_diagrams(self) -> list[Diagram]:
        self.graph = self.subject.joint
        return [_Pass(self.graph, stage, self.activations) for stage in (FORWARD, BACKWARD)]

    @cached_property
    def derived(self) -> dict[str, list[Node]]:
        """The backward nodes that each forward node gave rise to."""
        nodes: dict[str, list[Node]] = {}
        for node in self.graph.nodes:
            if node.stage == BACKWARD and (parent := self._forward_parent(node)):
                nodes.setdefault(parent.name, []).append(node)
        return nodes

    @cached_property
    def activations(self) -> dict[Value, int]:
        """The saved values that are not stored anyway, with their bytes."""
        stored = set(self.graph.weights)
        kept = (v for v in self.graph.saved if v not in stored and not v.is_constant)
        return {value: self.subject.estimate.bytes(value) for value in kept}

    def summary(self) -> list[str]:
        backward = sum(node.stage == BACKWARD for node in self.graph.nodes)
        total = bytes_text(sum(self.activations.values()))
        return [
            counted(len(self.graph.nodes) - backward, "forward op"),
            counted(backward, "backward op"),
            self.subject.estimate.with_basis(
                f"{counted(len(self.activations), 'tensor')} saved, {total}"
            ),
        ]

    def overview(self) -> Markup:
        start = "a cotangent for each output" if self.graph.cotangents else "the loss"
        largest = sorted(self.activations.items(), key=lambda pair: -pair[1])
        rows = [(self._link(value), bytes_text(size)) for value, size in largest]
        return join(
            tag("h3", f"The gradient of {self.graph.name}"),
            cards.sentence(
                f"The backward pass starts from {start}, at the bottom, and runs upward. "
                "A forward value that it reads has to stay in memory until then: it is saved."
            ),
            cards.section("Saved, largest first", cards.rows(rows)),
        )

    def relate(self, thing: Node | Value, focus: Focus) -> Markup:
        if isinstance(thing, Node) and thing.stage == BACKWARD:
            return self._relate_backward(thing, focus)
        values = thing.outputs if isinstance(thing, Node) else (thing,)
        derived = self.derived.get(thing.name, [])
        readers = [r for v in values for r in self.graph.readers.get(v, ()) if r.stage == BACKWARD]
        self._connect(focus, [thing], derived, "gradient")
        self._connect(focus, [thing], readers, "saved")
        names = [self.graph.gradients[v.name] for v in values if v.name in self.graph.gradients]
        size = bytes_text(sum(self.activations.get(value, 0) for value in values))
        is_saved = any(value in self.activations for value in values)
        return join(
            cards.section(
                "Its gradient",
                cards.sentence(
                    separated((cards.link(n.rpartition("/")[2], n) for n in names), ", ")
                ),
            ),
            cards.section("Backward nodes", cards.statements(self.graph, derived)),
            is_saved
            and cards.section("Saved", cards.sentence(f"{size}, for ", cards.node_links(readers))),
        )

    def _relate_backward(self, node: Node, focus: Focus) -> Markup:
        parent = self._forward_parent(node)
        saved = [value for value in dict.fromkeys(node.inputs) if value in self.activations]
        self._connect(focus, [parent] if parent else [], [node], "gradient")
        self._connect(focus, [self.graph.producers.get(v, v) for v in saved], [node], "saved")
        role = _ROLES.get(node.origin.role, "Part of the gradient of ") if node.origin else ""
        return join(
            parent and cards.sentence(role, cards.node_link(parent), f" ({parent.op})."),
            cards.section("Reads saved", cards.sentence(separated(map(self._link, saved), ", "))),
        )

    def _connect(
        self, focus: Focus, forward: Sequence[Node | Value], backward: Sequence[Node], style: str
    ) -> None:
        starts = [spot for thing in forward for spot in self.spots(thing)]
        ends = [spot for node in backward[: cards.MOST_ROWS] for spot in self.spots(node)]
        focus.lines += [(start, end, style) for start in starts for end in ends]
        if style == "gradient":
            focus.related += [*starts, *ends]

    def _forward_parent(self, node: Node) -> Node | None:
        """The node in the forward pane that a backward node comes from."""
        names = (n.name for n in node.lineage()[1:] if n.name in self.graph)
        parents = (self.graph.producers.get(self.graph[name]) for name in names)
        return next((parent for parent in parents if parent and parent.stage == FORWARD), None)

    def _link(self, value: Value) -> Markup:
        maker = self.graph.producers.get(value)
        scope = maker.scope[-3:] if maker and not value.named else ()
        return cards.link("/".join([*scope, value_label(self.graph, value)]), value.name)
