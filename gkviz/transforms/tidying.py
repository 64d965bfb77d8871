"""Taking out what cancels in a derivative's nodes, so that it reads as if written by hand."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from gkviz.ir.active import current_builder
from gkviz.ir.dependence import live_nodes
from gkviz.ir.op import Kind, Op
from gkviz.ir.records import Node, Value
from gkviz.ops.arithmetic import subtract
from gkviz.ops.views import reshape, transpose
from gkviz.tracing.tensor import Tensor, value_of
from gkviz.transforms.pieces import in_place_of

_ODD = ("mul", "div", "matmul", "sum", "broadcast_to")  # f(-x) is -f(x), exactly


def tidied(nodes: Sequence[Node], results: Sequence[Value]) -> list[Value]:
    """Record a shorter way to the same `results`, and give them. It may leave dead nodes."""
    nodes = live_nodes(nodes, results)
    reads = Counter([*results, *(value for node in nodes for value in node.inputs)])
    builder, tidier, values = current_builder(), _Tidier(reads), dict[Value, Value]()
    for node in nodes:
        node = replace(node, inputs=tuple(values.get(value, value) for value in node.inputs))
        with in_place_of(node, "tidy"):
            shorter = None if node.has_unknown_rank else tidier.shorter(node)
        if shorter is None:
            builder.nodes.append(node)
        else:
            values[node.outputs[0]] = value_of(shorter)
    return [values.get(value, value) for value in results]


class _Tidier:
    def __init__(self, reads: Counter[Value]) -> None:
        self._reads, self._nodes = reads, current_builder().nodes
        self._makers: dict[tuple[str, Value], Node] = {}
        self._seen = len(self._nodes)  # what came before is the user's, and stays as written

    def shorter(self, node: Node) -> Tensor | None:
        x = list(map(Tensor, node.inputs))
        match node.primitive:
            case "neg" | "conj" if inner := self._made_by(node.op, x[0]):
                return Tensor(inner.inputs[0])
            case "reshape" if inner := self._made_by("reshape", x[0]):
                return reshape(Tensor(inner.inputs[0]), node.attrs["shape"])
            case "transpose":
                return self._transposed(x[0], node.attrs["axes"])
            case op if op in _ODD and (inner := self._made_by("neg", x[0])):
                return -self._again(node, inner.inputs[0], *node.inputs[1:])  # toward a `sub`
            case "add" if inner := self._made_by("neg", x[1]):
                return self._again(node, node.inputs[0], inner.inputs[0], op=subtract)
            case "add" if inner := self._made_by("neg", x[0]):
                return self._again(node, node.inputs[1], inner.inputs[0], op=subtract)
        if node.definition.kind is Kind.POINTWISE and len(x) == 2:
            for i in (0, 1):  # the op broadcasts by itself
                inner = self._made_by("broadcast_to", x[i])
                if inner and x[1 - i].shape == x[i].shape:
                    return self._again(node, *node.inputs[:i], *inner.inputs, *node.inputs[i + 1 :])
        return None

    def _again(self, node: Node, *inputs: Value, op: Op | None = None) -> Tensor:
        """`node` on other inputs, which may let it be shorter still."""
        node = replace(node, definition=op or node.definition, inputs=inputs)
        shorter = self.shorter(node)
        return node.definition(*map(Tensor, inputs), **node.attrs) if shorter is None else shorter

    def _transposed(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        """`x.T.T` is `x`, and `(a @ b.T).T` is `b @ a.T` unless the product has other readers."""
        if inner := self._made_by("transpose", x):
            return transpose(Tensor(inner.inputs[0]), [inner.attrs["axes"][i] for i in axes])
        inner = self._made_by("matmul", x) if self._reads[value_of(x)] <= 1 else None
        if inner and all(len(value.type.dims) == 2 for value in inner.inputs):
            a, b = map(Tensor, inner.inputs)
            if self._made_by("transpose", a) or self._made_by("transpose", b):
                return self._transposed(b, axes) @ self._transposed(a, axes)
        return transpose(x, axes)

    def _made_by(self, op: str, x: Tensor) -> Node | None:
        self._makers |= {(n.primitive, n.outputs[0]): n for n in self._nodes[self._seen :]}
        self._seen = len(self._nodes)
        return self._makers.get((op, value_of(x)))
