"""Finite differences and sliding products, which trace only in NumPy's spelling."""

from __future__ import annotations

from typing import Any

from gkviz.errors import GkvizError, ShapeError
from gkviz.ir.shapes import normalize_axis
from gkviz.ops.padding import pad
from gkviz.ops.reductions import sum
from gkviz.ops.slicing import concatenate
from gkviz.ops.views import moveaxis
from gkviz.ops.windows import Window, windows
from gkviz.tracing.define import function, register
from gkviz.tracing.tensor import Tensor, as_tensor


def _slopes(f: Tensor, axis: int, spacing: Any) -> Tensor:
    f = moveaxis(f, axis, 0)
    if as_tensor(spacing).ndim:
        raise GkvizError("coordinates are not supported", "Give one number as the spacing.")
    if isinstance(f.shape[0], int) and f.shape[0] < 2:
        raise ShapeError(f"axis {axis} is too short for a slope", "It needs two elements.")
    slopes = concatenate([f[1:2] - f[:1], (f[2:] - f[:-2]) / 2, f[-1:] - f[-2:-1]])
    return moveaxis(slopes / spacing, 0, axis)


@function
def gradient(f: Any, *spacings: Any, axis: Any = None) -> Tensor | tuple[Tensor, ...]:
    """Central differences along each axis, and one-sided ones at the two ends."""
    f = as_tensor(f) / 1  # integers would wrap around
    given = range(f.ndim) if axis is None else axis if isinstance(axis, tuple | list) else [axis]
    axes = [normalize_axis(each, f.ndim) for each in given]
    if len(spacings) not in (0, 1, len(axes)):
        raise GkvizError("the spacings do not fit the axes", "Give one, or one for each axis.")
    steps = spacings if len(spacings) > 1 else (spacings or (1,)) * len(axes)
    results = tuple(_slopes(f, *pair) for pair in zip(axes, steps, strict=True))
    return results[0] if len(results) == 1 else results


@function
def convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    """The discrete convolution of two vectors. A symbolic length counts as the longer one."""
    a, v = as_tensor(a), as_tensor(v)
    if (a.ndim, v.ndim) != (1, 1):
        raise ShapeError("both operands must be vectors", "For more axes, use gk.conv1d.")
    if not isinstance(v.size, int) or (isinstance(a.size, int) and a.size < v.size):
        a, v = v, a
    if not isinstance(width := v.size, int) or width == 0:
        raise ShapeError("the shorter vector needs a known length above 0", "Give it a number.")
    margins = {"full": (width - 1, width - 1), "same": (width // 2, (width - 1) // 2), "valid": 0}
    if mode not in margins:
        raise GkvizError(f"there is no mode {mode!r}", "Use 'full', 'same' or 'valid'.")
    shifted = windows(pad(a, margins[mode]), Window((width,), (1,), (1,), ((0, 0),)))
    products = shifted * v[::-1, None]
    return sum(products, 0, products.dtype)


register("gradient", gradient)
register("convolve", convolve)
