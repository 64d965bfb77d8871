"""`grad` and `vjp`: one graph that holds the forward pass and the backward pass."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from gkviz.arrays import dtypes
from gkviz.base.trees import LEAF, Tree
from gkviz.errors import GradientError
from gkviz.gradient.parts import forward_part, seed_for, seed_name
from gkviz.gradient.recompute import with_recomputation
from gkviz.gradient.rules import Rule, read_overrides
from gkviz.gradient.sweep import Sweep
from gkviz.ir.builder import frozen
from gkviz.ir.dependence import live_nodes
from gkviz.ir.graph import Graph, require_graph
from gkviz.ir.records import Origin, Role, Value
from gkviz.ir.rewrite import Rewriter, collector_paused
from gkviz.ir.signature import Argument, Signature
from gkviz.ir.sizes import unknown_size
from gkviz.ir.types import TensorType, size_names
from gkviz.ops.creation import ones
from gkviz.tracing.tensor import Tensor, value_of

Names = str | Value | Iterable[str | Value] | None
Rules = Mapping[str, Rule] | None


def grad(graph: Graph, wrt: Names = None, recompute: Any = "none", *, rules: Rules = None) -> Graph:
    """A graph, called like `graph`, that returns `(outputs, {name: gradient})`."""
    loss = require_graph(graph, "gk.grad").outputs[0]
    if loss.type.sizes != () or not dtypes.is_float(loss.dtype):
        raise GradientError(
            f"gk.grad needs a float scalar as the first output, but that is {loss!r}",
            "Reduce it with gk.sum or gk.mean, or use gk.vjp, which takes any outputs.",
        )
    with forward_part(graph) as joint:
        maker = graph.producers.get(loss)
        origin = Origin(maker, "grad", Role.SEED, loss.name)
        with joint.stamping(
            origin=origin, source=maker and maker.source, scope=maker.scope if maker else ()
        ):
            seed = ones((), loss.dtype)
        return _add_backward(joint, [(loss, seed)], wrt, recompute, rules, cotangents=())


def vjp(graph: Graph, wrt: Names = None, recompute: Any = "none", *, rules: Rules = None) -> Graph:
    """Like `grad`, for any outputs. The result takes one more argument, their cotangent."""
    require_graph(graph, "gk.vjp")
    with forward_part(graph) as joint:
        uses = Counter(graph.outputs)
        cotangents = [
            joint.input(seed_name(graph, y, uses[y]), as_given(graph, y.type))
            for y in graph.outputs
        ]
        names = tuple(value.name for value in cotangents)
        joint.names.reserve(argument.name for argument in graph.signature.arguments)
        argument = Argument(joint.names.claim("cotangent"), graph.structure, names)
        pairs = zip(graph.outputs, cotangents, strict=True)
        seeds = [(y, seed_for(y, g)) for y, g in pairs if dtypes.is_inexact(y.dtype)]
        signature = Signature((*graph.signature.arguments, argument))
        return _add_backward(
            joint, seeds, wrt, recompute, rules, cotangents=names, signature=signature
        )


def as_given(graph: Graph, type: TensorType) -> TensorType:
    """A size that the data defines is unknown when the graph is called, and checked later."""
    late = set(graph.defined_sizes)
    return type.with_shape(
        type.sizes and [n if late.isdisjoint(size_names(n)) else unknown_size() for n in type.sizes]
    )


@collector_paused()
def _add_backward(
    joint: Rewriter,
    seeds: list[tuple[Value, Tensor]],
    wrt: Names,
    recompute: Any,
    rules: Rules,
    **fields: Any,
) -> Graph:
    graph = joint.graph
    targets = targets_of(graph, wrt)
    sweep = Sweep(read_overrides(graph, rules))
    ledger = sweep.backward(joint.nodes[: len(graph.nodes)], seeds, targets.values())
    forward = joint.nodes[: len(graph.nodes)]  # some now return more, for the backward pass
    for value in targets.values():
        ledger.add_zeros_unless_reached(value)
    results = [value_of(ledger.gradients[value]) for value in targets.values()]
    joint.nodes = forward + live_nodes(joint.nodes[len(forward) :], results)
    live = {*results, *joint.inputs, *(value for node in joint.nodes for value in node.outputs)}
    gradients, shares = ledger.name(joint.names, live)
    by_name = Tree(dict, tuple(targets), (LEAF,) * len(targets))
    whole = joint.done(
        outputs=[*graph.outputs, *results],
        structure=Tree(tuple, (0, 1), (graph.structure, by_name)),
        gradients=frozen(gradients),
        shares=tuple(shares),
        **fields,
    )
    return with_recomputation(whole, graph, recompute)


def targets_of(graph: Graph, wrt: Names) -> dict[str, Value]:
    """The values to differentiate with respect to, by the names that key the result."""
    if wrt is None:
        targets = _floats(graph.weights) or _floats(graph.inputs)
    else:
        targets = {}
        for item in wrt if isinstance(wrt, Iterable) and not isinstance(wrt, str) else [wrt]:
            targets |= _named(graph, item.name if isinstance(item, Value) else item)
    if not targets:
        raise GradientError(
            f"there is nothing to differentiate {graph.name} with respect to",
            "Give it a float input, and name at least one value if you pass wrt.",
        )
    return targets


def _floats(values: Iterable[Value]) -> dict[str, Value]:
    return {value.name: value for value in values if dtypes.is_inexact(value.dtype)}


def _named(graph: Graph, name: str) -> dict[str, Value]:
    if not isinstance(name, str):
        raise GradientError(f"wrt takes names, not {name!r}", "Write wrt=['w', 'b'].")
    given = () if name in graph else (*graph.inputs, *graph.weights)
    if held := [value for value in given if value.name.startswith(f"{name}.")]:
        return _floats(held)
    if not dtypes.is_inexact(graph[name].dtype):
        raise GradientError(
            f"{graph[name]!r} has no gradient, as it does not hold floats",
            "Leave it out of wrt, or trace with a float array for it.",
        )
    return {name: graph[name]}
