"""Foreign calls in the details panel: which library runs each, why, and who differentiates it."""

from __future__ import annotations

from collections.abc import Sequence

from gkviz.arrays import dtypes
from gkviz.errors import counted, listing
from gkviz.ir.graph import Graph
from gkviz.ir.records import FORWARD, Node, Value
from gkviz.views.gradient.steps import is_part_of_rule
from gkviz.views.inner_nodes import foreign_calls_in
from gkviz.views.markup import Markup, join, tag
from gkviz.views.panel import cards


def foreign_list(graph: Graph) -> Markup:
    """A row for each op, which leads to its first node."""
    by_op: dict[tuple[str, str], list[Node]] = {}
    for node, call in foreign_calls_in(graph.nodes):
        by_op.setdefault((node.op, call.library), []).append(node)
    rows = [
        (cards.link(op, nodes[0].name), f"{counted(len(nodes), 'call')} to {library}")
        for (op, library), nodes in by_op.items()
    ]
    return cards.section("Foreign calls", cards.rows(rows))


def about_foreign_calls(node: Node) -> Markup:
    """For the card of a foreign call, or of a composite that holds some."""
    if (foreign := node.definition.foreign) is None:
        libraries = [call.library for _, call in foreign_calls_in([node])]
        held = f"{counted(len(libraries), 'foreign call')} to {listing(dict.fromkeys(libraries))}"
        return cards.sentence(bool(libraries) and f"It holds {held}.")
    saved = f"gkviz's {foreign.saved_as}" if foreign.saved_as else "opaque, and cannot run"
    return join(
        tag("p", tag("b", "Foreign call"), f" · {foreign.library} runs it", class_="gk-verdict"),
        cards.sentence(foreign.why),
        cards.quiet(_its_gradient(node), f"Saved in a file it is {saved}."),
    )


def left_to_library(rule: Sequence[Node]) -> Markup:
    """What to say if these nodes are the gradient of a foreign call."""
    for node in filter(is_part_of_rule, rule):
        forward, foreign = node.origin and node.origin.parent, node.definition.foreign
        if foreign and forward and forward.definition.foreign:
            return cards.quiet(
                f"gkviz has no rule for {forward.op}. {foreign.library} differentiates it in "
                "another foreign call, which takes all of its operands."
            )
    return Markup()


def _its_gradient(node: Node) -> str:
    foreign = node.definition.foreign
    assert foreign is not None
    results, operands = _floats(node.outputs), _floats(node.inputs)
    if node.stage != FORWARD or not (results and operands):
        return ""
    if foreign.call.vjp(results, operands) is None:
        return f"{foreign.library} has no gradient for it: one that must pass here is an error. "
    return f"Its gradient is left to {foreign.library} too. "


def _floats(values: tuple[Value, ...]) -> tuple[int, ...]:
    return tuple(i for i, value in enumerate(values) if dtypes.is_inexact(value.dtype))
