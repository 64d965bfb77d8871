"""The gradient of a composite that has no rule: a new composite that differentiates its body.

The same serves any op on a value of unknown rank, whose rule has to wait until it is run.
"""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from gkviz.ir.apply import call_body, emit, traced_body
from gkviz.ir.builder import current_builder
from gkviz.ir.op import Kind, Op
from gkviz.ir.records import Node, Value
from gkviz.ir.shapes import require_shape
from gkviz.ir.tensor import Tensor, as_tensor, number_dtype, value_of
from gkviz.ir.trees import flatten
from gkviz.ir.types import TensorType
from gkviz.ops.creation import zeros, zeros_like

if TYPE_CHECKING:
    from gkviz.gradient.sweep import Sweep


class _Request(NamedTuple):
    """What a gradient node computes. Its operands are the results' gradients, then the inputs."""

    attrs: tuple[tuple[str, Any], ...]  # of the forward node
    unread: tuple[TensorType | None, ...]  # per input: its type, if the gradient needs only that
    wanted: tuple[int, ...]  # the inputs whose gradients are the results


class DerivedRules:
    """Makes one `<op>_grad` op per op, for one sweep and the rules that it uses."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._ops: dict[tuple[Op, int], Op] = {}

    def apply(self, node: Node, upstream: list[Tensor | None], active: set[Value]) -> Sequence[Any]:
        """Record one node that gives the gradients of the `active` inputs of `node`."""
        which = node.definition, len(upstream)
        if which not in self._ops:
            self._ops[which] = self.gradient_op(node.definition, len(upstream))
        op = self._ops[which]
        inputs = node.operands
        operands = [*(None if g is None else value_of(g) for g in upstream), *inputs]
        decisive = node.definition.decisive
        wanted = tuple(i for i, value in enumerate(inputs) if value in active and i not in decisive)
        request = _Request(tuple(node.attrs.items()), (None,) * len(inputs), wanted)
        if not node.has_unknown_rank:
            operands, request = _without_unused(op, operands, request)
        gradients: list[Any] = [None] * len(inputs)
        if request.wanted:
            attrs = {**node.attrs, "_request": tuple(request)}
            made, _ = emit(current_builder(), op, operands, attrs, stream=node.stream)
            for position, value in zip(request.wanted, made.outputs, strict=True):
                gradients[position] = Tensor(value)
        return gradients

    def gradient_op(self, op: Op, results: int) -> Op:
        """The op that differentiates a node of `op` with this many results."""

        def body(*x: Any, _request: tuple[Any, ...], **shown: Any) -> tuple[Tensor, ...]:
            attrs, unread, wanted = _Request(*_request)
            upstream, given = x[: -len(unread)], x[-len(unread) :]
            inputs = [
                zeros(type.dims, type.dtype) if type else operand  # any value of the type will do
                for type, operand in zip(unread, given, strict=True)
            ]
            builder = current_builder()
            start = len(builder.nodes)
            outputs = self._forward(op, inputs, dict(attrs))
            seeds = [(y, g) for y, g in zip(outputs, upstream, strict=True) if g is not None]
            for y, g in seeds:  # at unknown rank, nothing has checked this yet
                require_shape(g.shape, y.type.dims, "the cotangent")
            wrt = [value_of(inputs[i]) for i in wanted]
            found = self._sweep.backward(builder.nodes[start:], seeds, wrt).gradients
            return tuple(found[v] if v in found else zeros_like(Tensor(v)) for v in wrt)

        def unranked(*x: TensorType, _request: tuple[Any, ...], **shown: Any) -> Any:
            request = _Request(*_request)
            return tuple(x[i - len(request.unread)] for i in request.wanted)

        gradient_op = Op(
            f"{op.name}_grad", Kind.COMPOSITE, inspect.signature(body), infer=unranked, body=body
        )
        gradient_op.decisive = tuple(results + position for position in op.decisive)
        if not self._sweep.overrides:  # else it could not be made again from `op` alone
            gradient_op.recipe = ("gradient", op, results)
        gradient_op.__doc__ = f"The gradient of `{op.name}`, derived from its definition."
        return gradient_op

    def _forward(self, op: Op, inputs: list[Any], attrs: dict[str, Any]) -> list[Value]:
        """Trace the forward op again: opened if it has no rule, else whole, for its rule."""
        if self._sweep.rule_for(op) is None:
            results, _ = flatten(call_body(op, inputs, attrs), lambda y: hasattr(y, "dtype"))
            return [value_of(as_tensor(y)) for y in results]
        builder = current_builder()
        values = [None if x is None else _as_value(x) for x in inputs]
        return list(emit(builder, op, values, attrs, stream=None if op.builtin else ())[0].outputs)


def _as_value(operand: Any) -> Value:
    if isinstance(operand, Tensor):
        return value_of(operand)
    return current_builder().literal(operand, number_dtype(operand), weak=True)


def _without_unused(
    op: Op, operands: list[Value | None], request: _Request
) -> tuple[list[Value | None], _Request]:
    """Drop the inputs that the gradient never reads, so that they are not counted as saved.

    Also drop the gradients that are always zero.
    """
    body = traced_body(op, operands, {"_request": tuple(request)})
    passed = [i for i, value in enumerate(operands) if value and not value.weak]
    read = {*body.readers, *body.outputs}
    first_input = len(operands) - len(request.unread)
    kept, unread = list(operands), list(request.unread)
    for position, value in zip(passed, body.inputs, strict=True):
        if position >= first_input and value not in read:
            kept[position], unread[position - first_input] = None, value.type
    makers = [body.producers.get(value) for value in body.outputs]
    pairs = zip(request.wanted, makers, strict=True)
    wanted = tuple(position for position, maker in pairs if not _makes_zeros(maker))
    return kept, _Request(request.attrs, tuple(unread), wanted)


def _makes_zeros(node: Node | None) -> bool:
    return node is not None and node.primitive == "full" and node.attrs["value"] == 0
