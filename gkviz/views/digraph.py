"""A graph as a `graphviz.Digraph`, for those who want to style or render it themselves."""

from __future__ import annotations

from collections.abc import Sequence

import graphviz

from gkviz.fusion.kernels import Kernel
from gkviz.ir.graph import Graph
from gkviz.ir.printer import printable
from gkviz.ir.records import Value
from gkviz.views.text import shorten


def to_graphviz(graph: Graph, kernels: Sequence[Kernel] = ()) -> graphviz.Digraph:
    dot = graphviz.Digraph(node_attr={"shape": "box", "style": "rounded", "fontname": "Helvetica"})
    ids: dict[Value, str] = {}

    def add(name: str, *lines: object, **attrs: str) -> None:
        # `escape` disarms backslashes; the line breaks put in afterwards are ours.
        label = r"\n".join(graphviz.escape(printable(shorten(str(x), 80))) for x in lines)
        dot.node(name, graphviz.nohtml(label), **attrs)

    for index, value in enumerate(graph.values.values()):
        if value not in graph.producers and not value.is_literal:
            ids[value] = f"v{index}"
            add(ids[value], value.name, value.type, shape="ellipse")
    for index, node in enumerate(graph.nodes):
        add(f"n{index}", f"{node.name} = {node.op}", *(value.type for value in node.outputs))
        dot.edges((ids[value], f"n{index}") for value in node.inputs if value in ids)
        ids.update(dict.fromkeys(node.outputs, f"n{index}"))
    for kernel in kernels:
        with dot.subgraph(name=f"cluster_{kernel.index}") as cluster:
            cluster.attr(label=f"kernel {kernel.index}, {kernel.kind}", fontname="Helvetica")
            for node in kernel.nodes:
                cluster.node(ids[node.outputs[0]])
    return dot
