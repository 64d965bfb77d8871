"""Bringing a value out of a loop's body, stacked over the iterations."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from gkviz.base.trees import flat_tuple
from gkviz.errors import GkvizError
from gkviz.ir.control import labelled_regions, locate, varying_sizes
from gkviz.ir.emit import emit
from gkviz.ir.records import Node
from gkviz.ir.rewrite import Rewriter
from gkviz.ir.types import size_names

if TYPE_CHECKING:
    from gkviz.ir.graph import Graph


def owner_of(graph: Graph, name: str) -> tuple[Node, int, str] | None:
    """For a name in a branch or a loop: that node, which of its regions, and the name in there."""
    if name in graph or not graph.depth or (place := locate(graph, name)) is None:
        return None
    return next(
        (node, index, "".join(place).removeprefix(step))
        for node in graph.nodes
        for index, (step, _) in enumerate(labelled_regions(node))
        if place[0].startswith(step)
    )


def with_stack(graph: Graph, name: str) -> tuple[Graph, str]:
    """A graph that has the value, with a first axis for each loop around it; and its name."""
    if (found := owner_of(graph, name)) is None:
        return graph, name
    node, index, inner = found
    if node.op == "cond" or index < len(node.regions) - 1:
        where = "a branch, which may not run" if node.op == "cond" else "a loop's test"
        remedy = f"Return it from there, or extract it from node.regions[{index}] of {node.name}."
        raise GkvizError(f"{name} is in {where}", remedy)
    body, inner = with_stack(node.regions[index], inner)
    value = body[inner]
    if size_names(value.type) & {*body.defined_sizes, *varying_sizes(node, body)}:
        problem = f"{name} cannot be stacked, as its shape may change between iterations"
        raise GkvizError(problem, f"Extract it from node.regions[{index}] of {node.name}.")
    body = replace(
        body, outputs=(*body.outputs, value), structure=flat_tuple(len(body.outputs) + 1)
    )
    with Rewriter(graph) as rewriter:
        regions, types = (*node.regions[:index], body), [y.type for y in node.outputs]
        wider, _ = emit(
            rewriter, node.definition, node.inputs, node.attrs, regions=regions, declared=types
        )
        stack = replace(wider.outputs[-1], name=rewriter.names.claim(f"{inner}_stacked"))
        wider = replace(
            node, outputs=(*node.outputs, stack), regions=regions, defines=wider.defines
        )
        rewriter.nodes = [wider if each is node else each for each in graph.nodes]
        return rewriter.done(), stack.name
