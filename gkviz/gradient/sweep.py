"""The reverse sweep: visit the nodes last to first, and apply each one's rule.

Rules are plain calculus. The sweep skips what nobody asked for, and its ledger undoes broadcasts
and adds up the gradients of a value that is used twice, in one way for every op.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gkviz.errors import GkvizError, GradientError
from gkviz.gradient.derived import DerivedRules
from gkviz.gradient.ledger import Ledger
from gkviz.gradient.rules import Rule, call_rule
from gkviz.ir import dtypes
from gkviz.ir.builder import current_builder
from gkviz.ir.op import Kind, Op, no_gradient
from gkviz.ir.opaque import is_opaque, refuse_opaque
from gkviz.ir.progress import tracked
from gkviz.ir.records import Node, Origin, Role, Value
from gkviz.ir.tensor import Tensor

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
    ) -> Ledger:
        """Record the backward nodes, and return the gradient of each value that one reaches."""
        builder = current_builder()
        active = self.depending_on(wrt, nodes)
        seeds = list(seeds)
        refuse_opaque(
            self._on_the_way(nodes, [value for value, _ in seeds], active),
            "differentiate through",
            "Name only values that come after them in wrt=.",
        )
        ledger = Ledger()
        for value, seed in seeds:
            ledger.add(value, seed)
        for node in tracked(nodes[::-1], "Differentiating"):
            upstream = [ledger.gradients.get(value) for value in node.outputs]
            if all(g is None for g in upstream) or active.isdisjoint(node.inputs):
                continue
            reason = OVERRIDDEN if node.op in self.overrides else ""
            origin = Origin(node, "grad", Role.RULE, reason=reason)
            place = {"scope": node.scope, "source": node.source, "device": node.outputs[0].device}
            try:
                with builder.stamping(origin=origin, **place):
                    for value, g in self._local_gradients(node, upstream, active):
                        ledger.add(value, g, origin)
            except GkvizError as error:
                error.blame(f"cannot differentiate {_label(node)}", place=node.source)
                raise
        return ledger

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
        if rule is None or (node.has_unknown_rank and node.primitive != "to_device"):
            results = self._derived.apply(node, upstream, active)
        else:
            results = call_rule(rule, node, upstream)
        pairs = zip(node.operands, results, strict=False)
        return [(value, g) for value, g in pairs if value in active and g is not None]


def _label(node: Node) -> str:
    """A node inside a composite's body has no name yet."""
    return f"{node.name} ({node.op})" if node.name not in ("", node.op) else node.op
