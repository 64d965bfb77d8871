"""Applying a graph's ops again to other values: to bind its sizes, to inline it or to expand it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from gkviz.errors import GkvizError
from gkviz.ir.builder import Builder
from gkviz.ir.emit import emit
from gkviz.ir.records import BACKWARD, Node, Role, Value
from gkviz.ir.rewrite import Rewriter
from gkviz.ir.sizes import Size
from gkviz.ir.types import substitute

if TYPE_CHECKING:
    from gkviz.ir.graph import Graph


def replay(
    builder: Builder,
    node: Node,
    values: dict[Value, Value],
    sizes: Mapping[str, Size],
    stream: tuple[int, ...] = (),
) -> Node:
    """Apply a node's op again, to the `values` that stand for its inputs, and add its results."""
    copy, _ = emit(
        builder,
        node.definition,
        [value and carried(builder, value, values, sizes) for value in node.operands],
        {name: substitute(attr, sizes) for name, attr in node.attrs.items()},
        node.outputs[0].note,
        None if node.stream is None else stream + node.stream,
        regions=resized_regions(builder, node, sizes),
        declared=[substitute(v.type, sizes) for v in node.outputs if node.definition.is_declared],
    )
    values.update(zip(node.outputs, copy.outputs, strict=True))
    return copy


def resized_regions(builder: Builder, node: Node, sizes: Mapping[str, Size]) -> list[Graph]:
    """A region shares the sizes of the graph around it, so it takes their new values too."""
    if not (node.regions and sizes):
        return list(node.regions)
    given = tuple(sizes.items())
    for region in node.regions:
        if (region, given) not in builder.resized:
            builder.resized[region, given] = with_sizes(region, sizes)
    return [builder.resized[region, given] for region in node.regions]


def carried(
    builder: Builder, value: Value, values: dict[Value, Value], sizes: Mapping[str, Size]
) -> Value:
    """What stands for `value` in the graph being built. Constants are brought along."""
    if value.is_literal:
        number = substitute(value.data, sizes)
        unchanged = number is value.data
        return value if unchanged else builder.literal(number, value.dtype, weak=value.weak)
    if value not in values:
        values[value] = Value(value.type, note=value.note, data=value.data)
        builder.names.wish(values[value], value.name, chosen=value.named)
    return values[value]


def replay_all(
    builder: Builder,
    graph: Graph,
    values: dict[Value, Value],
    sizes: Mapping[str, Size],
    stream: tuple[int, ...],
    name: Callable[..., None],
) -> None:
    """Replay a whole graph, each node with its own scope, source, stage and origin."""
    for constraint in graph.constraints:
        with builder.stamping(calling=constraint.op, source=constraint.source):
            builder.require(constraint.given(sizes))
    copies: dict[str, Node] = {}
    for node in graph.nodes:
        origin = node.origin
        if origin and origin.parent and origin.role is not Role.EXPANSION:
            origin = replace(origin, parent=copies.get(origin.parent.name, origin.parent))
        stage = BACKWARD if BACKWARD in (node.stage, builder.stage) else node.stage
        stamps = {"scope": builder.scope + node.scope, "source": node.source, "stage": stage}
        if graph.changes_device:  # else a node with no operands follows the builder's device
            stamps["device"] = node.outputs[0].device
        with builder.stamping(origin=builder.origin or origin, calling=node.op, **stamps):
            try:
                copy = copies[node.name] = replay(builder, node, values, sizes, stream)
            except GkvizError as error:
                error.blame(node.op, [repr(value) for value in node.inputs], node.source)
                raise
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            name(new, old.name, chosen=old.named)
        if node.name != node.outputs[0].name:
            name(copy, node.name)


def with_sizes(graph: Graph, sizes: Mapping[str, Size]) -> Graph:
    """`graph` with `sizes` in place of those names, and every type inferred again."""
    with Rewriter(graph) as rewriter:
        values = rewriter.replaced
        values.update(
            (v, v) for v in graph.values.values() if v.is_constant or v in rewriter.weights
        )
        values.update((v, replace(v, type=substitute(v.type, sizes))) for v in graph.inputs)
        rewriter.inputs = [values[value] for value in graph.inputs]
        rewriter.constraints = {}
        replay_all(rewriter, graph, values, sizes, (), rewriter.names.keep)
        outputs = [carried(rewriter, value, values, sizes) for value in graph.outputs]
        return rewriter.done(outputs=outputs, decisions=graph.decisions)
