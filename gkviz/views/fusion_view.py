"""The graph before and after fusion, with a reason on every kernel boundary."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from gkviz.errors import GkvizError
from gkviz.fusion.kernels import Kernel, traffic, written
from gkviz.fusion.plan import Plan
from gkviz.fusion.reasons import ILLEGAL, Code, Refusal
from gkviz.ir.estimate import bytes_text
from gkviz.ir.op import Kind
from gkviz.ir.records import Node, Value
from gkviz.views import cards
from gkviz.views.diagram import Diagram, shared_scope
from gkviz.views.expand_view import BeforeAfterView, Expanded
from gkviz.views.faces import node_label, node_title, value_label
from gkviz.views.markup import Markup, join, separated, tag
from gkviz.views.outline import Item, Link
from gkviz.views.scene import Face, Tag
from gkviz.views.text import counted, shorten
from gkviz.views.view import Focus

_SEARCH_BUDGET = 5000  # nodes, for the reason on one edge of a picture
_VERDICTS = {
    "illegal": "illegal on any back end",
    "unsupported": "not supported by this back end",
    "unprofitable": "not worth it",
}


class _Kernels(Expanded):
    composites_start_open = False

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.kernel_of = plan.explainer.kernel_of
        self.boundaries: dict[tuple[Kernel, Kernel], tuple[Node, Node]] = {}
        self._reasons: dict[tuple[Kernel, Kernel], Refusal] = {}
        self._groups: dict[Kernel, list[Item]] = {}
        super().__init__("After fusion", plan.graph, plan.original)

    def reason(self, boundary: tuple[Kernel, Kernel]) -> Refusal:
        if boundary not in self._reasons:
            ends = self.boundaries[boundary]
            self._reasons[boundary] = self.plan.explainer.why_apart(*ends, _SEARCH_BUDGET)
        return self._reasons[boundary]

    def groups(self, node: Node) -> list[Item]:
        kernel = self.kernel_of[node]
        if kernel not in self._groups:
            self._groups[kernel] = self._kernel_groups(kernel)
        if kernel.kind == "library":
            if composite := self.composite_of(node):
                shown = self._groups[kernel][-1] if len(kernel.nodes) > 1 else None
                parts = self.composites.setdefault(composite.name, {})
                parts.update({shown.key: shown} if shown else {})
            return self._groups[kernel]
        return [*self._groups[kernel], *self.composite_group(node, f"kernel {kernel.index} ")]

    def _kernel_groups(self, kernel: Kernel) -> list[Item]:
        computing = [node for node in kernel.nodes if node.definition.kind is not Kind.VIEW]
        scopes = self.scope_groups(kernel.nodes[0].stage, shared_scope(computing or kernel.nodes))
        if kernel.kind == "generated":
            return [*scopes, Item(f"kernel {kernel.index}", self._kernel_face, (), True, kernel)]
        call = Item(
            f"kernel {kernel.index}", self._call_face, (kernel.nodes[-1].name,), False, kernel
        )
        return [*scopes, call] if len(kernel.nodes) > 1 else scopes

    def _kernel_face(self, item: Item) -> Face:
        assert isinstance(item.subject, Kernel)
        return self.group_face(
            item, "", f"kernel {item.subject.index} · {item.subject.pattern}", "gk-kernel"
        )

    def _call_face(self, item: Item) -> Face:
        """A library call that reads views is a group, but looks like the call alone."""
        assert isinstance(item.subject, Kernel)
        call = item.subject.nodes[-1]
        face = self.face(self.outline.items[f"={call.name}"])
        views = f"reads {counted(len(item.subject.nodes) - 1, 'view')} in place"
        return replace(face, lines=(*face.lines, views))

    def face(self, item: Item) -> Face:
        face, node = super().face(item), item.subject
        if not isinstance(node, Node) or self.kernel_of[node].kind != "library":
            return face
        kernel = self.kernel_of[node]
        if node is not kernel.nodes[-1]:
            return face
        composite = self.composite_of(node)
        name = face.name or (composite and f"{shorten(node_label(composite), 20)}.") or ""
        lines = (*face.lines, f"kernel {kernel.index} · library call")
        title = {"name": "", "op": name + face.op} if name != face.name else {}
        return replace(face, lines=lines, style="gk-library", **title)

    def contents(self, nodes: Sequence[Node]) -> str:
        kernels = len({self.kernel_of[node] for node in nodes})
        ops = counted(len(nodes), "op")
        return f"{ops} in {counted(kernels, 'kernel')}" if kernels > 1 else ops

    def link(self, value: Value, source: Item, target: Item) -> Link:
        link, maker, reader = super().link(value, source, target), source.subject, target.subject
        if not isinstance(maker, Node) or not isinstance(reader, Node):
            return link
        boundary = self.kernel_of[maker], self.kernel_of[reader]
        if boundary[0] is boundary[1]:
            return link
        ends = self.boundaries.setdefault(boundary, (maker, reader))

        def label() -> Tag:
            code = self.reason(boundary).code
            style = "blocking" if code.verdict == ILLEGAL else "reason"
            return Tag(code.label, style, (ends[0].name, ends[1].name))

        return replace(link, boundary=boundary, label=label)


class FusionView(BeforeAfterView):
    hint = (
        "Click an op to find it on both sides. Shift-click a second one to ask why they are apart. "
        "Click a boundary for its reason."
    )
    after: _Kernels

    def make_diagrams(self) -> list[Diagram]:
        self.plan = self.subject.plan
        self.after = _Kernels(self.plan)
        return [Diagram("Before", self.subject.graph), self.after]

    def summary(self) -> list[str]:
        graph, estimate = self.plan.graph, self.subject.estimate
        kinds = Counter(kernel.kind for kernel in self.plan.kernels)
        unfused = sum(traffic(graph, [node], estimate) for node in graph.nodes)
        fused = sum(traffic(graph, kernel.nodes, estimate) for kernel in self.plan.kernels)
        return [
            f"{counted(len(self.subject.graph.nodes), 'op')} → {counted(len(graph.nodes), 'primitive')} → "
            f"{counted(len(self.plan.kernels), 'kernel')} ({kinds['generated']:,} fused, {kinds['library']:,} library)",
            self.with_basis(f"memory traffic {bytes_text(unfused)} → {bytes_text(fused)}"),
        ]

    def overview(self) -> Markup:
        boundaries = list(self.after.boundaries)
        more = len(boundaries) > cards.MOST_ROWS and cards.sentence(
            f"and {len(boundaries) - cards.MOST_ROWS:,} more"
        )
        return join(
            tag("h3", f"The kernels of {self.subject.graph.name}"),
            cards.sentence(
                "A value that stays inside a kernel is never written to memory. The traffic above "
                "counts the bytes read and written with one kernel per primitive, and with these."
            ),
            cards.section("Boundaries", self._boundary_list(boundaries[: cards.MOST_ROWS]), more),
        )

    def pairs(self) -> list[tuple[str, str]]:
        return [(a.name, b.name) for a, b in self.after.boundaries.values()]

    def focus(self, names: Sequence[str]) -> Focus:
        focus = super().focus(names)
        if len(names) != 2:
            return focus
        things = [self.nearest(name)[1] for name in names]
        a, b = (node_label(t) if isinstance(t, Node) else t.name for t in things)
        try:
            why = self.plan.explain(*things)
        except GkvizError as error:
            return Focus(cards.sentence(f"{error.problem}."), focus.selected)
        if why.code is None:
            return Focus(
                join(tag("h3", f"{a} and {b} are fused"), cards.sentence(why.evidence)),
                focus.selected,
            )
        path = list(dict.fromkeys(self.after.composite_of(node) or node for node in why.path))
        ends = [self.plan.node(thing) for thing in things]
        card = join(
            tag("h3", f"Why are {shorten(a, 60)} and {shorten(b, 60)} not fused?"),
            tag("p", tag("b", why.code), " · ", _VERDICTS[why.code.verdict], class_="gk-verdict"),
            cards.sentence(why.evidence),
            cards.section("Blocking path", cards.sentence(cards.node_links(path, " → "))),
            cards.section(
                "Cost of this boundary",
                cards.sentence(self.plan.explainer.cost(*ends, self.subject.estimate)),
            ),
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
        try:
            node = self.plan.node(thing)
        except GkvizError as error:
            return cards.sentence(f"{error.problem}.")
        graph, kernel = self.plan.graph, self.after.kernel_of[node]
        stored = [cards.link(value_label(graph, v), v.name) for v in written(graph, kernel.nodes)]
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
                self._boundary_list(boundaries[: cards.MOST_ROWS]),
            ),
        )

    def _boundary_list(self, boundaries: Sequence[tuple[Kernel, Kernel]]) -> Markup:
        def row(boundary: tuple[Kernel, Kernel]) -> Markup:
            a, b = self.after.boundaries[boundary]
            label = f"kernel {boundary[0].index} → {boundary[1].index}"
            return join(
                cards.link(label, a.name, b.name), " ", self.after.reason(boundary).code.label
            )

        return cards.listed([row(boundary) for boundary in boundaries])
