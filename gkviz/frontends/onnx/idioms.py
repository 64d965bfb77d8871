"""Formulas that a model spells out node by node, and that are better computed as one op."""

from __future__ import annotations

from gkviz.ir.graph import Graph
from gkviz.ir.records import Node, Value
from gkviz.ir.rewrite import Rewriter
from gkviz.ops.activations import precise_log_softmax
from gkviz.tracing.tensor import Tensor, value_of


def with_whole_log_softmax(graph: Graph) -> Graph:
    """`s - log(sum(exp(s)))`, where `s = x - max(x)`, as the op that it spells.

    The sum is 1 plus the other terms, and rounding it loses those that are tiny. The log of a
    probability near 1 would then be 0, with no digit right.
    """
    spelled = {node: parts for node in graph.nodes if (parts := _log_softmax_parts(graph, node))}
    if not spelled:
        return graph
    absorbed = {part for parts in spelled.values() for part in parts}
    with Rewriter(graph) as rewriter:
        for node in graph.nodes:
            if node in spelled:
                peak = spelled[node][0]
                x, (axis,) = rewriter.current(peak.inputs[0]), peak.attrs["axis"]
                with rewriter.stamping(scope=node.scope, source=node.source):
                    y = precise_log_softmax(Tensor(x), axis=axis)
                rewriter.replace(node, [value_of(y)])
            elif node not in absorbed:
                rewriter.keep(node)
        return rewriter.done()


def _log_softmax_parts(graph: Graph, last: Node) -> list[Node]:
    """The five nodes before `last`, if they spell a log-softmax and serve nothing else."""
    if last.op != "sub":
        return []
    chain = [last]
    for op in ("log", "sum", "exp", "sub", "max"):  # each gives the last operand of the one before
        maker = graph.producers.get(chain[-1].inputs[-1])
        if maker is None or maker.op != op or maker.has_unknown_rank:
            return []
        chain.append(maker)
    _, log, total, exp, shift, peak = chain
    parts = [peak, shift, exp, total, log]
    is_wired = last.inputs[0] is shift.outputs[0] and shift.inputs[0] is peak.inputs[0]
    is_by_rows = (
        total.attrs == peak.attrs and peak.attrs["keepdims"] and len(peak.attrs["axis"]) == 1
    )
    is_private = not any(_escapes(graph, part.outputs[0], chain) for part in parts)
    return parts if is_wired and is_by_rows and is_private else []


def _escapes(graph: Graph, value: Value, nodes: list[Node]) -> bool:
    return value in graph.results or any(reader not in nodes for reader in graph.readers[value])
