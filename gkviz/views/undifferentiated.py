"""Getting back the function from a graph that `grad`, `jvp` or one of their kin has made."""

from __future__ import annotations

from dataclasses import replace

from gkviz.ir.builder import frozen
from gkviz.ir.dependence import live_nodes
from gkviz.ir.graph import Graph
from gkviz.ir.records import BACKWARD
from gkviz.ir.signature import Signature
from gkviz.views.tangents import given_tangents, is_dual, tangent_origin


def undifferentiated(graph: Graph) -> tuple[Graph, tuple[str, ...]] | None:
    """The function, and the names that its derivative is with respect to.

    Such a graph returns `(outputs, derivatives)`. Any other is a function in its own right.
    """
    if graph.structure.kind is not tuple or len(graph.structure.children) != 2:
        return None
    own, derivatives = graph.structure.children
    seeds = given_tangents(graph)
    is_derived = any(node.stage == BACKWARD or tangent_origin(node) for node in graph.nodes)
    if is_dual(graph) and seeds and own.paths("") == derivatives.paths(""):
        wrt, added = tuple(v.name for v in seeds), {v.name for v in seeds.values()}
    elif is_derived and derivatives.kind is dict and all(k in graph for k in derivatives.keys):
        wrt, added = derivatives.keys, set(graph.cotangents)
    else:
        return None
    outputs = graph.outputs[: len(own.paths(""))]
    nodes = live_nodes(graph.nodes, outputs)
    if any(value.name in added for node in nodes for value in node.inputs):
        added = set()  # a loop carries its tangents in the node that computes its values
    arguments = (a for a in graph.signature.arguments if added.isdisjoint(a.inputs))
    kept = {value.name for node in nodes for value in node.outputs}
    kept.update(value.name for value in (*graph.inputs, *graph.weights) if value.name not in added)
    function = replace(
        graph,
        inputs=tuple(value for value in graph.inputs if value.name not in added),
        outputs=outputs,
        nodes=tuple(nodes),
        signature=Signature(tuple(arguments)),
        structure=own,
        aliases=frozen({}),
        gradients=frozen({}),
        tangents=frozen({}),
        shares=(),
        cotangents=(),
    )
    return (function, wrt) if all(name in kept for name in wrt) else None
