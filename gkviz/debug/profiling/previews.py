"""Keeping of a value only as much as a card can show."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gkviz.arrays import dtypes
from gkviz.arrays.backends import to_host
from gkviz.base import hooks
from gkviz.debug.profiling.sketches import Histogram, Planes, histogram, planes, real, shades_of
from gkviz.errors import GkvizError
from gkviz.fusion.plan import Plan
from gkviz.ir.records import Value

if TYPE_CHECKING:
    from gkviz.runtime.steps import Run, Step

CORNER = (6, 6)  # elements shown as numbers


@dataclass(frozen=True)
class Preview:
    """Statistics and sketches of a whole array, and the top left of its first matrix."""

    shape: tuple[int, ...]
    corner: np.ndarray  # 2-d, whatever the rank
    shades: np.ndarray  # the same, as int8 parts of the largest magnitude
    low: float  # these three are of the finite elements; for complex ones, of their magnitudes
    high: float
    mean: float
    nans: int
    infinities: int
    norm: float = 0.0  # the Euclidean one, of the finite elements
    histogram: Histogram | None = None  # if the finite elements differ
    planes: Planes | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def preview_written(
    plan: Plan, given: Mapping[str, Any], backend: str, key: Any
) -> dict[Value, Preview]:
    """What the kernels leave in memory, as their own code computes it, up to any error."""
    found: dict[Value, Preview] = {}

    def watch(step: Step, run: Run) -> None:
        step.run(replace(run, watcher=None))  # not the kernels of a loop, in every iteration
        found.update((v, preview(run.interpreter.xp, run.array(v))) for v in step.writes)

    with suppress(GkvizError):
        hooks.run_plan(plan, given, backend, key, watcher=watch)
    return found


def preview(xp: Any, array: Any) -> Preview:
    """The statistics are computed where the array is, so only samples leave a GPU."""
    shape = tuple(array.shape)
    if 0 in shape:
        return Preview(shape, np.zeros((0, 0)), np.zeros((0, 0), np.int8), 0, 0, 0, 0, 0)
    matrix = array[(0,) * (len(shape) - 2)] if len(shape) > 1 else array.reshape(1, -1)
    corner = to_host(matrix[: CORNER[0], : CORNER[1]]).copy()
    # A broadcast repeats its elements, perhaps beyond what memory could hold.
    distinct = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
    numbers, repeats = real(distinct), math.prod(shape) // distinct.size
    finite = xp.isfinite(numbers)
    nans = infinities = 0
    if not bool(finite.all()):
        nans, infinities = int(xp.isnan(numbers).sum()), int(xp.isinf(numbers).sum())
        numbers = numbers[finite]
    low = high = mean = norm = 0.0
    if numbers.size:
        low, high = float(numbers.min()), float(numbers.max())
        mean = float(numbers.mean(dtype=dtypes.FLOAT64))
        largest = max(abs(low), abs(high)) or 1.0  # the squares of tiny numbers would underflow
        norm = largest * math.sqrt(repeats * float(xp.square(numbers / largest).sum()))
    shades = shades_of(real(corner), max(abs(low), abs(high)) or 1.0)
    figures = low, high, mean, nans * repeats, infinities * repeats, norm
    spread = histogram(xp, numbers, low, high)
    return Preview(shape, corner, shades, *figures, histogram=spread, planes=planes(array))
