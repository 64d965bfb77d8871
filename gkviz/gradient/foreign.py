"""The gradient of a foreign call: another one, in which the same library differentiates."""

from __future__ import annotations

from collections.abc import Sequence, Set

from gkviz.errors import GradientError
from gkviz.ir.records import Node, Value
from gkviz.tracing.foreign import foreign_call
from gkviz.tracing.tensor import Tensor, value_of


def foreign_gradients(
    node: Node, upstream: Sequence[Tensor | None], active: Set[Value]
) -> list[tuple[Value, Tensor]]:
    foreign = node.definition.foreign
    assert foreign is not None
    seeds = {i: value_of(g) for i, g in enumerate(upstream) if g is not None}
    wrt = {i: value for i, value in enumerate(node.inputs) if value in active}
    backward = foreign.call.vjp(tuple(seeds), tuple(wrt))
    if backward is None:
        raise GradientError(
            f"it is a foreign call, and {foreign.library} has no gradient for it",
            f"Give one with gk.grad(graph, rules={{{node.op!r}: rule}}), "
            "or name only values that come after it in wrt=.",
        )
    made = foreign_call(
        f"{node.op}_grad",
        backward,
        [*seeds.values(), *node.inputs],
        [value.type for value in wrt.values()],
        f"It is the gradient of {node.op}.",
    )
    return list(zip(wrt.values(), map(Tensor, made.outputs), strict=True))
