"""The reverse sweep: visit the nodes last to first, and apply each one's rule.

Rules are plain calculus. Undoing broadcasts, adding up the gradients of a value that is used
twice, and skipping what nobody asked for all happen here, once, for every op.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gkviz.errors import GkvizError, GradientError, ShapeError
from gkviz.gradient.derived import DerivedRules
from gkviz.gradient.rules import Rule, call_rule, is_smaller, misshapen
from gkviz.ir import dtypes
from gkviz.ir.builder import current_builder
from gkviz.ir.op import Kind, Op, no_gradient
from gkviz.ir.opaque import is_opaque, refuse_opaque
from gkviz.ir.progress import tracked
from gkviz.ir.records import Node, Origin, Role, Value
from gkviz.ir.tensor import Tensor, as_tensor, is_number, type_of
from gkviz.ops.conversions import to_device
from gkviz.ops.creation import full
from gkviz.ops.unbroadcasting import unbroadcast
from gkviz.ops.views import broadcast_to

Gradients = dict[Value, Tensor]

OVERRIDDEN = "This rule was given with rules=, in place of the op's own."


class Sweep:
    """Differentiates with the ops' own rules, or with those in `overrides`."""

    def __init__(self, overrides: Mapping[str, Rule]) -> None:
        self.overrides = overrides
        self._derived = DerivedRules(self)

    def rule_for(self, op: Op) -> Rule | None:
        return self.overrides.get(op.name, op.rule)

    def backward(
        self, nodes: Sequence[Node], seeds: Iterable[tuple[Value, Tensor]], wrt: Iterable[Value]
    ) -> Gradients:
        """Record the backward nodes, and return the gradient of each value that one reaches."""
        builder = current_builder()
        active = self.depending_on(wrt, nodes)
        seeds = list(seeds)
        refuse_opaque(
            self._on_the_way(nodes, [value for value, _ in seeds], active),
            "differentiate through",
            "Name only values that come after them in wrt=.",
        )
        gradients: Gradients = {}
        for value, seed in seeds:
            _accumulate(gradients, value, seed, None)
        for node in tracked(nodes[::-1], "Differentiating"):
            upstream = [gradients.get(value) for value in node.outputs]
            if all(g is None for g in upstream) or active.isdisjoint(node.inputs):
                continue
            reason = OVERRIDDEN if node.op in self.overrides else ""
            origin = Origin(node, "grad", Role.RULE, reason=reason)
            place = {"scope": node.scope, "source": node.source, "device": node.outputs[0].device}
            try:
                with builder.stamping(origin=origin, **place):
                    for value, g in self._local_gradients(node, upstream, active):
                        _accumulate(gradients, value, _fit(g, value, node), node)
            except GkvizError as error:
                error.blame(f"cannot differentiate {_label(node)}", place=node.source)
                raise
        return gradients

    def depending_on(self, wrt: Iterable[Value], nodes: Sequence[Node]) -> set[Value]:
        active = set(wrt)
        for node in nodes:
            passes_gradients = self.rule_for(node.definition) is not no_gradient
            if passes_gradients and not active.isdisjoint(node.inputs):
                active.update(value for value in node.outputs if dtypes.is_inexact(value.dtype))
        return active

    def _on_the_way(
        self, nodes: Sequence[Node], outputs: Iterable[Value], active: set[Value]
    ) -> list[Node]:
        """The nodes that a gradient has to pass between `outputs` and what it is taken for."""
        if not any(map(is_opaque, nodes)):
            return []
        reached, passed = active.intersection(outputs), []
        for node in reversed(nodes):
            if not reached.isdisjoint(node.outputs) and not active.isdisjoint(node.inputs):
                reached.update(active.intersection(node.inputs))
                passed.append(node)
        return passed[::-1]

    def _local_gradients(
        self, node: Node, upstream: list[Tensor | None], active: set[Value]
    ) -> list[tuple[Value, Any]]:
        rule = self.rule_for(node.definition)
        if rule is no_gradient:
            return []
        if rule is None and node.definition.kind is not Kind.COMPOSITE:
            raise GradientError(
                "it has no gradient rule",
                f"Give one with gk.grad(graph, rules={{{node.op!r}: rule}}), "
                "or put its result through gk.stop_gradient.",
            )
        # A rule waits for the ranks, except for the one whose operands are on two devices.
        if rule is None or (node.has_unknown_rank and node.op != "to_device"):
            results = self._derived.apply(node, upstream, active)
        else:
            results = call_rule(rule, node, upstream)
        pairs = zip(node.operands, results, strict=False)
        return [(value, g) for value, g in pairs if value in active and g is not None]


def _label(node: Node) -> str:
    """A node inside a composite's body has no name yet."""
    return f"{node.name} ({node.op})" if node.name not in ("", node.op) else node.op


def _fit(g: Any, value: Value, node: Node) -> Tensor:
    """Bring what a rule returned to the shape and dtype of the value that it is for."""
    g = full((), g, value.dtype) if is_number(g) else as_tensor(g)
    if type_of(g).sizes != value.type.sizes:
        with current_builder().stamping(origin=Origin(node, "grad", Role.UNBROADCAST, value.name)):
            try:
                shape = value.type.dims
                g = broadcast_to(g, shape) if is_smaller(g.shape, shape) else unbroadcast(g, shape)
            except ShapeError:
                raise misshapen(g, value) from None
    return g.astype(value.dtype)


def _accumulate(gradients: Gradients, value: Value, g: Tensor, node: Node | None) -> None:
    g = to_device(g, value.device)
    if value in gradients:
        with current_builder().stamping(origin=Origin(node, "grad", Role.ACCUMULATE, value.name)):
            g = gradients[value] + g
    gradients[value] = g
