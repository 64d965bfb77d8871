"""Applying a graph's ops again to other values: to bind its sizes, to inline it or to expand it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gkviz.errors import GkvizError, ShapeError
from gkviz.ir.builder import Builder, frozen
from gkviz.ir.constraints import Constraint
from gkviz.ir.control import changing_count, is_control, passed_in
from gkviz.ir.emit import emit
from gkviz.ir.records import BACKWARD, Node, Role, Value
from gkviz.ir.registry import OPS
from gkviz.ir.rewrite import Rewriter
from gkviz.ir.sizes import Shape, Size, name_of_size, never_negative, symbol
from gkviz.ir.types import TensorType, substitute

if TYPE_CHECKING:
    from gkviz.ir.graph import Graph

Types = Mapping[int, TensorType]
_NONE = frozen({})


def replay(
    builder: Builder,
    node: Node,
    values: dict[Value, Value],
    sizes: dict[str, Size],
    stream: tuple[int, ...] = (),
) -> Node:
    """Apply a node's op again, to the `values` that stand for its inputs, and add its results.

    The sizes that it defines are added to `sizes`, under new names unless they are there already.
    """
    sizes.update({n: symbol(builder.define_size(n)) for n in node.defines if n not in sizes})
    is_declared = node.definition.is_declared or node.defines
    operands = [value and carried(builder, value, values, sizes) for value in node.operands]
    copy, _ = emit(
        builder,
        node.definition,
        operands,
        {name: substitute(attr, sizes) for name, attr in node.attrs.items()},
        node.outputs[0].note,
        None if node.stream is None else stream + node.stream,
        regions=resized_regions(builder, node, sizes, _new_ranks(node, operands)),
        declared=[substitute(value.type, sizes) for value in node.outputs if is_declared],
    )
    values.update(zip(node.outputs, copy.outputs, strict=True))
    # Branches that differed in a size may agree now, and then the node no longer defines it.
    for old, new in zip(node.outputs, copy.outputs, strict=True) if node.defines else ():
        pairs = zip(map(name_of_size, old.type.sizes or ()), new.type.sizes or (), strict=False)
        sizes.update((name, size) for name, size in pairs if name in node.defines)
    return copy


def _new_ranks(node: Node, operands: Sequence[Value | None]) -> dict[int, TensorType]:
    """The captured operands of a branch or a loop that had no rank and now do, by region input."""
    if not is_control(node):
        return {}
    old = passed_in(node)
    pairs = enumerate(zip(old, operands[len(operands) - len(old) :], strict=True))
    return {
        i: new.type
        for i, (was, new) in pairs
        if i >= changing_count(node) and was.type.sizes is None and new and new.shape is not None
    }


def resized_regions(
    builder: Builder, node: Node, sizes: Mapping[str, Size], types: Types = _NONE
) -> list[Graph]:
    """A region shares the sizes of the graph around it, so it takes their new values too.

    A branch or a body that does not fit them becomes one that fails, if it may never run.
    """
    resized: dict[int, Graph] = {}
    faults: dict[int, GkvizError] = {}
    for i, region in enumerate(node.regions):
        key = region, *sizes.items(), *types.items()
        try:
            if (sizes or types or region.defines_sizes) and key not in builder.resized:
                builder.resized[key] = with_sizes(region, sizes, builder, types)
            resized[i] = builder.resized.get(key, region)
        except ShapeError as error:
            faults[i] = error
    for i, fault in faults.items():
        if node.op == "cond" and resized:
            resized[i] = failing(resized[1 - i], fault)
        elif _may_skip(node, i, sizes):
            resized[i] = failing(node.regions[i], fault, sizes)
        else:
            raise fault
    return [resized[i] for i in range(len(node.regions))]


def _may_skip(node: Node, region: int, sizes: Mapping[str, Size]) -> bool:
    if node.primitive == "scan":
        return not never_negative(substitute(node.attrs["length"], sizes) - 1)
    return node.primitive == "while_loop" and region == 1


def failing(like: Graph, error: GkvizError, sizes: Mapping[str, Size] = _NONE) -> Graph:
    """A region that raises `error` if it runs, with the inputs and result types of `like`."""
    known = {**sizes, **dict.fromkeys(like.defined_sizes, 0)}
    with Rewriter(like) as region:
        region.constraints = {}
        region.inputs = [replace(v, type=substitute(v.type, sizes)) for v in like.inputs]
        types = [substitute(value.type, known) for value in like.outputs]
        types = [t.with_shape(t.sizes and map(_not_below_zero, t.sizes)) for t in types]
        results = fail(region, str(error), types)
        return region.done(results, aliases=frozen({}), gradients=frozen({}))


def fail(region: Builder, problem: str, types: Sequence[TensorType]) -> tuple[Value, ...]:
    """Record a node that raises if it runs, and stands for results of these types."""
    note = "It has the type that its node expects."
    return emit(region, OPS["fail"], [], {"problem": problem}, note, declared=types)[0].outputs


def _not_below_zero(size: Size) -> Size:
    return max(size, 0) if isinstance(size, int) else size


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
        builder.names.wish(values[value], value.name or "constant", chosen=value.named)
    return values[value]


def replay_all(
    builder: Builder,
    graph: Graph,
    values: dict[Value, Value],
    sizes: dict[str, Size],
    stream: tuple[int, ...],
    name: Callable[..., None],
) -> None:
    """Replay a whole graph, each node with its own scope, source, stage and origin."""
    late = set(graph.defined_sizes)  # a constraint on these waits for their new names
    _require(builder, (c for c in graph.constraints if late.isdisjoint(c.names)), sizes)
    copies: dict[str, Node] = {}
    for node in graph.nodes:
        origin = node.origin
        if origin and origin.parent and origin.role is not Role.EXPANSION:
            origin = replace(origin, parent=copies.get(origin.parent.name, origin.parent))
        stage = BACKWARD if BACKWARD in (node.stage, builder.stage) else node.stage
        stamps: dict[str, Any] = {"scope": builder.scope + node.scope, "source": node.source}
        stamps |= {"stage": stage, "recompute": node.recompute}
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
    _require(builder, (c for c in graph.constraints if not late.isdisjoint(c.names)), sizes)


def _require(builder: Builder, rules: Iterable[Constraint], sizes: Mapping[str, Size]) -> None:
    for constraint in rules:
        with builder.stamping(calling=constraint.op, source=constraint.source):
            builder.require(constraint.given(sizes))


class _Resizer(Rewriter):
    def sizes_in_use(self) -> frozenset[str]:
        """It keeps no node, so the sizes that they define may have the same names again."""
        return Builder.sizes_in_use(self)


def with_sizes(
    graph: Graph, given: Mapping[str, Size], outer: Builder | None = None, types: Types = _NONE
) -> Graph:
    """`graph` with the `given` sizes in place of those names, and every type inferred again.

    `types` gives some of its inputs, by position, other types altogether.
    """
    with _Resizer(graph, outer) as rewriter:
        values, sizes = rewriter.replaced, dict(given)
        values.update(
            (v, v) for v in graph.values.values() if v.is_constant or v in rewriter.weights
        )
        for i, value in enumerate(graph.inputs):
            values[value] = replace(value, type=types.get(i) or substitute(value.type, sizes))
        rewriter.inputs = [values[value] for value in graph.inputs]
        rewriter.constraints = {}
        replay_all(rewriter, graph, values, sizes, (), rewriter.names.keep)
        outputs = [carried(rewriter, value, values, sizes) for value in graph.outputs]
        return rewriter.done(outputs=outputs, decisions=graph.decisions)


def with_shapes(graph: Graph, shapes: Mapping[Value, Shape], sizes: Mapping[str, Size]) -> Graph:
    """`graph` for one call, whose inputs have these `shapes` and so give these `sizes`."""
    types = {i: x.type.with_shape(shapes[x]) for i, x in enumerate(graph.inputs) if x in shapes}
    is_as_given = all(graph.inputs[i].type == type for i, type in types.items())
    return graph if is_as_given else with_sizes(graph, sizes, types=types)
