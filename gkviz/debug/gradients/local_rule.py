"""One node's rule, cut out of its graph, as a function of flat vectors of real numbers."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from gkviz.arrays import dtypes
from gkviz.base.trees import flat_tuple
from gkviz.debug.finding import Index
from gkviz.debug.frames import Frame
from gkviz.debug.gradients.jacobian import Jacobian, Vector
from gkviz.debug.reruns import Reruns
from gkviz.debug.wide import WideInterpreter
from gkviz.debug.wording import element_text
from gkviz.gradient.joint import Rules, vjp
from gkviz.ir.builder import Builder
from gkviz.ir.emit import emit
from gkviz.ir.graph import Graph, finish
from gkviz.ir.records import Node, Value
from gkviz.ir.replay import resized_regions
from gkviz.ir.types import TensorType, substitute

# Stands for each result where a step changes their shapes, or the op no longer gives any.
# Differences then see a jump.
_ELSEWHERE = 1e100
_CUTS_KEPT = 256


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
        frame: Frame,
        node: Node,
        operands: Sequence[np.ndarray],
        positions: Sequence[int],
        cuts: Cuts,
    ) -> None:
        assert isinstance(frame.interpreter, WideInterpreter)
        self.node, self.positions = node, positions
        self.operands = [operands[position] for position in positions]
        self._interpreter, self._stream = frame.interpreter, frame.stream
        self._cut = cuts.of(node, operands, positions, frame.interpreter.sizes)
        pairs = zip(self._cut.stand_ins, operands, strict=True)
        self._arrays = {v: x for v, x in pairs if not v.is_constant}
        self._inputs = [self._cut.stand_ins[position] for position in positions]
        self._reruns = Reruns()
        self.results = self._reruns.first(partial(self._run, self._cut.forward, None, {}))

    def jacobian(self, rng: np.random.Generator, *, hold: bool = False) -> Jacobian:
        """With `hold`, what passes through `stop_gradient` stays as it is at the operands."""
        held: Any = {} if hold else None
        start, shapes = _flat(self.operands), [y.shape for y in self.results]

        def results_at(x: Vector) -> list[np.ndarray] | None:
            results = self._reruns.again(partial(self._run, self._cut.forward, held, self._at(x)))
            return results if results and [y.shape for y in results] == shapes else None

        def function(x: Vector) -> Vector:
            results = results_at(x)
            return _flat(results) if results else np.full(_flat(self.results).size, _ELSEWHERE)

        def pull_back(x: Vector, g: Vector) -> Vector:
            if x is not start and results_at(x) is None:
                return np.zeros_like(x)
            joint = self._cut.joint()
            cotangents = map(joint.__getitem__, joint.cotangents)
            given = self._at(x) | dict(zip(cotangents, _shaped(g, self.results), strict=True))
            return _flat(self._run(joint, None, given)[-len(self._inputs) :])

        return Jacobian(function, pull_back, start, rng)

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

    def _run(self, graph: Graph, held: Any, given: dict[Value, Any]) -> list[np.ndarray]:
        # The only sizes left in a cut are those that it defines.
        interpreter = replace(self._interpreter, sizes={}, constraints=graph.constraints, held=held)
        return Frame(graph, interpreter, self._arrays | given, stream=self._stream).results()


@dataclass(frozen=True)
class _Cut:
    forward: Graph
    stand_ins: list[Value]
    joint: Callable[[], Graph]


class Cuts:
    """Cuts nodes out of their graphs and differentiates them, once for all like iterations."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._kept: dict[Hashable, _Cut] = {}

    def of(
        self, node: Node, operands: Sequence[np.ndarray], positions: Sequence[int], sizes: Any
    ) -> _Cut:
        sizes = {name: sizes[name] for name in sorted(node.sizes_read) if name in sizes}
        slots = (i for i, value in enumerate(node.operands) if value)
        static = node.definition.static
        pairs = zip(slots, operands, strict=True)
        types = tuple((x.shape, x.tobytes() if i in static else None) for i, x in pairs)
        key = node, tuple(positions), types, tuple(sizes.items())
        if key not in self._kept:
            if len(self._kept) == _CUTS_KEPT:
                self._kept.clear()
            forward, stand_ins = _alone(node, operands, sizes)
            wrt = [stand_ins[position] for position in positions]
            joint = cache(partial(vjp, forward, wrt, rules=self._rules))
            self._kept[key] = _Cut(forward, stand_ins, joint)
        return self._kept[key]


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
            known = {name: size for name, size in sizes.items() if name not in node.defines}
            declared = [substitute(y.type, known) for y in node.outputs if node.definition.foreign]
            parts: dict[str, Any] = {"regions": regions, "declared": declared}
            copy, _ = emit(builder, node.definition, given, attrs, "", node.stream, **parts)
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
