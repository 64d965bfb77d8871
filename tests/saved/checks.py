"""Comparing a graph with the one that comes back from its file."""

import re

import numpy as np

import gkviz as gk
from gkviz.ir.verify import verify


def reopened(graph, folder, stand_ins=False):
    """With `stand_ins`, the result holds objects whose own way of printing is not saved."""
    graph.save(folder / "graph.gkviz")
    loaded = verify(gk.load(folder / "graph.gkviz"))
    assert facts(loaded, stand_ins) == facts(graph, stand_ins)
    return loaded


def facts(graph, stand_ins=False):
    """All that a graph holds, as plain data that does not go through the format's own code."""
    text = str(graph).rpartition("return")[0] if stand_ins else str(graph)
    return {
        "results": graph.structure.paths(""),
        "text": re.sub(r"<function (\w+)>|<function (\w+) at \w+>", r"\1\2", text),
        "values": [value_facts(v) for v in (*graph.inputs, *graph.weights, *graph.outputs)],
        "nodes": [[node_facts(link) for link in node.lineage()] for node in graph.nodes],
        "arguments": [(a.name, a.inputs, a.tree.paths("")) for a in graph.signature.arguments],
        "constraints": [(str(c), c.subject, c.remedy, c.op, c.source) for c in graph.constraints],
        "names": (graph.name, dict(graph.aliases), dict(graph.gradients), graph.cotangents),
        "decisions": [(node_facts(d.node), d.expanded, d.rule, d.reason) for d in graph.decisions],
    }


def value_facts(value):
    data = value.data.tobytes() if isinstance(value.data, np.ndarray) else repr(value.data)
    return repr(value), value.note, value.weak, value.named, data


def node_facts(node):
    source, origin = node.source, node.origin
    return (
        (node.op, node.name, node.scope, node.stage, node.absent, node.stream),
        [value_facts(value) for value in (*node.inputs, *node.outputs)],
        {name: repr(attr) for name, attr in node.attrs.items() if name != "_sizes"},
        source and (source, source.place, source.context),
        origin and (origin.made_by, origin.role, origin.subject, origin.reason),
        node.body and [inner.op for inner in node.body.nodes],
        node.defines,
        [] if node.body else list(map(facts, node.regions)),
    )
