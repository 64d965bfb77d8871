"""ATen's normalization ops, which hand their statistics from the forward op to the backward one.

ATen's training ops also update the running statistics in place, at the rate `momentum`. Values
never change here, so these return just ATen's outputs; `gk.batch_norm` returns the new statistics.
"""

from __future__ import annotations

from typing import Any

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType
from gkviz.errors import GkvizError, ShapeError
from gkviz.ir.active import current_builder
from gkviz.ir.shapes import require_shape
from gkviz.ir.sizes import Shape
from gkviz.ops import norms
from gkviz.ops.aten.conversions import gradient_in
from gkviz.ops.aten.dispatch import converter
from gkviz.ops.creation import zeros
from gkviz.ops.elementary import rsqrt
from gkviz.ops.reductions import Axes, mean, sum
from gkviz.ops.views import expand_dims
from gkviz.tracing.apply import convert
from gkviz.tracing.define import composite
from gkviz.tracing.tensor import Tensor

Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]
Mask = tuple[bool, bool, bool]

_RUNNING = "Tensor? running_mean, Tensor? running_var"
_OPERANDS = f"Floats input, Tensor? weight, Tensor? bias, {_RUNNING}"
_BATCH_NORM = f"{_OPERANDS}, bool training, float momentum, float eps"


def _widened(x: Tensor) -> Tensor:
    wide = dtypes.compute_dtype(x.dtype)
    return convert(x, wide, f"Statistics of {x.dtype} are kept in {wide}, its accumulate type.")


@composite
def norm_statistics(x: Tensor, *, axis: Axes, eps: float, keepdims: bool) -> tuple[Tensor, Tensor]:
    """The mean along some axes, and one over the standard deviation, in the accumulate type."""
    x = _widened(x)
    centred = x - mean(x, axis, keepdims=True)
    variance = mean(centred * centred, axis, keepdims=keepdims)
    return mean(x, axis, keepdims=keepdims), rsqrt(variance + eps)


@converter(
    "layer_norm(Floats input, Ints normalized_shape, Tensor? weight=None, Tensor? bias=None, "
    "float eps=1e-5, bool cudnn_enable=True)"
)
def _(x: Tensor, shape: Shape, weight: Any, bias: Any, eps: float, _: bool) -> Tensor:
    return norms.layer_norm(x, shape, weight, bias, eps)


@converter(
    "native_layer_norm(Floats input, Ints normalized_shape, Tensor? weight, Tensor? bias, "
    "float eps)"
)
def _(x: Tensor, shape: Shape, weight: Any, bias: Any, eps: float) -> tuple[Tensor, ...]:
    y = norms.layer_norm(x, shape, weight, bias, eps)
    return y, *norm_statistics(x, axis=norms.trailing_axes(x, shape), eps=eps, keepdims=True)


@converter(
    "native_layer_norm_backward(Floats grad_out, Floats input, Ints normalized_shape, "
    "Floats mean, Floats rstd, Tensor? weight, Tensor? bias, Mask output_mask)"
)
def _(
    grad_out: Tensor,
    input: Tensor,
    normalized_shape: Shape,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    output_mask: Mask,
) -> Gradients:
    axis = norms.trailing_axes(input, normalized_shape)
    first = input.ndim - len(axis)
    require_shape(grad_out.shape, input.shape, "grad_out")
    for name, parameter in (("the weight", weight), ("the bias", bias)):
        if parameter is not None:
            require_shape(parameter.shape, normalized_shape, name)
    per_row: Shape = (*input.shape[:first], *(1 for _ in axis))
    mean, rstd = mean.reshape(per_row), rstd.reshape(per_row)
    g, h = _widened(grad_out), (_widened(input) - mean) * rstd
    rows = tuple(range(first))
    dx = dw = db = None
    if output_mask[0]:
        u = g if weight is None else g * weight
        dx = gradient_in(rstd * norms.through_statistics(u, h, axis), input.dtype)
    if output_mask[1] and weight is not None:
        dw = gradient_in(sum(g * h, rows), weight.dtype)
    if output_mask[2] and bias is not None:
        db = gradient_in(sum(g, rows), bias.dtype)
    return dx, dw, db


@converter(
    f"instance_norm({_OPERANDS}, bool use_input_stats, float momentum, float eps, "
    "bool cudnn_enabled)"
)
def _(x: Tensor, weight: Any, bias: Any, mean: Any, var: Any, *options: Any) -> Tensor:
    use_input_stats, _, eps, _ = options
    running = (None, None) if use_input_stats else (mean, var)
    return norms.instance_norm(x, *running, weight, bias, use_input_stats, eps=eps)


