"""The graph before and after fusion, with a reason on every kernel boundary."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence

from gkviz.fusion.kernels import Kernel, traffic, written
from gkviz.ir.estimate import bytes_text
from gkviz.ir.records import Node, Value
from gkviz.views.expand_view import BeforeAfterView
from gkviz.views.markup import Markup, join, separated, tag
from gkviz.views.panel import cards
from gkviz.views.picture.diagram import Diagram
from gkviz.views.picture.faces import node_label
from gkviz.views.picture.lowered import Fused
from gkviz.views.text import counted, shorten
from gkviz.views.view import Focus

_VERDICTS = {
    "illegal": "illegal on any back end",
    "unsupported": "not supported by this back end",
    "unprofitable": "not worth it",
}


class FusionView(BeforeAfterView):
    hint = (
        "Click an op to find it on both sides. Shift-click a second one to ask why they are apart. "
        "Click a boundary for its reason."
    )
    after: Fused

    def make_diagrams(self) -> list[Diagram]:
        self.plan = self.subject.plan
        self.after = Fused(self.plan)
        return [Diagram("Before", self.subject.graph), self.after]

    def summary(self) -> list[str]:
        graph, estimate = self.plan.graph, self.subject.estimate
        kinds = Counter(kernel.kind for kernel in self.plan.kernels)
        unfused = sum(traffic(graph, [node], estimate) for node in graph.nodes)
        fused = sum(traffic(graph, kernel.nodes, estimate) for kernel in self.plan.kernels)
        steps = [
            counted(len(self.subject.graph.nodes), "op"),
            counted(len(graph.nodes), "primitive"),
            counted(len(self.plan.kernels), "kernel"),
        ]
        return [
            f"{' → '.join(steps)} ({kinds['generated']:,} generated, {kinds['library']:,} library)",
            estimate.with_basis(f"memory traffic {bytes_text(unfused)} → {bytes_text(fused)}"),
        ]

    def overview(self) -> Markup:
        return join(
            tag("h3", f"The kernels of {self.subject.graph.name}"),
            cards.sentence(
                "A value that stays inside a kernel need not be written to memory. The traffic "
                "above counts the bytes read and written by one kernel per primitive, and by these."
            ),
            tag(
                "p",
                "It is counted from shapes. gk.profile(plan, *arrays) measures the time.",
                class_="gk-quiet",
            ),
            cards.section("Boundaries", self._boundary_list(list(self.after.boundaries))),
        )

    def pairs(self) -> list[tuple[str, str]]:
        return [(a.name, b.name) for a, b in self.after.boundaries.values()]

    def focus(self, names: Sequence[str]) -> Focus:
        focus = super().focus(names)
        if len(names) != 2:
            return focus
        things = [self.nearest(name)[1] for name in names]
        a, b = (node_label(t) if isinstance(t, Node) else t.name for t in things)
        first, second = map(self.plan.node, things)
        if first is None or second is None:
            return Focus(cards.sentence(self.plan.explain(*things).evidence), focus.selected)
        why = self.plan.explainer.explain(first, second, self.subject.estimate)
        if why.code is None:
            return Focus(
                join(tag("h3", f"{a} and {b} are fused"), cards.sentence(why.evidence)),
                focus.selected,
            )
        path = list(dict.fromkeys(self.after.composite_of(node) or node for node in why.path))
        card = join(
            tag("h3", f"Why are {shorten(a, 60)} and {shorten(b, 60)} not fused?"),
            tag("p", tag("b", why.code), " · ", _VERDICTS[why.code.verdict], class_="gk-verdict"),
            cards.sentence(why.evidence),
            cards.section("Blocking path", cards.sentence(cards.node_links(path, " → "))),
            cards.section("Cost of this boundary", cards.sentence(why.cost)),
            cards.section("What would change it", cards.sentence(why.remedy)),
            cards.section(
                "In Python",
                tag(
                    "div", f"plan.explain({things[0].name!r}, {things[1].name!r})", class_="gk-code"
                ),
            ),
        )
        steps = [[spot for spot in self.spots(node) if spot[0] == 0] for node in path]
        lines = [(s[0], t[0], "blocking") for s, t in itertools.pairwise(filter(None, steps))]
        return Focus(card, focus.selected, [], lines)

    def relate(self, thing: Node | Value, focus: Focus) -> Markup:
        if isinstance(thing, Value):
            return Markup()
        node = self.plan.node(thing)
        if node is None:
            return cards.sentence(self.plan.why_no_node(thing))
        graph, kernel = self.plan.graph, self.after.kernel_of[node]
        stored = [cards.value_link(graph, value) for value in written(graph, kernel.nodes)]
        moved = bytes_text(traffic(graph, kernel.nodes, self.subject.estimate))
        neighbours = [graph.producers.get(v) for n in kernel.nodes for v in n.inputs]
        incoming = [(self.after.kernel_of[n], kernel) for n in neighbours if n]
        readers = [r for n in kernel.nodes for v in n.outputs for r in graph.readers.get(v, ())]
        outgoing = [(kernel, self.after.kernel_of[reader]) for reader in readers]
        boundaries = [b for b in dict.fromkeys([*incoming, *outgoing]) if b[0] is not b[1]]
        return join(
            self.relate_to_composite(thing, focus),
            cards.section(
                f"Kernel {kernel.index} · {kernel.pattern}",
                cards.sentence(
                    f"{counted(len(kernel.nodes), 'op')}, moving {moved}.",
                    stored and [" It writes ", separated(stored, ", "), "."],
                ),
                self._boundary_list(boundaries),
            ),
        )

    def _boundary_list(self, boundaries: Sequence[tuple[Kernel, Kernel]]) -> Markup:
        def row(boundary: tuple[Kernel, Kernel]) -> tuple[Markup, str]:
            a, b = self.after.boundaries[boundary]
            label = f"kernel {boundary[0].index} → {boundary[1].index}"
            return cards.link(label, a.name, b.name), self.after.reason(boundary).code.label

        return cards.rows(list(map(row, boundaries[: cards.MOST_ROWS])), len(boundaries))
