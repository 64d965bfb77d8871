"""The fusion view of a plan from Inductor: its kernels, its reasons and its code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from gkviz.base.progress import tracked
from gkviz.errors import counted
from gkviz.frontends.inductor.explain import foreign_of, logged
from gkviz.fusion.kernel_graph import Boundary
from gkviz.fusion.kernels import Kernel
from gkviz.fusion.plan import Plan
from gkviz.fusion.reasons import Explanation
from gkviz.ir.estimate import bytes_text
from gkviz.ir.graph import Graph
from gkviz.ir.op import Kind
from gkviz.ir.records import Node, Value, uncopied
from gkviz.views.fusion_view import FusionView
from gkviz.views.labels import node_label
from gkviz.views.markup import Markup, join, tag
from gkviz.views.panel import cards, controls
from gkviz.views.panel.listings import excerpt, listing
from gkviz.views.panel.table import Amount, Row, Table
from gkviz.views.picture.diagram import Diagram
from gkviz.views.picture.inductor import Scheduled, Traced
from gkviz.views.program import Given
from gkviz.views.subject import Subject
from gkviz.views.view import Focus, Sheet, Spot


class Compiled(Subject):
    """A program that another compiler has been through, so that no stage is left to make."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(Given.of(plan))
        self.plan = plan

    @property
    def starts_from_loss(self) -> bool:
        return False

    def _stages(self) -> Iterator[Graph]:
        yield from (self.graph, self.plan.graph)