@converter(f"batch_norm({_BATCH_NORM}, bool cudnn_enabled)")
def _batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, var: Any, *options: Any) -> Tensor:
    training, _, eps, *_ = options
    running = (None, None) if training else (mean, var)
    y = norms.batch_norm(x, *running, weight, bias, training, eps=eps)
    for name, statistic in (("running_mean", mean), ("running_var", var)):
        if statistic is not None:
            require_shape(statistic.shape, x.shape[1:2], name)
    return y


def _all_but_channels(x: Tensor) -> Axes:
    if x.ndim < 2:
        raise ShapeError("the input needs at least 2 axes", "Its shape is (batch, channels, ...).")
    return 0, *range(2, x.ndim)


def _empty(dtype: DType, device: str) -> Tensor:
    with current_builder().stamping(device=device):
        return zeros((0,), dtype)


@converter(f"native_batch_norm({_BATCH_NORM})")
def _native_batch_norm(x: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    _, _, mean, var, training, _, eps, *_ = rest
    y = _batch_norm(x, *rest)
    if training:
        return y, *norm_statistics(x, axis=_all_but_channels(x), eps=eps, keepdims=False)
    # The backward op reads the running statistics, so on the CPU PyTorch saves none.
    wide = dtypes.compute_dtype(x.dtype)
    if x.device == "cpu":
        return y, _empty(wide, "cpu"), _empty(wide, "cpu")
    return y, mean.astype(wide), rsqrt(var.astype(wide) + eps)


@converter(f"_batch_norm_impl_index({_BATCH_NORM}, bool cudnn_enabled)")
def _(x: Tensor, *rest: Any) -> tuple[Any, ...]:
    # Implementation 0 is PyTorch's own, which reserves no working space.
    return *_native_batch_norm(x, *rest), _empty(dtypes.UINT8, x.device), 0


@converter(
    f"native_batch_norm_backward(Floats grad_out, Floats input, Tensor? weight, {_RUNNING}, "
    "Tensor? save_mean, Tensor? save_invstd, bool train, float eps, Mask output_mask)"
)
def _native_batch_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    weight: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    save_mean: Tensor | None,
    save_invstd: Tensor | None,
    train: bool,
    eps: float,
    output_mask: Mask,
) -> Gradients:
    axis = _all_but_channels(input)
    require_shape(grad_out.shape, input.shape, "grad_out")
    g, x = _widened(grad_out), _widened(input)

    def per_channel(vector: Tensor | None, name: str) -> Tensor:
        if vector is None:
            raise GkvizError(f"{name} is missing", f"With train={train} it must be given.")
        require_shape(vector.shape, x.shape[1:2], name)
        return expand_dims(vector.astype(x.dtype), axis)

    if train:
        centre, invstd = (
            per_channel(save_mean, "save_mean"),
            per_channel(save_invstd, "save_invstd"),
        )
    else:
        centre = per_channel(running_mean, "running_mean")
        invstd = rsqrt(per_channel(running_var, "running_var") + eps)
    h = (x - centre) * invstd
    scale = invstd if weight is None else invstd * per_channel(weight, "the weight")
    parameter_dtype = x.dtype if weight is None else weight.dtype
    dx = dw = db = None
    if output_mask[0]:
        dx = gradient_in(
            scale * (norms.through_statistics(g, h, axis) if train else g), input.dtype
        )
    if output_mask[1]:
        dw = gradient_in(sum(g * h, axis), parameter_dtype)
    if output_mask[2]:
        db = gradient_in(sum(g, axis), parameter_dtype)
    return dx, dw, db


@converter(
    "_batch_norm_impl_index_backward(int impl_index, Floats input, Floats grad_output, "
    f"Tensor? weight, {_RUNNING}, Tensor? save_mean, Tensor? save_var_transform, bool train, "
    "float eps, Mask output_mask, Tensor? reservedSpace)"
)
def _(impl_index: int, x: Tensor, g: Tensor, *rest: Any) -> Gradients:
    if impl_index != 0:
        problem = f"impl_index={impl_index} is not PyTorch's own implementation"
        raise GkvizError(problem, "Pass the 0 that aten::_batch_norm_impl_index returns.")
    return _native_batch_norm_backward(g, x, *rest[:-1])  # all but the reserved space
