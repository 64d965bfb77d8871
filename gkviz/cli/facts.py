"""What `gkviz report` says, as the JSON object that docs/command-line.md promises."""

from __future__ import annotations

from typing import Any

from gkviz.arrays import dtypes
from gkviz.errors import GkvizError
from gkviz.fusion.fuse import fuse
from gkviz.fusion.plan import Plan
from gkviz.gradient.joint import grad, vjp
from gkviz.ir.estimate import DEFAULT_SIZE, Estimate
from gkviz.ir.graph import Graph
from gkviz.ir.opaque import is_opaque, why_opaque
from gkviz.ir.records import BACKWARD, Node, Value
from gkviz.ir.sizes import is_unknown_name
from gkviz.ir.types import size_names
from gkviz.runtime.budget import saved_bytes

Report = dict[str, Any]


def facts_of(graph: Graph) -> Report:
    estimate, plan = Estimate.default(graph), fuse(graph)
    names = size_names(tuple(value.type for value in graph.values.values()))
    assumed = {
        "?" if is_unknown_name(name) else name: estimate.sizes.get(name, DEFAULT_SIZE)
        for name in sorted(names)
    }
    return {
        "version": 1,
        "name": graph.name,
        "assumed_sizes": assumed,
        "inputs": [_value(value, estimate) for value in graph.inputs],
        "outputs": [_value(value, estimate) for value in graph.outputs],
        "parameters": [_value(value, estimate) for value in graph.weights],
        "nodes": [_node(node, estimate) for node in graph.nodes],
        "gradient": _gradient(graph, estimate),
        "kernels": [{"kind": k.kind, "nodes": [n.name for n in k.nodes]} for k in plan.kernels],
        "boundaries": _boundaries(plan, estimate),
    }


def _value(value: Value, estimate: Estimate) -> Report:
    facts: Report = {"name": value.name, "dtype": str(value.dtype), "shape": None, "bytes": None}
    if value.shape is None:
        return facts
    shape = [size if isinstance(size, int | None) else str(size) for size in value.shape]
    return {**facts, "shape": shape, "bytes": estimate.bytes(value)}


def _node(node: Node, estimate: Estimate) -> Report:
    outputs = [_value(value, estimate) for value in node.outputs]
    facts = {"name": node.name, "op": node.op, "outputs": outputs}
    return {**facts, "opaque": why_opaque(node)} if is_opaque(node) else facts


def _gradient(graph: Graph, estimate: Estimate) -> Report:
    try:
        joint = _joint(graph)
    except GkvizError as error:
        return {"error": str(error).splitlines()[0], "saved": [], "saved_bytes": None}
    saved = saved_bytes(joint, estimate)
    return {
        "error": None,
        "saved": [_value(value, estimate) for value in saved],
        "saved_bytes": sum(saved.values()),
    }


def _joint(graph: Graph) -> Graph:
    if any(node.stage == BACKWARD for node in graph.nodes):
        return graph
    if not any(dtypes.is_inexact(value.dtype) for value in graph.outputs):
        raise GkvizError("there is nothing to differentiate: no output holds floats")
    first = graph.outputs[0]
    is_loss = first.type.sizes == () and dtypes.is_float(first.dtype)
    return grad(graph) if is_loss else vjp(graph)


def _boundaries(plan: Plan, estimate: Estimate) -> list[Report]:
    position = {kernel: index for index, kernel in enumerate(plan.kernels)}
    found = []
    for (first, second), (a, b) in plan.links.crossings.items():
        why = plan.explain_nodes(a, b, estimate)
        if why.code is not None:
            ends = {"from": position[first], "to": position[second]}
            found.append(
                {**ends, "code": str(why.code), "reason": why.evidence, "bytes": why.bytes}
            )
    return found
