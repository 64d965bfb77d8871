"""Time and live memory for each op or kernel, and the checks that run the graph."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from gkviz.debug.report import time_text
from gkviz.errors import GkvizError, counted
from gkviz.fusion.kernels import traffic
from gkviz.fusion.plan import Plan
from gkviz.ir.estimate import bytes_text
from gkviz.ir.graph import Graph
from gkviz.ir.records import FORWARD, Node, Value, as_written
from gkviz.runtime.backends import unavailable
from gkviz.runtime.budget import live_bytes
from gkviz.views.markup import Markup, join, tag
from gkviz.views.panel import cards, controls
from gkviz.views.panel.chart import Curve, MemoryChart
from gkviz.views.panel.table import Amount, Row, Table
from gkviz.views.panel.values import non_finite, statistics
from gkviz.views.picture.diagram import Diagram
from gkviz.views.picture.faces import node_label
from gkviz.views.text import shorten
from gkviz.views.view import Focus, View

_MEASURED_AT_ONCE = 300  # steps: more take long enough to compile that the user should ask


class RunView(View):
    hint = "Click a row for its values, or a heading to sort."

    def make_diagrams(self) -> list[Diagram]:
        subject, runs = self.subject, self.subject.runs
        subject.require_whole()
        self.thing: Graph | Plan = subject.plan if subject.settings.fused else subject.step
        self.graph = subject.step
        self.parts: list[Sequence[Node]] = [[node] for node in self.graph.nodes]
        if isinstance(self.thing, Plan):
            self.graph, self.parts = self.thing.graph, [k.nodes for k in self.thing.kernels]
        self.step_of = {node: step for step, nodes in enumerate(self.parts) for node in nodes}
        is_quick = len(self.parts) <= _MEASURED_AT_ONCE and runs.is_cheap(self.graph)
        if runs.has_arrays and is_quick and not runs.measured(self.thing):
            with suppress(GkvizError):  # the values meet the same error, and show it
                runs.measure(self.thing)
        self.profile = runs.measured(self.thing)
        self.noun = "kernel" if isinstance(self.thing, Plan) else "op"
        self.live = live_bytes(self.graph, self.parts, subject.estimate)
        if self.profile:
            self.live = [row.live_bytes for row in self.profile.rows]
        return []

    def summary(self) -> list[str]:
        peak = f"peak {bytes_text(max(self.live, default=0))}"
        if self.profile is None:
            return [counted(len(self.parts), self.noun), self.subject.estimate.with_basis(peak)]
        before = self.profile.before
        unfused = f" ({time_text(before.seconds)} unfused)" if before else ""
        data = "on random data" if self.subject.runs.is_random else ""
        seconds = time_text(self.profile.seconds) + unfused
        return [counted(len(self.parts), self.noun), seconds, peak, data]

    def controls(self) -> list[Markup]:
        settings = self.subject.settings
        backends = {"numpy": "CPU (NumPy)", "cupy": "GPU (CuPy)"}
        return [
            *self.pass_menu(),
            controls.menu("", ["fused"], {False: "op by op", True: "fused"}, settings.fused),
            controls.menu("", ["backend"], backends, settings.backend),
            *super().controls(),
        ]

    def steps(self) -> list[str]:
        return [nodes[-1].name for nodes in self.parts]

    def chart(self) -> MemoryChart:
        turn = sum(nodes[0].stage == FORWARD for nodes in self.parts)
        curve = Curve(self.live[:turn], self.live[turn:])
        how = "measured" if self.profile else "from shapes"
        return MemoryChart(curve, f"live memory, {how}: peak {bytes_text(curve.peak)}")

    def table(self) -> Table:
        names = ["kernel", "holds"] if isinstance(self.thing, Plan) else ["name", "op"]
        columns = [*names, "time", "moved", "live", "values"]
        rows = [self._row(step) for step in range(len(self.parts))]
        return Table(columns, rows, self.noun, "only with NaN or infinity")

    def _row(self, step: int) -> Row:
        nodes, last = self.parts[step], self.parts[step][-1]
        name, what = last.name, last.op
        if isinstance(self.thing, Plan):
            pattern = self.thing.kernels[step].pattern
            what = f"{counted(len(nodes), 'op')}, {pattern}" if len(nodes) > 1 else last.op
            name = f"{step}: {shorten(node_label(last), 32)}"
        seconds = self.profile.rows[step].seconds if self.profile else 0
        moved = traffic(self.graph, nodes, self.subject.estimate)
        preview = self.subject.runs.preview(self.graph, last.outputs[0])
        cells: list[str | Amount] = [
            name,
            what,
            Amount(time_text(seconds) if self.profile else "", seconds),
            Amount(bytes_text(moved), moved),
            Amount(bytes_text(self.live[step]), self.live[step]),
            statistics(preview) if preview else "",
        ]
        is_fault = any(node.name == self.subject.culprit for node in nodes)
        flag = "at fault" if is_fault else non_finite(preview) if preview else ""
        return Row((last.name,), cells, flag, is_fault)

    def overview(self) -> Markup:
        runs = self.subject.runs
        previews, no_gpu = runs.previews(self.graph), unavailable("cupy")
        title = tag("h3", f"Running {self.graph.name}")
        if not runs.has_arrays:
            why = (
                "There are no arrays to run on, so the bytes come from shapes and nothing is timed."
            )
            offer = controls.setter("Run on random data", ["data"], "random")
            return join(title, cards.sentence(why), controls.row(offer))
        return join(
            title,
            previews and previews.error and cards.error(previews.error),
            controls.row(
                controls.action("Measure again" if self.profile else "Measure", "measure", False),
                previews is None and controls.setter("Compute values", ["data"], "always"),
            ),
            cards.quiet("Each time is the median of up to nine runs, after one that compiles."),
            cards.section(
                "Find a fault",
                controls.row(
                    controls.action("Find the first NaN", "check", "find_nan"),
                    not self.subject.has_backward
                    and controls.action("Check gradients", "check", "gradcheck"),
                    controls.action("Compare fused with unfused", "check", "fused"),
                    not no_gpu and controls.action("Compare CPU with GPU", "check", "gpu"),
                ),
                no_gpu and cards.quiet(f"Comparing CPU with GPU is off. {no_gpu.problem}."),
            ),
        )

    def relate(self, thing: Node | Value, focus: Focus) -> Markup:
        if thing not in self.step_of:
            return Markup()
        assert isinstance(thing, Node)
        focus.step = step = self.step_of[thing]
        focus.rows.append(self.parts[step][-1].name)
        focus.caption = f"{shorten(node_label(thing), 40)}, {bytes_text(self.live[step])} live"
        if not isinstance(self.thing, Plan):
            return self._share(step)
        written = dict.fromkeys(map(as_written, self.parts[step]))
        held = ", ".join(node.op for node in list(written)[: cards.MOST_ROWS])
        holds = cards.sentence(f"It computes {held}", ", …" * (len(written) > cards.MOST_ROWS), ".")
        return cards.section(f"Kernel {step}", holds, self._share(step))

    def _share(self, step: int) -> Markup:
        if self.profile is None:
            return Markup()
        seconds = self.profile.rows[step].seconds
        share = seconds / (self.profile.seconds or 1)
        return cards.sentence(f"It takes {time_text(seconds)}, {share:.0%} of the run.")
