"""A graph's guards in the details panel: by line, in a table, and on the card of one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gkviz.base.source import Source
from gkviz.debug.guards import answer_text, by_line, stretches
from gkviz.errors import counted
from gkviz.ir.graph import Graph
from gkviz.ir.guards import is_guard
from gkviz.ir.records import Node
from gkviz.views.inner_nodes import guards_in
from gkviz.views.labels import value_label
from gkviz.views.markup import Markup, join, separated
from gkviz.views.panel import cards, controls
from gkviz.views.panel.table import Amount, Row, Table

_MOST_LINES = 8


def guard_list(graph: Graph) -> Markup:
    """Each line that tested a value, with a link to each stretch of like answers."""
    guards = guards_in(graph.nodes)
    lines = by_line((guard.source, (drawn, guard.attrs["value"])) for drawn, guard in guards)
    entries = [_entry(*line) for line in list(lines.items())[:_MOST_LINES]]
    hidden = len(lines) - len(entries)
    return cards.section(
        "Guards",
        entries and cards.quiet("Python tested these values. Each call must answer the same."),
        entries,
        hidden > 0 and cards.sentence(f"And {counted(hidden, 'more line')}."),
        len(guards) > len(entries)
        and controls.row(controls.opener(f"List all {len(guards):,}", "guards")),
    )


def _entry(source: Source | None, guards: Sequence[tuple[Node, Any]]) -> Markup:
    ways = (cards.link(way, node.name) for node, way in stretches(guards))
    return join(
        source and source.text and cards.code(source.text),
        cards.sentence(source and f"{source.place}: ", separated(ways, ", then ")),
    )


def guard_table(graph: Graph) -> Table:
    def row(order: int, drawn: Node, guard: Node) -> Row:
        source, tested = guard.source, guard.inputs[0].name
        where = (source.place, source.text) if source else ("", "")
        answer = answer_text(guard.attrs["value"])
        return Row((drawn.name,), [drawn.name, Amount(str(order), order), tested, answer, *where])

    rows = [row(order, *pair) for order, pair in enumerate(guards_in(graph.nodes), 1)]
    return Table(["node", "order", "tests", "must be", "where", "code"], rows, "guard")


def about_guards(graph: Graph, node: Node) -> Markup:
    """For the card of a guard, or of a composite that holds some."""
    if not is_guard(node):
        count = len(guards_in([node]))
        return cards.sentence(count > 0 and f"It holds {counted(count, 'guard')}.")
    tested = node.inputs[0]
    name = value_label(graph, tested) if tested.is_literal else cards.value_link(graph, tested)
    return cards.sentence(
        "Python asked for ",
        name,
        f" here, and it was {answer_text(node.attrs['value'])}. The graph has only what the "
        "program did then, so a call that gives another answer stops here with an error. "
        "No op reads a guard, and no gradient passes it.",
    )
