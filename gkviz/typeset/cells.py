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


def figures_of(frame: Frame, wanted: Collection[Value]) -> dict[Value, Figure]:
    """Run once. Each array is let go as in any run, so a tape needs no more memory than that."""
    figures = {}

    def see(value: Value, array: Any) -> None:
        if value in wanted:
            array = frame.interpreter.as_array(array, value)
            figures[value] = Figure(array.shape, _text(array))

    with running(frame.graph):
        for value in wanted:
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
