"""The relatives of `relu`: activations made of pieces.

Which piece owns a kink decides the gradient there, so each comparison is the one PyTorch makes.
"""

from __future__ import annotations

from gkviz.errors import GkvizError, ShapeError
from gkviz.ir.define import composite, publish
from gkviz.ir.promotion import INT_TO_FLOAT, NUMERIC
from gkviz.ir.shapes import require_stretches
from gkviz.ir.tensor import Tensor
from gkviz.ops.creation import full
from gkviz.ops.logic import where

__all__ = ["hardsigmoid", "hardswish", "hardtanh", "leaky_relu", "prelu", "relu6", "threshold"]


@composite(promote=INT_TO_FLOAT.real)
def leaky_relu(x: Tensor, *, negative_slope: float = 0.01) -> Tensor:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    return where(x > 0, x, x * negative_slope)


@composite(promote=INT_TO_FLOAT.real)
def prelu(x: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with learnt slopes: one in all, or one for each channel along axis 1."""
    if weight.ndim > 1:
        raise ShapeError("the weight must be a vector", "Give one slope, or one per channel.")
    slope = weight.reshape((weight.size, *[1] * (x.ndim - 2)) if x.ndim > 1 else ())
    require_stretches(slope.shape, x.shape)
    return where(x > 0, x, x * slope)


@composite(promote=NUMERIC.real)
def threshold(x: Tensor, *, threshold: float, value: float) -> Tensor:
    """`x` where it exceeds `threshold`, and `value` elsewhere."""
    return where(x <= threshold, full((), value, x.dtype), x)


@composite(promote=NUMERIC.real)
def hardtanh(x: Tensor, *, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """`x` held between two bounds. Unlike `clip`, it has no gradient at a bound."""
    if min_val > max_val:
        raise GkvizError(f"min_val={min_val} is more than max_val={max_val}", "Exchange them.")
    low, high = full((), min_val, x.dtype), full((), max_val, x.dtype)
    return where(x <= low, low, where(x >= high, high, x))


@composite(promote=NUMERIC.real)
def relu6(x: Tensor) -> Tensor:
    """`x` held between 0 and 6."""
    return hardtanh(x, min_val=0, max_val=6)


@composite(promote=INT_TO_FLOAT.real)
def hardsigmoid(x: Tensor) -> Tensor:
    """A ramp from 0 at -3 to 1 at 3."""
    return relu6(x + 3) / 6


@composite(promote=INT_TO_FLOAT.real)
def hardswish(x: Tensor) -> Tensor:
    """`x * hardsigmoid(x)`."""
    return x * hardsigmoid(x)


publish(globals())
