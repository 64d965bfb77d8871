"""The curve of live memory over a run, which lies above the stepper."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gkviz.views.markup import Markup, tag

_WIDTH, _HEIGHT, _MOST_POINTS = 1000, 100, 250


class Curve(NamedTuple):
    """Bytes at each step of the two passes."""

    forward: Sequence[int]
    backward: Sequence[int]

    @property
    def peak(self) -> int:
        return max([0, *self.forward, *self.backward])


def memory_chart(curve: Curve, label: str, other: Curve | None = None) -> Markup:
    """`other` is drawn as an outline on the same scale, each pass stretched to the same width."""
    top = max(curve.peak, other.peak if other else 0) or 1
    turn = _WIDTH * len(curve.forward) / (len(curve.forward) + len(curve.backward) or 1)
    paths = [
        tag("path", d=_stairs(steps, left, right, top), class_=style)
        for shown, styles in (
            (curve, ("gk-area-forward", "gk-area-backward")),
            (other, ("gk-outline", "gk-outline")),
        )
        for steps, left, right, style in zip(
            shown or (), (0, turn), (turn, _WIDTH), styles, strict=False
        )
        if steps
    ]
    drawing = tag(
        "svg", paths, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", preserveAspectRatio="none", role="img"
    )
    return tag("div", tag("div", label, class_="gk-chart-label"), drawing, class_="gk-chart")


def _stairs(steps: Sequence[int], left: float, right: float, top: int) -> str:
    """Where there are more steps than points, a point is the highest of its steps."""
    stride = -(-len(steps) // _MOST_POINTS)
    path = f"M{left:.1f} {_HEIGHT}"
    for start in range(0, len(steps), stride):
        end = min(start + stride, len(steps))
        y = _HEIGHT - 96 * max(steps[start:end]) / top
        path += f"V{y:.1f}H{left + (right - left) * end / len(steps):.1f}"
    return f"{path}V{_HEIGHT}"
