"""The curve of live memory over a run, which lies above the stepper."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gkviz.views.markup import Markup, join, tag
from gkviz.views.picture.svg import Pane

_WIDTH, _HEIGHT, _MOST_POINTS = 480, 48, 250


class Curve(NamedTuple):
    """Bytes at each step of the two passes."""

    forward: Sequence[int]
    backward: Sequence[int]

    @property
    def peak(self) -> int:
        return max([0, *self.forward, *self.backward])


@dataclass(frozen=True)
class MemoryChart:
    curve: Curve
    label: str
    other: Curve | None = None  # an outline on the same scale, each pass at the same width

    def html(self) -> Markup:
        """It stretches to the width of the stepper."""
        box = f"0 0 {_WIDTH} {_HEIGHT}"
        drawing = tag("svg", self._paths(), viewBox=box, preserveAspectRatio="none", role="img")
        label = tag("div", self.label, class_="gk-chart-label")
        return tag("div", label, drawing, class_="gk-chart")

    def drawn(self) -> Pane:
        label = tag("text", self.label, class_="gk-caption", y=_HEIGHT + 16)
        return Pane("", join(self._paths(), label), _WIDTH, _HEIGHT + 20)

    def _paths(self) -> Iterator[Markup]:
        forward, backward = self.curve
        top = max(self.curve.peak, self.other.peak if self.other else 0) or 1
        turn = _WIDTH * len(forward) / (len(forward) + len(backward) or 1)
        parts = [
            (forward, 0.0, turn, "gk-area-forward"),
            (backward, turn, _WIDTH, "gk-area-backward"),
        ]
        if self.other:
            parts.append((self.other.forward, 0.0, turn, "gk-outline"))
            parts.append((self.other.backward, turn, _WIDTH, "gk-outline"))
        for steps, left, right, style in parts:
            if steps:
                yield tag("path", d=_stairs(steps, left, right, top), class_=style)


def _stairs(steps: Sequence[int], left: float, right: float, top: int) -> str:
    """Where there are more steps than points, a point is the highest of its steps."""
    stride = -(-len(steps) // _MOST_POINTS)
    path = f"M{left:.1f} {_HEIGHT}"
    for start in range(0, len(steps), stride):
        end = min(start + stride, len(steps))
        y = _HEIGHT - (_HEIGHT - 2) * max(steps[start:end]) / top
        path += f"V{y:.1f}H{left + (right - left) * end / len(steps):.1f}"
    return f"{path}V{_HEIGHT}"
