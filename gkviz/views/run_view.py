"""Time and live memory for each op or kernel, and the checks that run the graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

from gkviz.arrays import dtypes
from gkviz.arrays.backends import unavailable
from gkviz.debug.profiling.previews import Preview
from gkviz.debug.profiling.report import LIVE_COUNTS, MOVED_COUNTS, TIME_COUNTS, time_text
from gkviz.errors import GkvizError, counted
from gkviz.fusion.kernels import is_countable, traffic, written
from gkviz.fusion.plan import Plan
from gkviz.ir.estimate import bytes_text
from gkviz.ir.graph import Graph
from gkviz.ir.records import FORWARD, Node, Role, Value, as_written, lowered_from
from gkviz.runtime.budget import live_bytes
from gkviz.views.labels import node_label, value_label
from gkviz.views.markup import Markup, join, tag
from gkviz.views.panel import cards, controls
from gkviz.views.panel.chart import Curve, MemoryChart
from gkviz.views.panel.table import Amount, Row, Table
from gkviz.views.panel.values import non_finite, statistics
from gkviz.views.picture.diagram import Diagram
from gkviz.views.text import shorten
from gkviz.views.view import Focus, View

_MEASURED_AT_ONCE = 300  # steps: more take long enough to compile that the user should ask
_MOST_RESULTS = 3  # of one step, in a cell of the table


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
            self.live = [row.live_bytes for row in self.profile.steps]
        return []

    def summary(self) -> list[str]:
        steps, estimate = counted(len(self.parts), self.noun), self.subject.estimate
        peak = estimate.with_basis(f"peak {bytes_text(max(self.live, default=0))} live")
        if self.profile is None:
            is_known = is_countable(self.graph.nodes, estimate)
            return [steps, peak, "" if is_known else "a guess, as the data decides some shapes"]
        before = self.profile.before
        unfused = f" ({time_text(before.seconds)} with a kernel per primitive)" if before else ""
        data = "on random data" if self.subject.runs.is_random else ""
        return [steps, time_text(self.profile.seconds) + unfused, peak, data]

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
        or_fault = ", or at fault" if self.subject.culprit else ""
        return Table(columns, rows, self.noun, f"only with NaN or infinity{or_fault}")

    def _row(self, step: int) -> Row:
        nodes, last = self.parts[step], self.parts[step][-1]
        name, what = last.name, last.op
        if isinstance(self.thing, Plan):
            pattern = self.thing.kernels[step].pattern
            what = f"{counted(len(nodes), 'primitive')}, {pattern}" if len(nodes) > 1 else last.op
            labels = (value_label(self.graph, value) for value in written(self.graph, nodes))
            name = f"{step}: {shorten(', '.join(labels), 32)}"
        seconds = self.profile.steps[step].seconds if self.profile else 0
        moved = traffic(self.graph, nodes, self.subject.estimate)
        is_counted = is_countable(nodes, self.subject.estimate)
        cells: list[str | Amount] = [
            name,
            what,
            Amount(time_text(seconds) if self.profile else "", seconds),
            Amount(bytes_text(moved), moved) if is_counted else Amount("?", 0),
            Amount(bytes_text(self.live[step]), self.live[step]),
            self._of_each_result(step, statistics),
        ]
        is_fault = any(node.name == self.subject.culprit for node in nodes)
        flag = "at fault" if is_fault else self._of_each_result(step, non_finite)
        return Row((last.name,), cells, flag, is_fault)

    def _results(self, step: int) -> list[tuple[Value, Preview]]:
        """All that a step leaves in memory, with what is not finite first."""
        nodes, runs = self.parts[step], self.subject.runs
        values = written(self.graph, nodes) if isinstance(self.thing, Plan) else nodes[0].outputs
        # Until the kernels have been compiled to be timed, the ops stand in for them.
        found = ((v, runs.preview(self.thing if self.profile else self.graph, v)) for v in values)
        return sorted(((v, p) for v, p in found if p), key=lambda pair: not non_finite(pair[1]))

    def _of_each_result(self, step: int, describe: Callable[[Preview], str]) -> str:
        texts = [(value, describe(preview)) for value, preview in self._results(step)]
        if len(texts) == 1:
            return texts[0][1]
        named = [f"{value_label(self.graph, value)}: {text}" for value, text in texts if text]
        hidden = len(named) - _MOST_RESULTS
        return "; ".join([*named[:_MOST_RESULTS], *[f"and {hidden:,} more"] * (hidden > 0)])

    def overview(self) -> Markup:
        runs = self.subject.runs
        previews, no_gpu = runs.previews(self.graph), unavailable("cupy")
        title = tag("h3", f"Running {self.graph.name}")
        if not runs.has_arrays:
            lack = "of these sizes " if self.subject.program.given is not None else ""
            why = f"There are no arrays {lack}to run on, so nothing is timed."
            offer = controls.setter("Run on random data", ["data"], "random")
            return join(title, cards.sentence(why), controls.row(offer), self._legend())
        return join(
            title,
            previews and previews.error and cards.error(previews.error),
            controls.row(
                controls.action("Measure again" if self.profile else "Measure", "measure", False),
                previews is None and controls.setter("Compute values", ["data"], "always"),
            ),
            (cards.sentence(f"Made-up data: {text}.") for text in runs.made_up(self.graph)),
            cards.section(
                "Find a fault",
                controls.row(
                    controls.action("Find the first NaN", "check", "find_nan"),
                    self._has_rules_to_check()
                    and controls.action("Check gradients", "check", "gradcheck"),
                    controls.action("Compare fused with unfused", "check", "fused"),
                    not no_gpu and controls.action("Compare CPU with GPU", "check", "gpu"),
                ),
                no_gpu and cards.quiet(f"Comparing CPU with GPU is off: gkviz {no_gpu.problem}."),
            ),
            self._legend(),
        )

    def _has_rules_to_check(self) -> bool:
        graph = self.subject.graph
        has_floats = any(dtypes.is_inexact(v.dtype) for v in (*graph.inputs, *graph.weights))
        return has_floats and not self.subject.has_backward

    def _legend(self) -> Markup:
        has_values = self.subject.runs.previews(self.graph) is not None
        stands_in = isinstance(self.thing, Plan) and has_values and not self.profile
        return cards.section(
            "What is counted",
            self.profile and cards.quiet(TIME_COUNTS),
            cards.quiet(MOVED_COUNTS),
            cards.quiet(LIVE_COUNTS),
            stands_in and cards.quiet("Until the kernels are measured, values are op by op."),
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
        here = _composites(self.parts[step])
        ops = [
            f"part of {node.op}" if here[node] < self._primitives[node] else node.op
            for node in dict.fromkeys(map(as_written, self.parts[step]))
        ]
        more = ", …" * (len(ops) > cards.MOST_ROWS)
        holds = cards.sentence(f"It computes {', '.join(ops[: cards.MOST_ROWS])}{more}.")
        writes = [
            cards.sentence("It writes ", cards.value_link(self.graph, v), f": {statistics(p)}.")
            for v, p in self._results(step)[: cards.MOST_ROWS]
        ]
        return cards.section(f"Kernel {step}", holds, writes, self._share(step))

    @cached_property
    def _primitives(self) -> Counter[Node]:
        """How many primitives each composite has become."""
        return _composites(self.graph.nodes)

    def _share(self, step: int) -> Markup:
        if self.profile is None:
            return Markup()
        seconds = self.profile.steps[step].seconds
        share = seconds / (self.profile.seconds or 1)
        return cards.sentence(f"It takes {time_text(seconds)}, {share:.0%} of the run.")


def _composites(nodes: Sequence[Node]) -> Counter[Node]:
    """The ops that these primitives were expanded from. A primitive's copies count as one."""

    def original(node: Node) -> Node:
        return next(n for n in lowered_from(node) if not (n.origin and n.origin.role is Role.COPY))

    primitives = {original(node).name: as_written(node) for node in nodes}
    return Counter(primitives.values())
