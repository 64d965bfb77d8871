"""Following the non-finite elements of a graph's results back to where they were made.

A run records every primitive, also inside composites, whose result is not all finite. A sweep
from last to first then marks the elements that the results really owe their trouble to. A mask
of -inf that `exp` turns into 0, or a branch that `where` drops, never gets a mark.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gkviz.debug.finding import Index
from gkviz.debug.nan.elements import Application, Mask
from gkviz.debug.wording import first_index
from gkviz.ir.graph import Graph
from gkviz.ir.records import Node, Value
from gkviz.ir.types import substitute
from gkviz.runtime.interpreter import Interpreter
from gkviz.runtime.liveness import last_uses


@dataclass(eq=False)
class Slot:
    """One array of the run."""

    value: Value
    array: np.ndarray
    is_gradient: bool = False
    maker: Step | None = None  # none for what was given, or is finite
    marks: Mask | None = None  # the non-finite elements that reach a result

    def mark(self, mask: Mask) -> None:
        if mask.any():
            self.marks = np.asarray(mask if self.marks is None else self.marks | mask)


@dataclass(frozen=True, eq=False)
class Step:
    """A primitive that gave something non-finite."""

    path: tuple[Node, ...]  # from a node of the graph down to the primitive
    application: Application
    operands: Sequence[Slot]
    results: Sequence[Slot]

    def behind(self, result: Slot, index: Index) -> list[tuple[Slot, Mask]]:
        """Each operand, with the elements of it that go into one element of a result."""
        wanted = np.zeros(result.array.shape, bool)
        wanted[index] = True
        sources = self.application.sources(wanted, self.results.index(result))
        return list(zip(self.operands, sources, strict=True))


@dataclass(frozen=True)
class Suspect:
    """Marked elements that begin at `step`: made by it, or read by it from what was given."""

    step: Step
    slot: Slot
    mask: Mask

    @property
    def index(self) -> Index:
        return first_index(self.mask)


@dataclass
class Trail:
    """The record of one run. `stored` has what a plan or a GPU gave, to use in place of ours."""

    graph: Graph
    interpreter: Interpreter
    stored: Mapping[Value, np.ndarray]
    steps: list[Step] = field(default_factory=list)
    results: list[Slot] = field(default_factory=list)

    def record(self, arrays: Mapping[Value, Any]) -> None:
        graph = self.graph
        names = (*graph.gradients.values(), *graph.cotangents)
        self._gradients = {graph[name] for name in names if name in graph}
        slots = {v: Slot(v, array, v in self._gradients) for v, array in arrays.items()}
        self.results = self._run(graph, slots, (), ())

    def _run(
        self,
        graph: Graph,
        slots: dict[Value, Slot],
        path: tuple[Node, ...],
        stream: tuple[int, ...],
    ) -> list[Slot]:
        for node, finished in zip(graph.nodes, last_uses(graph), strict=True):
            operands = [self._read(value, slots) for value in node.inputs]
            results = self._apply(node, operands, (*path, node), stream)
            for value, slot in zip(node.outputs, results, strict=True):
                if slot.value is not value and slot.maker and slot not in operands:
                    slot.value = value  # the composite's name for it says more than its body's
                slot.is_gradient |= value in self._gradients
                slots[value] = self._as_stored(node, value, slot)
            for value in finished:
                del slots[value]
        return [self._read(value, slots) for value in graph.outputs]

    def _read(self, value: Value, slots: Mapping[Value, Slot]) -> Slot:
        if not value.is_constant:
            return slots[value]
        array = self.interpreter.as_array(self.interpreter.read(value, {}), value)
        return Slot(value, array, value in self._gradients)

    def _apply(
        self, node: Node, operands: list[Slot], path: tuple[Node, ...], stream: tuple[int, ...]
    ) -> list[Slot]:
        arrays = {value: slot.array for value, slot in zip(node.inputs, operands, strict=True)}
        self.interpreter.step(node, arrays, stream)
        is_gradient = any(slot.is_gradient for slot in operands)
        results = [
            Slot(v, self.interpreter.as_array(arrays[v], v), is_gradient) for v in node.outputs
        ]
        if all(np.isfinite(slot.array).all() for slot in results):
            return results
        ranked = node
        if node.has_unknown_rank:
            read = [(value, self.interpreter.read(value, arrays)) for value in node.inputs]
            ranked = self.interpreter.with_known_ranks(node, read)
        if ranked.body is not None:
            passed = [slot for v, slot in zip(ranked.inputs, operands, strict=True) if not v.weak]
            inner = dict(zip(ranked.body.inputs, passed, strict=True))
            return self._run(ranked.body, inner, path, stream + (node.stream or ()))
        attrs = {name: substitute(a, self.interpreter.sizes) for name, a in ranked.attrs.items()}
        self._add(path, node.definition, attrs, operands, results)
        return results

    def _as_stored(self, node: Node, value: Value, slot: Slot) -> Slot:
        if value not in self.stored:
            return slot
        stored = Slot(value, self.stored[value], slot.is_gradient)
        if not np.isfinite(stored.array).all():
            self._add((node,), None, {}, [slot], [stored])
        return stored

    def _add(
        self, path: tuple[Node, ...], op: Any, attrs: Any, operands: list[Slot], results: list[Slot]
    ) -> None:
        arrays = ([slot.array for slot in slots] for slots in (operands, results))
        self.steps.append(Step(path, Application(op, attrs, *arrays), operands, results))
        for slot in results:
            slot.maker = self.steps[-1]

    def suspects(self) -> list[Suspect]:
        """Mark what the results owe their non-finite elements to. Gives the beginnings in order."""
        for slot in self.results:
            slot.mark(~np.isfinite(slot.array))
        found: list[Suspect] = []
        for step in reversed(self.steps):
            for position, slot in enumerate(step.results):
                if slot.marks is not None:
                    found += _hand_back(step, position, slot.marks)
        return found[::-1]

    def onward(self, suspect: Suspect) -> Iterator[tuple[Step, Slot, Index]]:
        """One way from a suspect's element to a result: each step, with the element it gives."""
        slot, index = suspect.slot, suspect.index
        for step in self.steps[self.steps.index(suspect.step) :]:
            if slot in self.results:
                return
            if slot not in step.operands:
                continue
            masks = [np.zeros(x.array.shape, bool) for x in step.operands]
            for mask, operand in zip(masks, step.operands, strict=True):
                if operand is slot:
                    mask[index] = True
            for position, result in enumerate(step.results):
                if result.marks is not None:
                    reached = step.application.reached(masks, position) & result.marks
                    if reached.any():
                        slot, index = result, first_index(reached)
                        yield step, slot, index
                        break


