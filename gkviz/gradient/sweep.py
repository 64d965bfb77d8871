"""The reverse sweep: visit the nodes last to first, and apply each one's rule.

Rules are plain calculus. Undoing broadcasts, adding up the gradients of a value that is used
twice, conjugating complex operands, and skipping what nobody asked for all happen here, once,
for every op.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from gkviz.errors import GkvizError, GradientError, ShapeError
from gkviz.gradient.derived import DerivedRules
from gkviz.ir import dtypes
from gkviz.ir.apply import as_operand
from gkviz.ir.builder import current_builder
from gkviz.ir.op import Kind, Op, no_gradient
from gkviz.ir.records import Node, Origin, Role, Value
from gkviz.ir.sizes import Shape
from gkviz.ir.tensor import Tensor, as_tensor, is_number, literal_of, type_of
from gkviz.ops.complex_numbers import conj
from gkviz.ops.creation import full, zeros_like
from gkviz.ops.reductions import unbroadcast
from gkviz.ops.views import broadcast_to

Gradients = dict[Value, Tensor]


class Sweep:
    """Differentiates with the ops' own rules, or with those in `overrides`."""

    def __init__(self, overrides: Mapping[str, Callable[..., Any]]) -> None:
        self._overrides = overrides
        self._derived = DerivedRules(self)

    def rule_for(self, op: Op) -> Callable[..., Any] | None:
        return self._overrides.get(op.name, op.rule)

    def backward(
        self, nodes: Sequence[Node], seeds: Iterable[tuple[Value, Tensor]], wrt: Iterable[Value]
    ) -> Gradients:
        """Record the backward nodes, and return the gradient of each value that one reaches."""
        builder = current_builder()
        active = self._depending_on(wrt, nodes)
        gradients: Gradients = {}
        for value, seed in seeds:
            _accumulate(gradients, value, seed, None)
        for node in reversed(nodes):
            upstream = [gradients.get(value) for value in node.outputs]
            if all(g is None for g in upstream) or active.isdisjoint(node.inputs):
                continue
            origin = Origin(node, "grad", Role.RULE)
            with builder.stamping(scope=node.scope, source=node.source, origin=origin):
                for value, g in self._local_gradients(node, upstream, active):
                    _accumulate(gradients, value, _fit(g, value, node), node)
        return gradients

    def _depending_on(self, wrt: Iterable[Value], nodes: Sequence[Node]) -> set[Value]:
        active = set(wrt)
        for node in nodes:
            if self.rule_for(node.definition) is not no_gradient and not active.isdisjoint(
                node.inputs
            ):
                active.update(value for value in node.outputs if dtypes.is_inexact(value.dtype))
        return active

    def _local_gradients(
        self, node: Node, upstream: list[Tensor | None], active: set[Value]
    ) -> list[tuple[Value, Any]]:
        rule = self.rule_for(node.definition)
        if rule is no_gradient:
            return []
        try:
            if rule is None and node.definition.kind is not Kind.COMPOSITE:
                raise GradientError(
                    "it has no gradient rule",
                    f"Give one with gk.grad(graph, rules={{{node.op!r}: rule}}), "
                    "or put its result through gk.stop_gradient.",
                )
            results = (
                _call_rule(rule, node, upstream)
                if rule and not node.has_unknown_rank
                else self._derived.apply(node, upstream, active)
            )
        except GkvizError as error:
            error.blame(f"cannot differentiate {node.name} ({node.op})", place=node.source)
            raise
        pairs = zip(node.operands, results, strict=False)
        return [(value, g) for value, g in pairs if value in active and g is not None]


def _call_rule(rule: Callable[..., Any], node: Node, upstream: list[Any]) -> Sequence[Any]:
    results = [Tensor(value) for value in node.outputs]
    builtin = str(getattr(rule, "__module__", "")).startswith("gkviz.")
    if not builtin:  # built-in rules take None for the gradient of an unused result
        upstream = [
            zeros_like(y) if g is None else g for g, y in zip(upstream, results, strict=True)
        ]
    operands = [as_operand(value) for value in node.operands]
    if builtin and any(dtypes.is_complex(y.dtype) for y in results):
        # PyTorch's gradient is g * conj(f'(x)), and for an analytic f that is g * f'(conj(x)).
        results, operands = list(map(_conjugate, results)), list(map(_conjugate, operands))
    g, y = (upstream[0], results[0]) if len(results) == 1 else (tuple(upstream), tuple(results))
    arguments = (g, y, *operands)
    if not builtin:
        try:
            inspect.signature(rule).bind(*arguments, **node.attrs)
        except TypeError as error:
            usage = f"Declare it as rule(g, y, {', '.join(node.definition.signature.parameters)})."
            raise GradientError(f"its rule cannot be called: {error}", usage) from None
    returned = rule(*arguments, **node.attrs)
    gradients = returned if isinstance(returned, tuple | list) else [returned]
    unanswered = node.operands[len(gradients) :]
    if len(gradients) > len(node.operands) or any(v and not v.weak for v in unanswered):
        raise GradientError(
            f"its rule returned {len(gradients)} gradients for {len(node.operands)} inputs",
            "Return a tuple with a gradient or None for each input.",
        )
    return gradients


def _conjugate(x: Any) -> Any:
    if not isinstance(x, Tensor):
        return x.conjugate() if isinstance(x, complex) else x
    number = literal_of(x)
    is_real_literal = number is not None and not isinstance(number, complex)
    return x if is_real_literal else conj(x)


def _fit(g: Any, value: Value, node: Node) -> Tensor:
    """Bring what a rule returned to the shape and dtype of the value that it is for."""
    g = full((), g, value.dtype) if is_number(g) else as_tensor(g)
    if type_of(g).sizes != value.type.sizes:
        with current_builder().stamping(origin=Origin(node, "grad", Role.UNBROADCAST, value.name)):
            try:
                shape = value.type.dims
                g = broadcast_to(g, shape) if _is_smaller(g.shape, shape) else unbroadcast(g, shape)
            except ShapeError:
                error = GradientError(
                    f"the rule of {node.op} returned a {type_of(g)} as the gradient of {value!r}",
                    "Return the shape of the input, or the shape that it was broadcast to.",
                )
                error.blame(place=node.source)
                raise error from None
    return g.astype(value.dtype)


def _is_smaller(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)


def _accumulate(gradients: Gradients, value: Value, g: Tensor, node: Node | None) -> None:
    if value in gradients:
        with current_builder().stamping(origin=Origin(node, "grad", Role.ACCUMULATE, value.name)):
            g = gradients[value] + g
    gradients[value] = g
