"""The reverse sweep: visit the nodes last to first, and apply each one's rule.

Rules are plain calculus. The sweep skips what nobody asked for, and its ledger undoes broadcasts
and adds up the gradients of a value that is used twice, in one way for every op.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from gkviz.arrays import dtypes
from gkviz.base.progress import tracked
from gkviz.errors import GkvizError, GradientError
from gkviz.gradient.control import ControlGradients
from gkviz.gradient.deferred import deferred_gradients
from gkviz.gradient.derived import DerivedGradients
from gkviz.gradient.foreign import foreign_gradients
from gkviz.gradient.ledger import Ledger
from gkviz.gradient.rules import Rule, call_rule
from gkviz.ir.active import current_builder
from gkviz.ir.control import is_control
from gkviz.ir.op import Kind, Op, no_gradient
from gkviz.ir.opaque import is_opaque, refuse_opaque
from gkviz.ir.records import Node, Origin, Role, Value
from gkviz.tracing.tensor import Tensor

OVERRIDDEN = "This rule was given with rules=, in place of the op's own."


class Sweep:
    """Differentiates with the ops' own rules, or with those in `overrides`."""

    def __init__(self, overrides: Mapping[str, Rule]) -> None:
        self.overrides = overrides
        self._derived = DerivedGradients(self)
        self._control = ControlGradients(self)

    def rule_for(self, op: Op) -> Rule | None:
        return self.overrides.get(op.name, op.rule)

    def backward(
        self, nodes: Sequence[Node], seeds: Sequence[tuple[Value, Tensor]], wrt: Iterable[Value]
    ) -> Ledger:
        """Record the backward nodes, and return the gradient of each value that one reaches."""
        active = self.depending_on(wrt, nodes)
        _refuse_opaque(nodes, [value for value, _ in seeds], active)
        with Ledger(seeds) as ledger:
            for node in tracked(nodes[::-1], "Differentiating"):
                upstream = [ledger.gradients.get(value) for value in node.outputs]
                if all(g is None for g in upstream) or active.isdisjoint(node.inputs):
                    continue
                reason = OVERRIDDEN * (node.op in self.overrides)
                origin = Origin(node, "grad", Role.RULE, reason=reason)
                with differentiating(node, origin):
                    for value, g in self._local_gradients(node, upstream, active, ledger):
                        ledger.add(value, g, origin)
        return ledger

    def depending_on(self, wrt: Iterable[Value], nodes: Sequence[Node]) -> set[Value]:
        active = set(wrt)
        for node in nodes:
            passes_gradients = self.rule_for(node.definition) is not no_gradient
            if passes_gradients and not active.isdisjoint(node.inputs):
                active.update(value for value in node.outputs if dtypes.is_inexact(value.dtype))
        return active

    def _local_gradients(
        self, node: Node, upstream: list[Tensor | None], active: set[Value], ledger: Ledger
    ) -> list[tuple[Value, Any]]:
        rule = self.rule_for(node.definition)
        if rule is no_gradient:
            return []
        if rule is None and is_control(node):
            ledger.extended[node], pairs = self._control.apply(node, upstream, active)
            return pairs
        if rule is None and node.definition.foreign:
            return foreign_gradients(node, upstream, active)
        if rule is None and node.definition.kind is not Kind.COMPOSITE:
            raise GradientError(
                "it has no gradient rule",
                f"Give one with gk.grad(graph, rules={{{node.op!r}: rule}}), "
                "or put its result through gk.stop_gradient.",
            )
        # A rule waits for the ranks, except for the one whose operands are on two devices.
        if node.has_unknown_rank and node.primitive != "to_device":
            results: Sequence[Any] = deferred_gradients(self, node, upstream, active)
        elif rule is None:
            ledger.extended[node], pairs = self._derived.apply(node, upstream, active)
            return pairs
        else:
            results = call_rule(rule, node, upstream)
        every = zip(node.operands, results, strict=False)
        return [(value, g) for value, g in every if value in active and g is not None]


@contextmanager
def differentiating(node: Node, origin: Origin, **stamps: Any) -> Iterator[None]:
    """New nodes take their place from `node`, and it gets the blame for an error."""
    place = {"scope": node.scope, "source": node.source, "device": node.outputs[0].device}
    try:
        with current_builder().stamping(origin=origin, **place, **stamps):
            yield
    except GkvizError as error:
        label = f"{node.name} ({node.op})" if node.name not in ("", node.op) else node.op
        error.blame(f"cannot differentiate {label}", place=node.source)
        raise


def _refuse_opaque(nodes: Sequence[Node], outputs: Iterable[Value], active: set[Value]) -> None:
    """One error for all the opaque nodes that a gradient would have to pass."""
    if not any(map(is_opaque, nodes)):
        return
    reached, passed = active.intersection(outputs), []
    for node in reversed(nodes):
        if not reached.isdisjoint(node.outputs) and not active.isdisjoint(node.inputs):
            reached.update(active.intersection(node.inputs))
            passed.append(node)
    remedy = "Name only values that come after them in wrt=."
    refuse_opaque(passed[::-1], "differentiate through", remedy)
