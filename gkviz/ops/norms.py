"""Normalization layers."""

from __future__ import annotations

from typing import Any

from gkviz.errors import ShapeError
from gkviz.ir.define import composite, function, publish
from gkviz.ir.promotion import INT_TO_FLOAT
from gkviz.ir.shapes import as_shape, require_shape, shape_text
from gkviz.ir.sizes import Shape
from gkviz.ir.tensor import Tensor
from gkviz.ops.elementary import rsqrt
from gkviz.ops.reductions import Axes, mean, sum

__all__ = ["layer_norm"]


def _trailing_axes(x: Tensor, shape: Shape) -> Axes:
    if not 0 < len(shape) <= x.ndim:
        problem = f"normalized_shape={shape_text(shape)} is not the end of the input's shape"
        raise ShapeError(problem, "Give the input's last sizes, such as x.shape[-1:].")
    require_shape(shape, x.shape[-len(shape) :], "normalized_shape")
    return tuple(range(x.ndim - len(shape), x.ndim))


def standardize(x: Tensor, axes: Axes, eps: float) -> tuple[Tensor, Tensor]:
    """`x` with mean 0 and variance 1 along `axes`, and the factor that scaled it."""
    centred = x - mean(x, axes, keepdims=True)
    rstd = rsqrt(mean(centred * centred, axes, keepdims=True) + eps)
    return centred * rstd, rstd


@composite(promote=INT_TO_FLOAT.real, promoted=(0,))
def _layer_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *, normalized_shape: Shape, eps: float
) -> Tensor:
    """Standardize over the last axes, then scale and shift."""
    y, _ = standardize(x, _trailing_axes(x, normalized_shape), eps)
    if weight is not None:
        require_shape(weight.shape, normalized_shape, "the weight")
        y = y * weight.astype(x.dtype)
    if bias is not None:
        require_shape(bias.shape, normalized_shape, "the bias")
        y = y + bias.astype(x.dtype)
    return y


@_layer_norm.gradient
def _(g: Tensor, y: Tensor, x: Tensor, weight: Any, bias: Any, **attrs: Any) -> Any:
    return layer_norm_grad(g, x, weight, **attrs), layer_norm_weight_grad(g, x, **attrs), g


@composite(promote=INT_TO_FLOAT.real, promoted=(0, 1))
def layer_norm_grad(
    g: Tensor, x: Tensor, weight: Tensor | None, *, normalized_shape: Shape, eps: float
) -> Tensor:
    """The gradient of `layer_norm` for its input. It finds the statistics again, saving none."""
    axes = _trailing_axes(x, normalized_shape)
    h, rstd = standardize(x, axes, eps)
    u = g if weight is None else g * weight.astype(x.dtype)
    return rstd * (u - mean(u, axes, keepdims=True) - h * mean(u * h, axes, keepdims=True))


@composite(promote=INT_TO_FLOAT.real)
def layer_norm_weight_grad(g: Tensor, x: Tensor, *, normalized_shape: Shape, eps: float) -> Tensor:
    """The gradient of `layer_norm` for its weight."""
    axes = _trailing_axes(x, normalized_shape)
    return sum(g * standardize(x, axes, eps)[0], tuple(range(axes[0])))


@function
def layer_norm(
    x: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    """Standardize `x` over its last axes, of sizes `normalized_shape`, then scale and shift."""
    return _layer_norm(x, weight, bias, normalized_shape=as_shape(normalized_shape), eps=eps)


publish(globals())
