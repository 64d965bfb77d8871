"""Splitting the gradient of a region into a forward part and a backward part.

The forward part also returns *residuals*: the values that the backward part reads, and does not
compute again for itself.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from gkviz.ir.active import current_builder
from gkviz.ir.builder import live_nodes
from gkviz.ir.emit import emit
from gkviz.ir.graph import Graph
from gkviz.ir.op import Kind
from gkviz.ir.records import BACKWARD, FORWARD, Node, Origin, Role, Value
from gkviz.ir.rewrite import Rewriter, cut
from gkviz.ir.types import TensorType
from gkviz.tracing.tensor import Tensor, value_of

if TYPE_CHECKING:
    from gkviz.gradient.sweep import Sweep


@dataclass(frozen=True)
class Joint:
    """A region with its backward pass. Its inputs are the region's, and then the `seeds`."""

    graph: Graph
    region: Graph
    seeds: tuple[Value, ...]
    gradients: Mapping[int, Value]  # by the position of the region's input, if one reaches it

    def reads(self, residuals: Set[Value] = frozenset()) -> list[Value]:
        """Those of the region's inputs and of the `residuals` that the backward pass needs."""
        results = list(self.gradients.values())
        nodes = live_nodes(self.graph.nodes, results, residuals)
        read = {*results, *(value for node in nodes for value in node.inputs)}
        read -= {value for node in nodes for value in node.outputs}
        made = (value for node in self.graph.nodes for value in node.outputs)
        return [value for value in (*self.region.inputs, *made) if value in read]

    def worth_keeping(self, constant: Iterable[Value] = ()) -> set[Value]:
        """The forward values but for views, and for what follows from the `constant` ones alone."""
        kept: set[Value] = set()
        changing = set(self.region.inputs).difference(constant)
        for node in self.graph.nodes:
            is_free = node.definition.kind is Kind.VIEW
            if node.stage == FORWARD and not (
                changing.isdisjoint(node.inputs) and node.stream is None
            ):
                changing.update(node.outputs)
                kept.update(v for v in node.outputs if not is_free and v.type.sizes is not None)
        return kept

    def forward(self, residuals: Sequence[Value]) -> Graph:
        return cut(self.graph, self.region.inputs, [*self.region.outputs, *residuals])

    def backward(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
        part = cut(self.graph, inputs, outputs)
        nodes = tuple(_again(node) if node.stage == FORWARD else node for node in part.nodes)
        return replace(part, name=f"{part.name}_grad", nodes=nodes)


def _again(node: Node) -> Node:
    reason = "The backward part computes it from what the forward part has kept."
    origin = Origin(node, "grad", Role.RECOMPUTE, node.outputs[0].name, reason)
    return replace(node, stage=BACKWARD, origin=origin)


def joint_of(
    sweep: Sweep, region: Graph, seeds: Mapping[int, TensorType], wrt: Sequence[int]
) -> Joint:
    """Differentiate a region's outputs at the positions `seeds`, for its inputs at `wrt`."""
    with forward_part(region) as joint:
        forward, targets = list(joint.nodes), [region.inputs[i] for i in wrt]
        given = [joint.input(f"{region.outputs[i].name}_grad", type) for i, type in seeds.items()]
        pairs = [(region.outputs[i], Tensor(g)) for i, g in zip(seeds, given, strict=True)]
        ledger = sweep.backward(forward, pairs, targets)
        reached = ((i, ledger.gradients.get(v)) for i, v in zip(wrt, targets, strict=True))
        gradients = {i: value_of(g) for i, g in reached if g is not None}
        graph = joint.done([*region.outputs, *gradients.values()])
    return Joint(graph, region, tuple(given), gradients)


def forward_part(graph: Graph) -> Rewriter:
    """A builder that has a graph's nodes, and takes those of its backward pass."""
    joint = Rewriter(graph)
    # To a second differentiation, the first one's backward pass is just more of the forward.
    joint.nodes = [n if n.stage == FORWARD else replace(n, stage=FORWARD) for n in graph.nodes]
    joint.stage = BACKWARD
    return joint


def extended(node: Node, regions: Sequence[Graph], labels: Sequence[str]) -> Node:
    """`node` with regions that also return residuals, and one more result for each label."""
    builder = current_builder()
    made, _ = emit(builder, node.definition, node.operands, node.attrs, "", (), regions=regions)
    builder.nodes.pop()
    more = made.outputs[len(node.outputs) :]
    for value, label in zip(more, labels, strict=True):
        builder.names.wish(value, f"{builder.names.label(node.outputs[0])}.{label}", chosen=False)
    return replace(node, outputs=(*node.outputs, *more), regions=made.regions, body=made.body)
