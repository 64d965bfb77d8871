"""The arrays of a run, and how one primitive hands the blame for its result to its operands."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gkviz.debug.finding import Index
from gkviz.debug.nan.elements import Application, Mask
from gkviz.debug.site import Site
from gkviz.ir.records import Value


@dataclass(eq=False)
class Slot:
    """One array of the run."""

    value: Value
    array: np.ndarray
    is_gradient: bool = False
    outer: tuple[Slot, Index] | None = None  # a region's input is that operand, or a slice of it
    is_carried: bool = False  # or else it is a result of the iteration before
    marks: Mask | None = None  # the non-finite elements that reach a result
    _maker: weakref.ref[Maker] | None = None  # a cycle would keep each iteration's arrays

    @property
    def maker(self) -> Maker | None:
        """None for an input or a constant, and for what is finite."""
        return self._maker() if self._maker else None

    def outermost(self, index: Index = ()) -> tuple[Slot, Index]:
        """An element as it is known outside the regions that it was passed into."""
        if self.outer is None:
            return self, index
        return self.outer[0].outermost(self.outer[1] + index)

    @property
    def is_given(self) -> bool:
        slot, _ = self.outermost()
        return slot.maker is None and not slot.is_carried

    @cached_property
    def is_additive_mask(self) -> bool:
        zeros = self.array == 0
        return bool(np.all(zeros | (self.array == -np.inf)) and np.any(zeros))

    def mark(self, mask: Mask, at: Index = ()) -> None:
        if mask.any():
            if self.marks is None:
                self.marks = np.zeros(self.array.shape, bool)
            self.marks[at] |= mask
            if self.outer:
                self.outer[0].mark(mask, self.outer[1] + at)

    def among(self, masks: Mapping[Slot, Mask]) -> Mask:
        return masks[self] if self in masks else np.zeros(self.array.shape, bool)


@dataclass(frozen=True, eq=False)
class Maker:
    """A node that gave something non-finite."""

    site: Site
    operands: Sequence[Slot]
    results: Sequence[Slot]

    def __post_init__(self) -> None:
        for slot in self.results:
            slot._maker = weakref.ref(self)


@dataclass(frozen=True, eq=False)
class Step(Maker):
    """A primitive."""

    application: Application

    def behind(self, result: Slot, index: Index) -> list[tuple[Slot, Mask]]:
        """Each operand, with the elements of it that go into one element of a result."""
        wanted = np.zeros(result.array.shape, bool)
        wanted[index] = True
        sources = self.application.sources(wanted, self.results.index(result))
        return list(zip(self.operands, sources, strict=True))

    def spread(self, reached: Mapping[Slot, Mask]) -> list[Mask]:
        """For each result, the elements that the `reached` ones go into."""
        masks = [slot.among(reached) for slot in self.operands]
        return [self.application.reached(masks, i) for i in range(len(self.results))]

    def hand_back(self, position: int, marks: Mask) -> Iterator[tuple[Slot, Mask]]:
        """Pass a result's marks to the operands: a NaN's to NaN if any, the rest to infinities.

        Gives the elements that begin here: made by this step, or read from what was given.
        """
        application, result = self.application, self.results[position]
        is_nan = np.isnan(result.array)
        dropped = marks & self.dropped_by_gradient()
        marks = marks & ~dropped
        nans = [np.isnan(x) for x in application.operands]
        infinities = [np.isinf(x) for x in application.operands]
        inherited = marks & is_nan & application.reached(nans, position)
        rest = marks & ~inherited
        made = dropped | (rest & (is_nan | ~application.reached(infinities, position)))
        if made.any():
            yield result, made
        for wanted, kinds in ((inherited, nans), (rest, infinities)):
            if not wanted.any():
                continue
            sources = application.sources(np.asarray(wanted), position)
            for slot, source, kind in zip(self.operands, sources, kinds, strict=True):
                mask = source & kind
                slot.mark(mask)
                if slot.is_given and mask.any():
                    yield slot, mask

    def dropped_by_gradient(self) -> Any:
        """Where a rule multiplies a zero gradient by a forward value, which should not matter."""
        if self.application.name not in ("mul", "div"):
            return np.False_
        a, b = self.operands
        if b.is_gradient and self.application.name == "mul":
            a, b = b, a
        return a.array == 0 if a.is_gradient and not b.is_gradient else np.False_
