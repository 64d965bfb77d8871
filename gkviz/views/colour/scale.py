"""From a number to a shade, and the legend that says how."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gkviz.views import text
from gkviz.views.markup import join, tag
from gkviz.views.picture.svg import Pane, shading

_LOG_FROM = 100  # the ratio of the largest magnitude to the smallest
_MASK = 1e30  # a larger number is a mask's stand-in for infinity, and would flatten the rest
_STEPS, _STEP, _HEIGHT = 12, 7, 12


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    is_log: bool = False
    has_faults: bool = False  # NaN or infinity

    @staticmethod
    def of(numbers: Iterable[float], *, from_zero: bool) -> Scale:
        """A cost is a share of a whole, so its scale is linear and starts `from_zero`."""
        every = list(numbers)
        finite = list(filter(math.isfinite, every))
        has_faults = len(finite) < len(every)
        finite = [number for number in finite if abs(number) < _MASK] or finite or [0]
        low, high = 0 if from_zero else min(finite), max(finite)
        least = min((number for number in finite if number > 0), default=high)
        is_log = not from_zero and low >= 0 and high > _LOG_FROM * least
        return Scale(least if is_log else low, high, is_log, has_faults)

    def share(self, number: float) -> float:
        """Where a finite number lies on the scale, from 0 to 1."""
        if number >= self.high or number <= self.low:
            return float(number >= self.high and (number != 0 or self.low < 0))
        along = math.log if self.is_log else lambda x: x / 2  # halved, a difference is finite
        return (along(number) - along(self.low)) / (along(self.high) - along(self.low))

    def legend(self, worded: Callable[[float], str], hue: str) -> Pane:
        low, high = worded(self.low), worded(self.high) + ", log scale" * self.is_log
        left = text.width(low, 12) + 6
        right = left + _STEPS * _STEP
        bounds = {"y": 2, "height": _HEIGHT}
        parts = [
            tag("text", low, class_="gk-caption gk-end", x=left - 5, y=12),
            *(
                shading(i / (_STEPS - 1), hue, x=round(left) + i * _STEP, width=_STEP, **bounds)
                for i in range(_STEPS)
            ),
            tag("rect", class_="gk-ramp", x=round(left), width=_STEPS * _STEP, **bounds),
            tag("text", high, class_="gk-caption", x=right + 5, y=12),
        ]
        right += text.width(high, 12) + 8
        if self.has_faults:
            parts.append(tag("rect", class_="gk-void", x=right + 4, width=16, rx=3, **bounds))
            parts.append(tag("text", "NaN or inf", class_="gk-caption", x=right + 25, y=12))
            right += 86
        return Pane("", join(parts), right, _HEIGHT + 4)
