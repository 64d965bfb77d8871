"""The graph before and after fusion, with a reason on every kernel boundary."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from gkviz.base.progress import tracked
from gkviz.debug.profiling.report import time_text
from gkviz.errors import GkvizError, counted
from gkviz.fusion.kernel_graph import Boundary
from gkviz.fusion.kernels import Kernel, traffic, written
from gkviz.fusion.plan import Plan
from gkviz.fusion.reasons import Explanation
from gkviz.ir.estimate import bytes_text
from gkviz.ir.records import Node, Value
from gkviz.runtime.listing import kernel_source
from gkviz.views.expand_view import BeforeAfterView
from gkviz.views.labels import node_label
from gkviz.views.markup import Markup, join, separated, tag
from gkviz.views.panel import cards, controls
from gkviz.views.panel.listings import LANGUAGES, excerpt, listing
from gkviz.views.panel.table import Amount, Row, Table
from gkviz.views.picture.diagram import Diagram
from gkviz.views.picture.lowered import Fused
from gkviz.views.recipe import Recipe
from gkviz.views.text import shorten
from gkviz.views.view import Focus, Sheet

_VERDICTS = {
    "illegal": "illegal on any back end",
    "unsupported": "not supported by this back end",
    "unprofitable": "not worth it",
    "asked for": "as you asked",
}
_COSTLIEST = 8  # boundaries in the overview
_SOURCES = ("c", "cuda", "llvm")


class FusionView(BeforeAfterView):
    hint = (
        "Click an op to find it on both sides. Shift-click a second one to ask why they are apart. "
        "Click a boundary for its reason."
    )
    after: Fused

    def make_diagrams(self) -> list[Diagram]:
        self.graph, self.plan = self.subject.step, self.subject.plan
        self.after = Fused(self.plan)
        self._excerpts: dict[Kernel, str] = {}
        return [Diagram("Before", self.graph), self.after]

    @property
    def drawn(self) -> Plan:
        return self.plan

    def moved(self, kernels: Iterable[Kernel]) -> int:
        return sum(kernel.moved(self.subject.estimate) for kernel in kernels)

    def summary(self) -> list[str]:
        graph, estimate = self.plan.simplified, self.subject.estimate
        kinds = Counter(kernel.kind for kernel in self.plan.kernels)
        unfused = sum(traffic(graph, [node], estimate) for node in graph.nodes)
        fused = self.moved(self.plan.kernels)
        expanded, left = len(self.plan.expanded.nodes), len(graph.nodes)
        steps = [
            counted(len(self.graph.nodes), "op"),
            f"{expanded:,} after expansion",
            *[f"{left:,} after simplification"] * (left != expanded),
            counted(len(self.plan.kernels), "kernel"),
        ]
        found = self.subject.runs.measured(self.plan)
        times = [time_text(each.seconds) for each in (found and found.before, found) if each]
        return [
            f"{' → '.join(steps)} ({kinds['generated']:,} generated, {kinds['library']:,} library)",
            estimate.with_basis(f"memory traffic {bytes_text(unfused)} → {bytes_text(fused)}"),
            f"time {' → '.join(times)}" if times else "",
        ]

    def controls(self) -> list[Markup]:
        has_arrays = self.subject.runs.has_arrays
        why = f"Time it on {'the arrays' if has_arrays else 'random data'}, fused and unfused"
        return [*super().controls(), controls.action("Measure", "measure", True, why=why)]

    def overview(self) -> Markup:
        count = len(self.after.boundaries)
        return join(
            tag("h3", f"The kernels of {self.graph.name}"),
            cards.sentence(
                "A value that stays inside a kernel need not be written to memory. The traffic "
                "above is counted from shapes, for one kernel per op that is left, and for these."
            ),
            self._measurements(),
            cards.section(
                "Costliest boundaries",
                self._boundary_list(self._by_cost[:_COSTLIEST]),
                count > 0 and controls.row(controls.opener(f"List all {count:,}", "boundaries")),
            ),
        )

    def _measurements(self) -> Markup:
        """Each plan that has been timed, so that the effect of a change shows."""
        runs = self.subject.runs
        rows = [
            (
                tag("b" if each.thing is self.plan else "span", each.label),
                f"{counted(len(each.thing.kernels), 'kernel')} · {time_text(each.profile.seconds)}",
            )
            for each in runs.measurements
            if isinstance(each.thing, Plan)
        ]
        return cards.section(
            "Measured, on random data" if runs.is_random else "Measured", cards.rows(rows)
        )

    @cached_property
    def _costs(self) -> dict[Boundary, int]:
        cost, estimate = self.plan.links.cost, self.subject.estimate
        return {key: cost(*ends, estimate)[0] for key, ends in self.after.boundaries.items()}

    @cached_property
    def _by_cost(self) -> list[Boundary]:
        return sorted(self._costs, key=lambda boundary: -self._costs[boundary])

    def _boundary_list(self, boundaries: Sequence[Boundary]) -> Markup:
        def row(boundary: Boundary) -> tuple[Markup, str]:
            a, b = self.after.boundaries[boundary]
            link = cards.link(f"kernel {boundary[0].index} → {boundary[1].index}", a.name, b.name)
            label = self.after.reason(boundary).code.label
            return link, f"{label} · {bytes_text(self._costs[boundary])}"

        return cards.rows(list(map(row, boundaries[: cards.MOST_ROWS])), len(boundaries))

    def pairs(self) -> list[tuple[str, str]]:
        return [(a.name, b.name) for a, b in map(self.after.boundaries.__getitem__, self._by_cost)]

    def sheets(self) -> Iterable[tuple[Any, ...]]:
        yield ("boundaries",)
        for language in _SOURCES:
            yield from (("source", kernel.index, language) for kernel in self.plan.kernels)

    def sheet(self, *which: Any) -> Sheet:
        if which[0] == "boundaries":
            rows = list(map(self._boundary_row, tracked(self._by_cost, "Explaining boundaries")))
            columns = ["kernels", "from", "to", "cost", "reason", "class", "evidence"]
            return Sheet("Boundaries, costliest first", Table(columns, rows, "row"))
        _, index, language = which
        kernel = self.plan.kernels[index]
        source = listing(kernel_source(kernel, language, self.subject.estimate), language)
        return Sheet(f"Kernel {index} · {kernel.pattern}", source, _languages(kernel, language))

    def _boundary_row(self, boundary: Boundary) -> Row:
        ends, why, cost = (
            self.after.boundaries[boundary],
            self.after.reason(boundary),
            self._costs[boundary],
        )
        cells: list[str | Amount] = [
            f"{boundary[0].index} → {boundary[1].index}",
            *map(node_label, ends),
        ]
        cells += [Amount(bytes_text(cost), cost), why.code, why.code.verdict, why.evidence]
        return Row(tuple(node.name for node in ends), cells)

    def focus(self, names: Sequence[str]) -> Focus:
        if len(names) != 2:
            return super().focus(names)
        things = [self.nearest(name)[1] for name in names]
        selected = [spot for thing in things for spot in self.spots(thing)]
        a, b = (shorten(node_label(t) if isinstance(t, Node) else t.name, 60) for t in things)
        first, second = map(self._node, things)
        if first is None or second is None:
            lacking = things[first is not None]
            return Focus(self._why_no_node(lacking), selected)
        why = self.plan.explain_nodes(first, second, self.subject.estimate)
        if why.code is None:
            title = tag("h3", f"{a} and {b} are fused")
            earlier = min(first, second, key=self.plan.graph.nodes.index)
            kernel = self._kernel_card(self.after.kernel_of[first], earlier)
            return Focus(join(title, cards.sentence(why.evidence), kernel), selected)
        path = list(dict.fromkeys(self.after.composite_of(node) or node for node in why.path))
        call = Recipe(self.subject).explaining(things[0].name, things[1].name)
        card = join(
            tag("h3", f"Why are {a} and {b} not fused?"),
            self._reasons(why),
            cards.section("Blocking path", cards.sentence(cards.node_links(path, " → "))),
            cards.section("Cost of this boundary", cards.sentence(why.cost)),
            cards.section("What would change it", cards.sentence(why.remedy)),
            self._kernel_card(self.after.kernel_of[first], first),
            cards.section("In Python", cards.code("\n".join(call))),
        )
        steps = [[spot for spot in self.spots(node) if spot[0] == 0] for node in path]
        lines = [(s[0], t[0], "blocking") for s, t in itertools.pairwise(filter(None, steps))]
        return Focus(card, selected, [], lines)

    def _reasons(self, why: Explanation) -> Markup:
        assert why.code
        return join(
            tag("p", tag("b", why.code), " · ", _VERDICTS[why.code.verdict], class_="gk-verdict"),
            cards.sentence(why.evidence),
        )

    def _node(self, thing: Node | Value) -> Node | None:
        """A backward op has no kernel while the plan is of the forward pass alone."""
        return self.plan.node(thing) if thing.name in self.plan.graph else None

    def _why_no_node(self, thing: Node | Value) -> Markup:
        if thing.name in self.plan.expanded or thing.name in self.plan.original:
            return cards.sentence(self.plan.why_no_node(thing))
        return cards.sentence(f"{thing.name} is in the backward pass, which this plan leaves out.")

    def relate(self, thing: Node | Value, focus: Focus) -> Markup:
        if isinstance(thing, Value):
            return Markup()
        node = self._node(thing)
        if node is None:
            return self._why_no_node(thing)
        graph, kernel = self.plan.graph, self.after.kernel_of[node]
        neighbours = [graph.producers.get(v) for n in kernel.nodes for v in n.inputs]
        incoming = [(self.after.kernel_of[n], kernel) for n in neighbours if n]
        readers = [r for n in kernel.nodes for v in n.outputs for r in graph.readers.get(v, ())]
        outgoing = [(kernel, self.after.kernel_of[reader]) for reader in readers]
        boundaries = [b for b in dict.fromkeys([*incoming, *outgoing]) if b[0] is not b[1]]
        return join(
            self.relate_to_composite(thing, focus),
            self._kernel_card(kernel, node),
            cards.section("Its boundaries", self._boundary_list(boundaries)),
        )

    def _kernel_card(self, kernel: Kernel, node: Node) -> Markup:
        """A kernel, with the buttons that would change it at `node`."""
        graph = self.plan.graph
        stored = [cards.value_link(graph, value) for value in written(graph, kernel.nodes)]
        moved = bytes_text(kernel.moved(self.subject.estimate))
        is_generated = kernel.kind == "generated"
        return cards.section(
            f"Kernel {kernel.index} · {kernel.pattern}",
            cards.sentence(
                f"{counted(len(kernel.nodes), 'op')}, moving {moved}.",
                stored and [" It writes ", separated(stored, ", "), "."],
            ),
            is_generated and tag("pre", self._excerpt(kernel), class_="gk-code gk-excerpt"),
            controls.row(
                is_generated and _languages(kernel), self._splitter(node), self.switch(node)
            ),
        )

    def _excerpt(self, kernel: Kernel) -> str:
        if kernel not in self._excerpts:
            try:
                self._excerpts[kernel] = excerpt(kernel_source(kernel, "c", self.subject.estimate))
            except GkvizError as error:
                self._excerpts[kernel] = str(error)
        return self._excerpts[kernel]

    def _splitter(self, node: Node) -> Markup:
        value, label = node.outputs[0], shorten(node_label(node), 20)
        if value.name in self.subject.settings.split:
            return controls.setter(f"Undo the split after {label}", ["split", value.name], False)
        kernel_of = self.after.kernel_of
        is_inner = any(
            kernel_of[r] is kernel_of[node] for r in self.plan.graph.readers.get(value, ())
        )
        if not is_inner or value.name not in self.plan.expanded:
            return Markup()
        return controls.setter(f"Split after {label}", ["split", value.name], True)


def _languages(kernel: Kernel, current: str = "") -> Markup:
    return join(
        controls.opener(LANGUAGES[each], "source", kernel.index, each, is_current=each == current)
        for each in _SOURCES
    )
