"""Converting alike nodes once: a deep model has the same ops at the same types in each layer."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from gkviz.frontends.onnx.known import is_small
from gkviz.ir.builder import Builder
from gkviz.ir.records import Node, Value, sizes_in
from gkviz.tracing.tensor import Tensor, value_of


def likeness(node: onnx.NodeProto, operands: Sequence[Any]) -> Hashable | None:
    """All that a converter can tell of a node, or `None` if that is too much to compare."""
    parts: list[Any] = [node.op_type, node.domain, node.overload, *map(bool, node.output)]
    parts += [attr.SerializeToString() for attr in node.attribute]
    for x in operands:
        if isinstance(x, Tensor):
            value = value_of(x)
            parts.append(value if value.is_constant else value.type)
        elif x is None:
            parts.append(None)
        elif is_small(x):
            elements = tuple(x.flat) if x.dtype == object else x.tobytes()
            parts.append((type(x), x.dtype, x.shape, elements))
        else:
            return None
    return tuple(parts)


@dataclass(frozen=True)
class Conversion:
    """The nodes that a converter made, and the values that went in and came out."""

    operands: list[Value | None]
    nodes: list[Node]
    results: list[Value | None]

    @staticmethod
    def of(
        builder: Builder, operands: Sequence[Any], nodes: list[Node], results: Sequence[Any]
    ) -> Conversion | None:
        """`None` if a copy would be wrong, as it would be of a random draw or of a new size."""
        if not nodes or any(isinstance(y, np.ndarray) for y in results):
            return None
        given, gives = _values(builder, operands), _values(builder, results)
        distinct = set(filter(None, given))
        made = {value for node in nodes for value in node.outputs}
        read = {value for node in nodes for value in node.inputs if not value.is_literal}
        is_plain = all(
            (n.scope, n.source, n.stream, n.regions, n.defines)
            == (builder.scope, builder.source, None, (), ())
            for n in nodes
        )
        is_closed = read <= made | distinct and made.issuperset(filter(None, gives))
        has_own_sizes = not sizes_in(made) <= sizes_in(distinct) | builder.sizes_in_use()
        is_unambiguous = len(distinct) == sum(map(bool, given))
        is_copyable = is_plain and is_closed and is_unambiguous and not has_own_sizes
        return Conversion(given, nodes, gives) if is_copyable else None

    def again(self, builder: Builder, operands: Sequence[Any]) -> list[Tensor | None]:
        """Record the same nodes on other operands, and give their results."""
        new = {
            old: value_of(x) if isinstance(x, Tensor) else builder.constant(x)
            for old, x in zip(self.operands, operands, strict=True)
            if old
        }
        for node in self.nodes:
            inputs = tuple([new.get(value) or _fresh(value) for value in node.inputs])
            outputs = tuple(map(_fresh, node.outputs))
            new.update(zip(node.outputs, outputs, strict=True))
            builder.append_node(
                Node(
                    node.definition,
                    inputs,
                    outputs,
                    node.attrs,
                    scope=builder.scope,
                    source=builder.source,
                    origin=node.origin,
                    absent=node.absent,
                    body=node.body,
                )
            )
        return [Tensor(new[value], builder) if value else None for value in self.results]


def _values(builder: Builder, things: Sequence[Any]) -> list[Value | None]:
    return [value_of(x) if isinstance(x, Tensor) else builder.captured(x) for x in things]


def _fresh(value: Value) -> Value:
    return Value(value.type, value.name, value.note, value.data, value.weak)
