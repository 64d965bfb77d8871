"""One node's rule, cut out of its graph, as a function of flat vectors of real numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gkviz.arrays import dtypes
from gkviz.base.trees import flat_tuple
from gkviz.debug.finding import Index
from gkviz.debug.gradients.jacobian import Jacobian, Vector
from gkviz.debug.wide import WideInterpreter
from gkviz.debug.wording import element_text
from gkviz.gradient.joint import Rules, vjp
from gkviz.ir.builder import Builder
from gkviz.ir.emit import emit
from gkviz.ir.graph import Graph, finish
from gkviz.ir.records import Node, Value
from gkviz.ir.replay import resized_regions
from gkviz.ir.types import TensorType, substitute


@dataclass(frozen=True)
class Place:
    """An element of one of several arrays."""

    which: int
    index: Index
    part: str  # of a complex number, or empty


class LocalRule:
    """A node at its actual operands, to be differentiated for its inputs at `positions`.

    Each use of a value is an operand of its own, so `x * x` has both halves of its rule checked.
    """

    def __init__(
        self,
        node: Node,
        operands: Sequence[np.ndarray],
        positions: Sequence[int],
        interpreter: WideInterpreter,
        stream: tuple[int, ...],
        rules: Rules,
    ) -> None:
        self.node, self.positions = node, positions
        self.operands = [operands[position] for position in positions]
        self._interpreter, self._stream = interpreter, stream
        self.forward, stand_ins = _alone(node, operands, interpreter.sizes)
        self._inputs = [stand_ins[position] for position in positions]
        self._arrays = {v: x for v, x in zip(stand_ins, operands, strict=True) if not v.is_constant}
        self._rules = rules
        self.results = self._run(self.forward, interpreter, {})

    @cached_property
    def _joint(self) -> Graph:
        return vjp(self.forward, self._inputs, rules=self._rules)

    def jacobian(self, rng: np.random.Generator, *, hold: bool = False) -> Jacobian:
        """With `hold`, what passes through `stop_gradient` stays as it is at the operands."""
        interpreter = replace(self._interpreter, held={}) if hold else self._interpreter

        def function(x: Vector) -> Vector:
            return _flat(self._run(self.forward, interpreter, self._at(x)))

        def pull_back(x: Vector, g: Vector) -> Vector:
            cotangents = map(self._joint.__getitem__, self._joint.cotangents)
            given = self._at(x) | dict(zip(cotangents, _shaped(g, self.results), strict=True))
            return _flat(self._run(self._joint, self._interpreter, given)[-len(self._inputs) :])

        return Jacobian(function, pull_back, _flat(self.operands), rng)

    def operand_text(self, column: int) -> str:
        """The element at a position of the operands' flat vector, such as `x[0, 2]`."""
        place = place_of(column, self.operands)
        name = self.node.inputs[self.positions[place.which]].name
        return element_text(name, place.index) + place.part

    def result_text(self, row: int) -> str:
        place = place_of(row, self.results)
        return element_text(self.node.outputs[place.which].name, place.index) + place.part

    def _at(self, x: Vector) -> dict[Value, Any]:
        return dict(zip(self._inputs, _shaped(x, self.operands), strict=True))

    def _run(
        self, graph: Graph, interpreter: WideInterpreter, given: dict[Value, Any]
    ) -> list[np.ndarray]:
        results = interpreter.run(graph, self._arrays | given, self._stream)
        return list(map(interpreter.as_array, results, graph.outputs))


def _alone(node: Node, operands: Sequence[np.ndarray], sizes: Any) -> tuple[Graph, list[Value]]:
    """A graph of just this node at these shapes, and what stands for each of its inputs there."""
    with Builder(node.op) as builder:
        arrays = iter(operands)

        def stand_in(position: int, value: Value) -> Value:
            array = next(arrays)
            type = TensorType(array.shape, value.dtype)
            if position in node.definition.static:
                return Value(type, data=array.astype(value.dtype), weak=True)
            if value.is_literal:
                return replace(value, data=substitute(value.data, sizes))
            return value if value.weak else builder.input(value.name, type)

        given = [value and stand_in(i, value) for i, value in enumerate(node.operands)]
        attrs = {name: substitute(attr, sizes) for name, attr in node.attrs.items()}
        with builder.stamping(source=node.source):
            regions = resized_regions(builder, node, sizes)
            copy, _ = emit(builder, node.definition, given, attrs, "", node.stream, regions=regions)
        graph = finish(builder, copy.outputs, flat_tuple(len(copy.outputs)))
    return graph, list(copy.inputs)


def _length(array: np.ndarray) -> int:
    """How many real numbers that can have a gradient it holds."""
    return array.size * dtypes.is_inexact(array.dtype) * (1 + dtypes.is_complex(array.dtype))


def _flat(arrays: Sequence[np.ndarray]) -> Vector:
    parts = [x.ravel().view(np.float64) for x in arrays if _length(x)]
    return parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0), *parts])


def _shaped(vector: Vector, like: Sequence[np.ndarray]) -> list[np.ndarray]:
    parts = np.split(vector, np.cumsum([_length(x) for x in like[:-1]], dtype=int))
    return [
        part.view(x.dtype).reshape(x.shape) if _length(x) else np.zeros_like(x)
        for part, x in zip(parts, like, strict=True)
    ]


def place_of(position: int, arrays: Sequence[np.ndarray]) -> Place:
    """The element at a position of the arrays' flat vector."""
    which = 0
    while position >= _length(arrays[which]):
        position -= _length(arrays[which])
        which += 1
    part = ""
    if dtypes.is_complex(arrays[which].dtype):
        position, part = position // 2, (".real", ".imag")[position % 2]
    return Place(which, tuple(map(int, np.unravel_index(position, arrays[which].shape))), part)
