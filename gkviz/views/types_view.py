"""Every value with its type, and the rule that gave it."""

from __future__ import annotations

from gkviz.errors import counted
from gkviz.ir.estimate import bytes_text
from gkviz.ir.records import Node, Value
from gkviz.ir.shapes import shape_text
from gkviz.views.markup import Markup, join, tag
from gkviz.views.panel import cards, controls
from gkviz.views.panel.table import Amount, Row, Table
from gkviz.views.picture.diagram import Diagram
from gkviz.views.view import Focus, View
from gkviz.views.widening import first_with_dtype, widening

_DTYPES = ["bool", "int8", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


class TypesView(View):
    hint = "Click a row to see why it has its dtype, or a heading to sort."

    def make_diagrams(self) -> list[Diagram]:
        self.graph = self.subject.step
        widenings = ((node, widening(self.graph, node)) for node in self.graph.nodes)
        self.widenings = {node: change for node, change in widenings if change}
        return [Diagram("Traced so far", self.graph)] if self.subject.fault else []

    def summary(self) -> list[str]:
        used = dict.fromkeys(str(value.dtype) for value in self._values())
        return [
            counted(len(self._values()), "value"),
            ", ".join(used),
            counted(len(self.widenings), "widening") if self.widenings else "nothing widens",
            (self.subject.estimate.sizes and f"bytes for {self.subject.estimate}") or "",
        ]

    def controls(self) -> list[Markup]:
        return [*self.pass_menu(), *self.size_fields()]

    def _values(self) -> list[Value]:
        failed = self.graph.outputs if self.subject.fault else ()
        return [v for v in self.graph.values.values() if not v.is_literal and v not in failed]

    def table(self) -> Table:
        columns = ["name", "op", "shape", "dtype", "device", "bytes", "why this dtype"]
        return Table(
            columns, list(map(self._row, self._values())), "value", "only widened or changed"
        )

    def _row(self, value: Value) -> Row:
        maker, size = self.graph.producers.get(value), self.subject.estimate.bytes(value)
        is_ranked = value.type.sizes is not None
        cells: list[str | Amount] = [
            value.name,
            maker.op if maker else cards.kind_of(self.graph, value),
            shape_text(value.type.dims) if is_ranked else "unknown rank",
            str(value.dtype),
            value.device,
            Amount(bytes_text(size) if is_ranked else "?", size),
            value.note,
        ]
        flag = self.widenings[maker] if maker in self.widenings else self._change(value)
        return Row((maker.name if maker else value.name,), cells, flag)

    def _change(self, value: Value) -> str:
        """What a value was before the controls changed it."""
        first = self.subject.program.graph
        if first is self.graph or value.name not in first.values:
            return ""
        before, maker = first[value.name], self.graph.producers.get(value)
        was_made_by = first.producers.get(before)
        if (maker and maker.source) != (was_made_by and was_made_by.source):
            return ""  # a made-up name has passed to another op
        if before.dtype != value.dtype:
            return f"was {before.dtype}"
        return f"was {shape_text(before.type.dims)}" if before.shape != value.shape else ""

    def overview(self) -> Markup:
        widened = [(cards.node_link(node), change) for node, change in self.widenings.items()]
        inputs = self.subject.graph.inputs
        return join(
            tag("h3", f"The types of {self.graph.name}"),
            cards.section("Where a dtype widens", cards.rows(widened)),
            cards.section(
                "Inputs",
                cards.rows([(cards.link(v.name, v.name), self._dtype_menu(v)) for v in inputs]),
                cards.quiet(
                    "Change a dtype, or type a size above, and watch it spread."
                    if self.subject.program.retrace
                    else "Dtypes are settled by tracing. To change one, explore the function."
                ),
            ),
        )

    def _dtype_menu(self, value: Value) -> Markup | str:
        if not self.subject.program.retrace:
            return str(value.type)
        options = {name: name for name in [*_DTYPES, str(value.dtype)]}
        return controls.menu("", ["dtype", value.name], options, str(value.dtype))

    def relate(self, thing: Node | Value, focus: Focus) -> Markup:
        if isinstance(thing, Value):
            is_input = thing in self.subject.graph.inputs and self.subject.program.retrace
            return cards.section("Its dtype", (is_input and self._dtype_menu(thing)) or None)
        result = thing.outputs[0]
        first = first_with_dtype(self.graph, result)
        maker = self.graph.producers.get(first)
        kind = f"a {maker.op}" if maker else f"the {cards.kind_of(self.graph, first)}"
        kind = "a" if first.name == "constant" else kind
        return cards.section(
            f"Why {result.dtype}",
            thing in self.widenings
            and tag("p", tag("b", self.widenings[thing]), class_="gk-verdict"),
            cards.sentence(result.note),
            first is not result
            and cards.sentence(
                f"The {result.dtype} comes from {kind} ",
                cards.value_link(self.graph, first),
                "." if first in self.graph.inputs else f". {first.note}",
            ),
        )
