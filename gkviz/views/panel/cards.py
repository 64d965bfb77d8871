"""The pieces of the details panel, as HTML."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from gkviz.ir.graph import Graph
from gkviz.ir.printer import statement
from gkviz.ir.records import Node, Value
from gkviz.ir.source import Source
from gkviz.views.markup import Markup, join, separated, tag
from gkviz.views.picture.faces import node_label, value_label
from gkviz.views.text import shorten

MOST_ROWS = 24


def link(label: str, *names: str) -> Markup:
    """A link that selects `names`."""
    return tag(
        "button", shorten(label, 32), class_="gk-link", data_selects=names, title=", ".join(names)
    )


def value_link(graph: Graph, value: Value) -> Markup:
    return link(value_label(graph, value), value.name)


def node_link(node: Node) -> Markup:
    return link(node_label(node), node.name)


def node_links(nodes: Sequence[Node], separator: str = ", ") -> Markup:
    more = f"{len(nodes) - MOST_ROWS} more" if len(nodes) > MOST_ROWS else ""
    return separated([*map(node_link, nodes[:MOST_ROWS]), more], separator)


def section(title: str, *body: Any) -> Markup:
    """A titled part of the panel, left out if it is empty."""
    content = join(*body)
    return join(tag("h4", title), content) if content else content


def sentence(*parts: Any) -> Markup:
    content = join(*parts)
    return tag("p", content) if content else content


def rows(pairs: Sequence[tuple[Any, Any]], total: int = 0) -> Markup:
    """A list in two columns. It says how many rows it leaves out, of `total` if that is given."""
    shown = [tag("div", tag("span", left), tag("span", right)) for left, right in pairs[:MOST_ROWS]]
    hidden = max(total, len(pairs)) - len(shown)
    return (
        tag("div", shown, hidden > 0 and f"and {hidden:,} more", class_="gk-rows")
        if shown
        else join()
    )


def statements(graph: Graph, nodes: Sequence[Node]) -> Markup:
    """Nodes as lines of code, each a link to its node."""
    lines = [
        tag(
            "button",
            statement(node, lambda v: value_label(graph, v)),
            class_="gk-code-line",
            data_selects=[node.name],
        )
        for node in nodes[:MOST_ROWS]
    ]
    more = len(nodes) > MOST_ROWS and f"and {len(nodes) - MOST_ROWS} more"
    return tag("div", lines, more, class_="gk-code") if nodes else join()


def node_card(graph: Graph, node: Node, particular: Markup) -> Markup:
    """All about one node. `particular` is what the current view has to add."""
    summary = (node.definition.__doc__ or "").strip().partition("\n\n")[0]
    return join(
        tag("h3", f"{shorten(node_label(node), 80)} = {node.op}"),
        node.scope and tag("p", "in ", " / ".join(node.scope), class_="gk-quiet"),
        tag("p", _with_code(summary), class_="gk-quiet"),
        statements(graph, [node]),
        particular,
        section(
            "Types",
            _types(graph, node.inputs, node.outputs),
            tag("p", node.outputs[0].note, class_="gk-quiet"),
        ),
        node.source and _source(node.source),
    )


def value_card(graph: Graph, value: Value, particular: Markup) -> Markup:
    kind = (
        "A constant"
        if value.is_constant
        else "A parameter"
        if value in graph.weights
        else "An input"
    )
    return join(
        tag("h3", shorten(value.name, 80)),
        sentence(f"{kind}, {value.type}."),
        particular,
        section("Read by", sentence(node_links(graph.readers.get(value, [])))),
    )


def _with_code(text: str) -> Markup:
    return join(tag("code", part) if i % 2 else part for i, part in enumerate(text.split("`")))


def _types(graph: Graph, inputs: Iterable[Value], outputs: Sequence[Value]) -> Markup:
    read = [(value_link(graph, v), v.type) for v in dict.fromkeys(inputs) if not v.is_literal]
    made = [(tag("b", shorten(value_label(graph, v), 60)), tag("b", v.type)) for v in outputs]
    return join(rows(read), rows(made))


def _source(source: Source) -> Markup:
    lines = [(n, line) for n, line in source.context if line.strip()] or [
        (source.line, source.text)
    ]
    indent = min(len(line) - len(line.lstrip()) for _, line in lines)
    marked = [
        tag("div", line[indent:], class_="gk-here" if n == source.line else None)
        for n, line in lines
    ]
    return join(
        tag("h4", "Source · ", tag("span", source.place)),
        source.text and tag("div", marked, class_="gk-code"),
    )