class InductorView(FusionView):
    hint = (
        "Click a call to find its kernels and their code. Shift-click a second one to ask why they "
        "are apart. Click a boundary for its reason."
    )
    plan: Plan

    def make_diagrams(self) -> list[Diagram]:
        self.plan = self.subject.plan
        self.after = Scheduled(self.plan)
        return [Traced(self.plan), self.after]

    def summary(self) -> list[str]:
        kernels, breaks = self.plan.kernels, self.plan.graph_breaks
        kinds = Counter(kernel.kind for kernel in kernels)
        steps = [
            counted(len(self.graph.nodes), "call"),
            counted(len(self.plan.expanded.nodes), "op"),
            counted(len(kernels), "kernel"),
        ]
        return [
            f"{' → '.join(steps)} ({kinds['generated']:,} generated, {kinds['library']:,} library)",
            f"memory traffic {bytes_text(sum(kernel.bytes for kernel in kernels))}",
            counted(len(breaks), "graph break") if breaks else "",
        ]

    def controls(self) -> list[Markup]:
        return [controls.opener("Kernels", "kernels"), controls.opener("Boundaries", "boundaries")]

    def values(self, graph: Graph, thing: Node | Value) -> Markup:
        return Markup()

    def overview(self) -> Markup:
        gone = [node for node in self.plan.eliminated if node.definition.kind is not Kind.VIEW]
        return join(
            tag("h3", f"What torch.compile made of {self.graph.name}"),
            cards.sentence(
                "Each kernel is one node of Inductor's scheduler, and the traffic is its own "
                "count. An op that is cheap to repeat may be in several."
            ),
            self._breaks(),
            cards.section("Costliest boundaries", self._boundary_list(self._by_cost[:8])),
            cards.section("Eliminated", cards.sentence(cards.node_links(gone))),
        )

    def _breaks(self) -> Markup:
        plan = self.plan
        places = [
            join(cards.sentence(each.reason, "."), each.source and cards.code(str(each.source)))
            for each in plan.graph_breaks[: cards.MOST_ROWS]
        ]
        hidden = len(plan.graph_breaks) - len(places)
        repeats = [f"Graph {i} ran {n:,} times." for i, n in enumerate(plan.repeats) if n > 1]
        return cards.section(
            "Graph breaks",
            places,
            hidden > 0 and cards.sentence(f"And {hidden:,} more."),
            places
            and cards.quiet(
                f"Dynamo made {counted(len(plan.repeats), 'graph')}. What runs outside them is not "
                "drawn, and its results come in as inputs."
            ),
            repeats and cards.quiet(" ".join(repeats), " Only a graph's first run is drawn."),
        )

    def spots(self, thing: Any) -> list[Spot]:
        """An op is wherever it is repeated, and a library call stands for the ops in it."""
        copies = self.plan.links.copies.get(thing.name, ())
        repeats = [spot for copy in copies for spot in super(InductorView, self).spots(copy)]
        spots = super().spots(thing)
        if thing.name not in self.graph:
            return [*spots, *repeats]
        found = []
        for pane, item in spots:
            around = item.parent.subject if item.parent else None
            is_inside = isinstance(around, Kernel) and around.kind == "library"
            found.append((pane, item.parent if is_inside and item.parent else item))
        return list(dict.fromkeys(found))

    def sheets(self) -> Iterable[tuple[Any, ...]]:
        yield from [("kernels",), ("boundaries",)]
        yield from (("source", kernel.index) for kernel in self.plan.kernels)

    def sheet(self, *which: Any) -> Sheet:
        if which[0] == "kernels":
            columns = ["kernel", "Inductor's name", "pass", "kind", "moves", "ops of"]
            rows = [self._kernel_row(kernel) for kernel in self.plan.kernels]
            return Sheet("Kernels, in the order in which they run", Table(columns, rows, "kernel"))
        if which[0] == "boundaries":
            rows = list(map(self._boundary_row, tracked(self._by_cost, "Explaining boundaries")))
            columns = ["kernels", "from", "to", "cost", "reason", "Inductor logged", "gkviz finds"]
            return Sheet("Boundaries, costliest first", Table(columns, rows, "row"))
        kernel = self.plan.kernels[which[1]]
        return Sheet(_title(kernel), listing(kernel.source(), foreign_of(kernel).language))

    def _kernel_row(self, kernel: Kernel) -> Row:
        computing = [node for node in kernel.nodes if node.definition.kind is not Kind.VIEW]
        calls = dict.fromkeys(self.after.composite_of(n) or n for n in computing or kernel.nodes)
        cells: list[str | Amount] = [
            str(kernel.index),
            foreign_of(kernel).name,
            kernel.nodes[-1].stage,
        ]
        cells += [kernel.pattern, Amount(bytes_text(kernel.bytes), kernel.bytes)]
        selects = tuple(node.name for node in (computing or kernel.nodes)[-1:])
        return Row(selects, [*cells, ", ".join(map(node_label, calls))])

    def _boundary_row(self, boundary: Boundary) -> Row:
        row = super()._boundary_row(boundary)
        said = logged(self.plan, *self.after.boundaries[boundary])
        return Row(row.selects, [*row.cells[:5], (said and said.quote) or "nothing", row.cells[-1]])

    def _reasons(self, why: Explanation) -> Markup:
        return join(
            tag("p", tag("b", why.code), class_="gk-verdict"),
            cards.section("From Inductor", cards.sentence(why.inductor)),
            cards.section("From gkviz", cards.sentence(why.evidence)),
        )

    def _node(self, thing: Node | Value) -> Node | None:
        return self.plan.node(thing)

    def relate(self, thing: Node | Value, focus: Focus) -> Markup:
        if isinstance(thing, Value):
            return Markup()
        node = self._node(thing)
        if node is None:
            return tag("p", self.plan.why_no_node(thing), class_="gk-verdict")
        kernel = self.after.kernel_of[node]
        boundaries = [boundary for boundary in self._by_cost if kernel in boundary]
        forward = thing.origin.parent if thing.origin and thing.origin.made_by == "grad" else None
        return join(
            forward and cards.sentence("The gradient of ", cards.node_link(forward), "."),
            self.relate_to_composite(thing, focus),
            self._kernel_card(kernel, node),
            cards.section("Also in", cards.rows(self._elsewhere(thing, kernel))),
            cards.section("Its boundaries", self._boundary_list(boundaries)),
        )

    def _elsewhere(self, thing: Node, shown: Kernel) -> list[tuple[Markup, str]]:
        """The other kernels that hold a part of a call, or a copy of an op."""
        parts = self.after.parts.get(thing.name, {})
        nodes = [node for part in parts for node in self.after.nodes_in(part)]
        if not nodes:
            name = uncopied(thing).name
            nodes = [self.plan.graph.nodes_by_name[name], *self.plan.links.copies.get(name, ())]
        holders = {self.after.kernel_of.get(node): node for node in nodes}
        return [
            (cards.link(f"kernel {kernel.index}", node.name), kernel.pattern)
            for kernel, node in holders.items()
            if kernel and kernel is not shown
        ]

    def _kernel_card(self, kernel: Kernel, node: Node) -> Markup:
        graph = f" in graph {foreign_of(kernel).unit}" if len(self.plan.repeats) > 1 else ""
        return cards.section(
            _title(kernel),
            cards.sentence(
                f"{counted(len(kernel.nodes), 'op')}, moving {bytes_text(kernel.bytes)}. ",
                f"Inductor's logs call it {foreign_of(kernel).name}{graph}.",
            ),
            tag("pre", excerpt(_statements(kernel)), class_="gk-code gk-excerpt"),
            controls.row(controls.opener("Inductor's code", "source", kernel.index)),
        )


def _statements(kernel: Kernel) -> str:
    """What a kernel computes, without the loops and checks that would fill a card."""
    lines = [line.strip() for line in kernel.source().splitlines()]
    if kernel.kind == "generated":
        return "\n".join(line.removeprefix("auto ") for line in lines if "tmp" in line)
    return "\n".join(line for line in lines if not line.startswith(("#", "del ", "assert_")))


def _title(kernel: Kernel) -> str:
    return f"Kernel {kernel.index} · {kernel.pattern}"
