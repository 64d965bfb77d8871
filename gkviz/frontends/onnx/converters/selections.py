"""Ops whose sizes depend on their data. They choose with NumPy, once that data is known."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gkviz import ops
from gkviz.frontends.onnx.converters.define import Known, converts
from gkviz.frontends.onnx.known import numbers, operand_type
from gkviz.tracing.tensor import Tensor


def _concrete(known: np.ndarray) -> np.ndarray:
    """Asking a named size for its number defers the op."""
    return known.astype(operand_type(known).dtype)


@converts("NonZero")
def _non_zero(x: Known) -> np.ndarray:
    return np.argwhere(_concrete(x)).T.astype(np.int64)


@converts("Compress")
def _compress(x: Tensor, condition: Known, *, axis: int | None = None) -> Tensor:
    return ops.take(x, np.flatnonzero(condition).astype(np.int64), axis)


@converts("Unique")
def _unique(x: Known, *, axis: int | None = None, sorted: int = 1) -> Any:
    x = _concrete(x)
    _, first, inverse, counts = np.unique(x, True, True, True, axis)
    order = np.arange(len(first)) if sorted else np.argsort(first)
    positions = (first[order], np.argsort(order)[inverse.ravel()], counts[order])
    return np.take(x, first[order], axis), *(array.astype(np.int64) for array in positions)


@converts("NonMaxSuppression")
def _non_max_suppression(
    boxes: Known,
    scores: Known,
    most: Known = None,
    overlap: Known = None,
    least_score: Known = None,
    *,
    center_point_box: int = 0,
) -> np.ndarray:
    most, overlap = (numbers(most) or [0])[0], (numbers(overlap) or [0.0])[0]
    least_score = (numbers(least_score) or [-math.inf])[0]
    a, b = boxes[..., :2], boxes[..., 2:]
    a, b = (a - b / 2, a + b / 2) if center_point_box else (a, b)
    lows, highs = np.minimum(a, b), np.maximum(a, b)
    chosen = []
    for item, label in np.ndindex(scores.shape[:2]):
        low, high, score = lows[item], highs[item], scores[item, label]
        area = np.prod(high - low, -1)
        left = np.argsort(-score, kind="stable")
        left = left[score[left] > least_score]
        for _ in range(most):
            if not len(left):
                break
            best, left = left[0], left[1:]
            chosen.append((item, label, best))
            sides = np.minimum(high[best], high[left]) - np.maximum(low[best], low[left])
            shared = np.prod(np.maximum(sides, 0), -1)
            with np.errstate(invalid="ignore"):
                left = left[~(shared / (area[best] + area[left] - shared) > overlap)]
    return np.array(chosen, np.int64).reshape(-1, 3)
