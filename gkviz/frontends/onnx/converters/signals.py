"""Fourier transforms, as products with their matrices. A last axis holds real and imaginary."""

from __future__ import annotations

import math

from gkviz import ops
from gkviz.frontends.onnx.converters.define import Known, converts
from gkviz.frontends.onnx.known import number
from gkviz.ir import dtypes
from gkviz.ir.shapes import normalize_axis
from gkviz.ir.tensor import Tensor
from gkviz.ops.windows import Window, windows


@converts("DFT")
def _dft(
    x: Tensor,
    length: Known = None,
    axis: Known = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Tensor:
    axis = normalize_axis((-2 if opset >= 20 else 1) if axis is None else number(axis), x.ndim)
    to_real = inverse and onesided
    given = int(x.shape[axis])
    n = int(number(length)) if length is not None else 2 * (given - 1) if to_real else given
    half = n // 2 + 1
    given = min(given, half if to_real else n)  # what is missing counts as zeros
    parts = ops.unstack(ops.moveaxis(x, axis, -2)[..., :given, :].astype(dtypes.FLOAT64), axis=-1)
    rows = ops.arange(given)[:, None]
    turns = rows * ops.arange(half if onesided and not inverse else n) % n
    angles = turns.astype(dtypes.FLOAT64) * ((2 if inverse else -2) * math.pi / n)
    cos, sin = ops.cos(angles), ops.sin(angles)
    if to_real:  # each frequency stands for its mirror image too, unless it is its own
        copies = ops.where(2 * rows % n == 0, 1, 2)
        cos, sin = cos * copies, sin * copies
    real, imag = parts[0] @ cos, parts[0] @ sin
    if len(parts) > 1:
        real, imag = real - parts[1] @ sin, imag + parts[1] @ cos
    y = ops.stack([real] if to_real else [real, imag], -1)
    return ops.moveaxis(y / n if inverse else y, -2, axis).astype(x.dtype)


@converts("STFT")
def _stft(
    x: Tensor,
    step: Known,
    window: Tensor | None = None,
    length: Known = None,
    *,
    onesided: int = 1,
) -> Tensor:
    whole = x.shape[1] if window is None else window.shape[0]
    size = whole if length is None else number(length)
    frames = windows(x.mT, Window((size,), (number(step),), (1,), ((0, 0),))).transpose(1, 3, 0, 2)
    frames = frames if window is None else frames * window[:, None]
    return _dft(frames, onesided=onesided, opset=20)
