"""Choosing a tape's sweeps. Each is one run of the derived graph, and one column of figures."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gkviz.ir.records import Value

_MOST_SWEEPS = 16
_MOST_ELEMENTS = 8  # for which arrays get a sweep for each
_MOST_ARRAYS = 4  # whose sweeps start from all ones

Shapes = Mapping[Value, Any]  # tuples of ints, wherever there is data to run on


class Sweep(NamedTuple):
    """It starts from a 1 in an element of `value`, and from zeros everywhere else."""

    value: Value  # an input in forward mode, and an output in reverse mode
    element: tuple[int, ...] | None  # `None` for a 1 in every element

    def seed(self, value: Value, shape: tuple[int, ...]) -> np.ndarray:
        array = np.zeros(shape, value.dtype)
        if value is self.value:
            array[... if self.element is None else self.element] = 1
        return array


def sweeps_from(shapes: Shapes) -> list[Sweep]:
    """One for each number in these values if they are few, and else one for each value."""
    counts = [_count(shape) for shape in shapes.values()]
    if 0 < sum(counts) <= _MOST_ELEMENTS:
        return [Sweep(v, i) for v, shape in shapes.items() for i in np.ndindex(*shape)]
    sweeps, arrays = [], 0
    for value, shape in shapes.items():
        arrays += shape != ()
        if shape == () or arrays <= _MOST_ARRAYS:
            sweeps.append(Sweep(value, () if shape == () else None))
    return sweeps[:_MOST_SWEEPS]


def _count(shape: Sequence[object] | None) -> float:
    if shape is None:
        return math.inf
    return math.prod(size if isinstance(size, int) else math.inf for size in shape)