def _hand_back(step: Step, position: int, marks: Mask) -> Iterator[Suspect]:
    """Pass a result's marks to the operands: a NaN's to NaN if any, the rest to infinities."""
    application, result = step.application, step.results[position]
    is_nan = np.isnan(result.array)
    dropped = marks & dropped_by_gradient(step)
    marks = marks & ~dropped
    nans = [np.isnan(x) for x in application.operands]
    infinities = [np.isinf(x) for x in application.operands]
    inherited = marks & is_nan & application.reached(nans, position)
    rest = marks & ~inherited
    made = dropped | (rest & (is_nan | ~application.reached(infinities, position)))
    if made.any():
        yield Suspect(step, result, made)
    for wanted, kinds in ((inherited, nans), (rest, infinities)):
        if not wanted.any():
            continue
        sources = application.sources(np.asarray(wanted), position)
        for slot, source, kind in zip(step.operands, sources, kinds, strict=True):
            mask = source & kind
            slot.mark(mask)
            if slot.maker is None and mask.any():
                yield Suspect(step, slot, mask)


def dropped_by_gradient(step: Step) -> Any:
    """Where a rule multiplies a zero gradient by a forward value, which so should not matter."""
    if step.application.name not in ("mul", "div"):
        return np.False_
    a, b = step.operands
    if b.is_gradient and step.application.name == "mul":
        a, b = b, a
    return a.array == 0 if a.is_gradient and not b.is_gradient else np.False_
