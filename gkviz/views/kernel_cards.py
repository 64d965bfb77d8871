"""What the fusion view says of a kernel: its card, its code, and its row in a table."""

from __future__ import annotations

from functools import cache

from gkviz.errors import GkvizError, counted
from gkviz.fusion.kernels import Kernel, written
from gkviz.ir.estimate import Estimate, bytes_text
from gkviz.runtime.listing import kernel_source
from gkviz.views.labels import node_label
from gkviz.views.markup import Markup, join, separated, tag
from gkviz.views.panel import cards, controls
from gkviz.views.panel.listings import LANGUAGES, excerpt, listing, statements
from gkviz.views.panel.table import Amount, Row, Table
from gkviz.views.picture.fused import Fused, computing
from gkviz.views.view import Sheet


class KernelCards:
    def __init__(self, diagram: Fused, estimate: Estimate) -> None:
        self.plan, self._diagram, self._estimate = diagram.plan, diagram, estimate
        # Another compiler's code is in one language, whichever is asked for.
        theirs = {"c": f"{self.plan.compiler}'s code"}
        self.languages = theirs if self.plan.is_foreign else LANGUAGES
        self._excerpt = cache(self._first_lines)

    def card(self, kernel: Kernel, *buttons: Markup) -> Markup:
        graph, moved = self.plan.graph, bytes_text(kernel.moved(self._estimate))
        if foreign := kernel.foreign:
            unit = f" in graph {foreign.unit}" if len(self.plan.repeats) > 1 else ""
            more = join(f" {self.plan.compiler}'s logs call it {foreign.name}{unit}.")
        else:
            stored = [cards.value_link(graph, value) for value in written(graph, kernel.nodes)]
            more = join(stored and [" It writes ", separated(stored, ", "), "."])
        has_code = foreign is not None or kernel.kind == "generated"
        return cards.section(
            _title(kernel),
            cards.sentence(f"{counted(len(kernel.nodes), 'op')}, moving {moved}.", more),
            has_code and tag("pre", self._excerpt(kernel), class_="gk-code gk-excerpt"),
            controls.row(has_code and self._openers(kernel), buttons),
        )

    def _first_lines(self, kernel: Kernel) -> str:
        if kernel.foreign:
            return excerpt(statements(kernel.foreign.code, kernel.kind == "generated"))
        try:
            return excerpt(kernel_source(kernel, "c", self._estimate))
        except GkvizError as error:
            return str(error)

    def _openers(self, kernel: Kernel, current: str = "") -> Markup:
        return join(
            controls.opener(label, "source", kernel.index, each, is_current=each == current)
            for each, label in self.languages.items()
        )

    def source(self, index: int, language: str = "c") -> Sheet:
        kernel = self.plan.kernels[index]
        if kernel.foreign:
            return Sheet(_title(kernel), listing(kernel.foreign.code, kernel.foreign.language))
        code = listing(kernel_source(kernel, language, self._estimate), language)
        return Sheet(_title(kernel), code, self._openers(kernel, language))

    def table(self) -> Table:
        """Another compiler's kernels, with the names that its logs have."""
        columns = ["kernel", f"{self.plan.compiler}'s name", "pass", "kind", "moves", "ops of"]
        return Table(columns, list(map(self._row, self.plan.kernels)), "kernel")

    def _row(self, kernel: Kernel) -> Row:
        assert kernel.foreign
        work, moved = computing(kernel.nodes), Amount(bytes_text(kernel.bytes), kernel.bytes)
        calls = dict.fromkeys(self._diagram.composite_of(node) or node for node in work)
        cells = str(kernel.index), kernel.foreign.name, work[-1].stage, kernel.pattern
        return Row((work[-1].name,), [*cells, moved, ", ".join(map(node_label, calls))])


def _title(kernel: Kernel) -> str:
    return f"Kernel {kernel.index} · {kernel.pattern}"
