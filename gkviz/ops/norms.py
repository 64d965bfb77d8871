"""Normalization layers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gkviz.arrays import dtypes
from gkviz.errors import DTypeError, GkvizError, ShapeError
from gkviz.ir.promotion import INT_TO_FLOAT
from gkviz.ir.shapes import (
    as_shape,
    as_size,
    broadcast_shapes,
    require_at_most,
    require_equal,
    require_shape,
    shape_text,
)
from gkviz.ir.sizes import Shape, Size, product
from gkviz.ops.arithmetic import abs
from gkviz.ops.elementary import rsqrt, sqrt
from gkviz.ops.logic import where
from gkviz.ops.reductions import Axes, count, flat_at_zero, max, mean, sum, var
from gkviz.ops.views import broadcast_to, stop_gradient
from gkviz.tracing.define import composite, function, publish
from gkviz.tracing.tensor import Tensor, as_tensor

__all__ = [
    "batch_norm",
    "cosine_similarity",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "normalize",
    "rms_norm",
]


def trailing_axes(x: Tensor, shape: Shape) -> Axes:
    """The axes of `x` that a `normalized_shape` stands for."""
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


@composite(promote=INT_TO_FLOAT.real)
def zscore(x: Tensor, *, axis: Axes, eps: float) -> Tensor:
    """`x` with mean 0 and variance 1 along some axes: the core of batch and group norm."""
    return standardize(x, axis, eps)[0]


@zscore.gradient
def _(g: Tensor, y: Tensor, x: Tensor, *, axis: Axes, eps: float) -> Tensor:
    return _zscore_gradient(g, x, axis, eps)


def _zscore_gradient(g: Tensor, x: Tensor, axes: Axes, eps: float) -> Tensor:
    h, rstd = standardize(x, axes, eps)
    return rstd * through_statistics(g, h, axes)


def through_statistics(g: Tensor, h: Tensor, axes: Axes) -> Tensor:
    """The gradient `g` of the standardized `h`, less what the mean and the variance absorb."""
    return g - mean(g, axes, keepdims=True) - h * mean(g * h, axes, keepdims=True)


@composite(promote=INT_TO_FLOAT.real, promoted=(0,))
def _layer_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *, normalized_shape: Shape, eps: float
) -> Tensor:
    """Standardize over the last axes, then scale and shift."""
    y, _ = standardize(x, trailing_axes(x, normalized_shape), eps)
    if weight is not None:
        require_shape(as_tensor(weight).shape, normalized_shape, "the weight")
        y = y * weight.astype(x.dtype)
    if bias is not None:
        require_shape(as_tensor(bias).shape, normalized_shape, "the bias")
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
    scaled = g if weight is None else g * weight.astype(x.dtype)
    return _zscore_gradient(scaled, x, trailing_axes(x, normalized_shape), eps)


@composite(promote=INT_TO_FLOAT.real)
def layer_norm_weight_grad(g: Tensor, x: Tensor, *, normalized_shape: Shape, eps: float) -> Tensor:
    """The gradient of `layer_norm` for its weight."""
    axes = trailing_axes(x, normalized_shape)
    return sum(g * standardize(x, axes, eps)[0], tuple(range(axes[0])))


@function
def layer_norm(
    x: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    """Standardize `x` over its last axes, of sizes `normalized_shape`, then scale and shift."""
    return _layer_norm(x, weight, bias, normalized_shape=as_shape(normalized_shape), eps=eps)


@composite(promote=INT_TO_FLOAT.real, promoted=(0,))
def _rms_norm(
    x: Tensor, weight: Tensor | None, *, normalized_shape: Shape, eps: float | None
) -> Tensor:
    """Divide by the root mean square over the last axes, then scale."""
    eps = float(np.finfo(x.dtype).eps) if eps is None else eps
    y = x * rsqrt(mean(x * x, trailing_axes(x, normalized_shape), keepdims=True) + eps)
    if weight is None:
        return y
    require_shape(as_tensor(weight).shape, normalized_shape, "the weight")
    return y * weight.astype(x.dtype)


@function
def rms_norm(x: Any, normalized_shape: Any, weight: Any = None, eps: float | None = None) -> Tensor:
    """Divide `x` by its root mean square over its last axes, then scale.

    `eps` defaults to the machine epsilon of the dtype computed in: float32 for half types.
    """
    return _rms_norm(x, weight, normalized_shape=as_shape(normalized_shape), eps=eps)


def _require_channels(x: Tensor, least_rank: int = 2) -> None:
    if x.ndim < least_rank:
        raise ShapeError(
            f"the input needs at least {least_rank} axes", "Its shape is (batch, channels, ...)."
        )


def _per_channel(vector: Any, x: Tensor, subject: str) -> Tensor:
    """A number for each channel of `x`, shaped to broadcast against it."""
    vector = as_tensor(vector)
    require_shape(vector.shape, x.shape[1:2], subject)
    return vector.astype(x.dtype).reshape(x.shape[1], *[1] * (x.ndim - 2))


def _scale_and_shift(y: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if weight is not None:
        y = y * _per_channel(weight, y, "the weight")
    return y if bias is None else y + _per_channel(bias, y, "the bias")


@composite(promote=INT_TO_FLOAT.real, promoted=(0,))
def _group_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *, num_groups: Size, eps: float
) -> Tensor:
    """Standardize each group of channels of each sample, then scale and shift each channel."""
    _require_channels(x)
    require_at_most(1, num_groups, "there must be at least one group")
    batch, channels, *rest = x.shape
    width = channels // num_groups
    subject = f"{channels} channels do not divide into {num_groups} groups"
    require_equal(width * num_groups, channels, subject, "Choose a divisor for num_groups.")
    groups = x.reshape(batch, num_groups, width * product(rest))
    return _scale_and_shift(zscore(groups, axis=(2,), eps=eps).reshape(x.shape), weight, bias)


@function
def group_norm(
    x: Any, num_groups: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    """Standardize each of `num_groups` groups of channels, then scale and shift each channel."""
    return _group_norm(x, weight, bias, num_groups=as_size(num_groups), eps=eps)


def _normalize_channels(
    x: Any,
    running: tuple[Tensor | None, Tensor | None],
    affine: tuple[Tensor | None, Tensor | None],
    axes: Axes | None,
    momentum: float,
    eps: float,
) -> Any:
    """Standardize along `axes` and update the running statistics, or use those if it is `None`.

    Half types are widened here, not by the composite, which would narrow the statistics too.
    """
    if not dtypes.is_float(x.dtype):
        raise DTypeError(f"it takes float values, not {x.dtype}", "Convert with .astype().")
    old_mean, old_var = running
    if (old_mean is None) != (old_var is None) or (old_mean is None and axes is None):
        remedy = "Give both, or give neither and use the input's own statistics, as in training."
        raise GkvizError("running_mean or running_var is missing", remedy)
    wide = x.astype(dtypes.compute_dtype(x.dtype))
    if axes is None:
        centred = wide - _per_channel(old_mean, wide, "running_mean")
        y = centred * rsqrt(_per_channel(old_var, wide, "running_var") + eps)
    else:
        if x.size != 0:
            require_at_most(2, count(x, axes), "a variance needs more than one value per channel")
        y = zscore(wide, axis=axes, eps=eps)
    y = _scale_and_shift(y, *affine).astype(x.dtype)
    if axes is None or old_mean is None:
        return y
    batch = stop_gradient(wide)
    return (
        y,
        _moving_average(old_mean, mean(batch, axes), x, momentum, "running_mean"),
        _moving_average(old_var, var(batch, axes, ddof=1), x, momentum, "running_var"),
    )


def _moving_average(old: Any, new: Tensor, x: Tensor, momentum: float, subject: str) -> Tensor:
    old = stop_gradient(old)
    require_shape(old.shape, x.shape[1:2], subject)
    if not dtypes.is_float(old.dtype):
        raise DTypeError(f"{subject} must hold floats, not {old.dtype}", "Convert with .astype().")
    if x.size == 0:
        return old
    new = new if new.ndim == 1 else mean(new, 0)  # instance norm has statistics per sample
    kept = (1 - momentum) * old.astype(dtypes.compute_dtype(old.dtype))
    return (kept + momentum * new).astype(old.dtype)


@composite
def batch_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """Standardize each channel, by the batch's statistics if `training`, else by the running ones.

    Nothing is updated in place: training with running statistics returns
    `(y, new_running_mean, new_running_var)`, and the new ones carry no gradient.
    """
    x = as_tensor(x)
    _require_channels(x)
    axes = (0, *range(2, x.ndim)) if training else None
    return _normalize_channels(x, (running_mean, running_var), (weight, bias), axes, momentum, eps)


@composite
def instance_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """Standardize each channel of each sample. Running statistics come back as in `batch_norm`."""
    x = as_tensor(x)
    _require_channels(x, least_rank=3)
    axes = tuple(range(2, x.ndim)) if use_input_stats else None
    return _normalize_channels(x, (running_mean, running_var), (weight, bias), axes, momentum, eps)


def _length(x: Tensor, p: float, axis: Any) -> Tensor:
    if p == math.inf:
        return max(abs(x), axis, keepdims=True)
    total = sum(x * x if p == 2 else abs(x) ** p, axis, keepdims=True)
    return flat_at_zero(sqrt if p == 2 else lambda t: t ** (1 / p), total)


@composite(promote=INT_TO_FLOAT.real)
def normalize(x: Tensor, *, p: float = 2.0, axis: Any = 1, eps: float = 1e-12) -> Tensor:
    """`x` divided by its `p`-norm along `axis`, or by `eps` where the norm is less."""
    if not p > 0:
        raise GkvizError(f"p={p} is not positive", "Use 1, 2, inf or another positive number.")
    length = _length(x, p, axis)
    return x / where(length < eps, eps, length)


@composite(promote=INT_TO_FLOAT.real)
def cosine_similarity(x1: Tensor, x2: Tensor, *, axis: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `axis`. No length counts as less than `eps`."""
    shape = broadcast_shapes(x1.shape, x2.shape)
    a, b = (normalize(broadcast_to(x, shape), axis=axis, eps=eps) for x in (x1, x2))
    return sum(a * b, axis)


publish(globals())
