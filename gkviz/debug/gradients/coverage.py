"""Which elements a comparison with central differences says nothing about, and why."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

import numpy as np


class Reason(Enum):
    NO_SLOPE = "the operand or its slope is not finite"
    NOT_FINITE = "the result is not finite there, or right beside it"
    ROUGH = "differences give no one slope, as at a kink, a jump or a tie"
    ROUNDED = "the result is so large that rounding hides its change"


@dataclass(frozen=True)
class Gap:
    """`count` of `size` elements of the operand or of the result, from `first` on."""

    reason: Reason
    first: int
    count: int
    size: int

    @property
    def is_of_operand(self) -> bool:
        return self.reason is Reason.NO_SLOPE


class Coverage:
    """For each element, the best that any of the steps tried has found."""

    def __init__(self, columns: int, rows: int) -> None:
        self.moved = np.zeros(columns, bool)  # of the operand: a step has changed it
        # Of the result. Each implies the one before.
        self.finite, self.smooth, self.checked = np.zeros((3, rows), bool)

    @property
    def is_empty(self) -> bool:
        return not (self.moved.any() and self.checked.any())

    def gaps(self) -> Iterator[Gap]:
        masks = {
            Reason.NO_SLOPE: ~self.moved,
            Reason.NOT_FINITE: ~self.finite,
            Reason.ROUGH: self.finite & ~self.smooth,
            Reason.ROUNDED: self.smooth & ~self.checked,
        }
        for reason, mask in masks.items():
            if mask.any() and self.moved.size and self.finite.size:
                yield Gap(reason, int(np.argmax(mask)), int(np.count_nonzero(mask)), mask.size)
