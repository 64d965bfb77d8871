"""The figures that stand beside a tape's formulas."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from gkviz.arrays import dtypes
from gkviz.debug.frames import Frame
from gkviz.ir.records import Value
from gkviz.runtime.interpreter import running
from gkviz.typeset.expressions import Number

MOST_NUMBERS = 6  # of an array that is written out


class Figure(NamedTuple):
    """All that a tape keeps of an array."""

    shape: Sequence[Any]
    text: str
    number: Any  # a scalar's


def figures_of(frame: Frame, wanted: Collection[str]) -> dict[str, Figure]:
    """Run once, for the values with these names. Each array is let go as in any run."""
    figures = {}

    def see(value: Value, array: Any) -> None:
        if value.name in wanted:
            array = frame.interpreter.as_array(array, value)
            number = None if array.ndim else array.item()
            figures[value.name] = Figure(array.shape, _text(array), number)

    with running(frame.graph):
        for value in frame.graph.values.values():
            if value.is_constant or value in frame.arrays:
                see(value, frame.read(value, frame.arrays))
        frame.watch(see)
    return figures


def _text(array: np.ndarray) -> str:
    if array.size <= MOST_NUMBERS:
        return _written_out(array.tolist()) if array.size else "empty"
    if array.dtype == dtypes.BOOL:
        return f"{np.count_nonzero(array)} true"
    if not dtypes.is_inexact(array.dtype):
        return f"{array.min()} to {array.max()}"
    sizes = np.abs(array).astype(np.float64).ravel()
    return f"norm {Number.of(float(np.hypot.reduce(sizes))).text}"  # no square can overflow


def _written_out(part: Any) -> str:
    if isinstance(part, list):
        return f"[{', '.join(map(_written_out, part))}]"
    return Number.of(part).text
