"""ATen's normalization ops, which hand their statistics from the forward op to the backward one.

ATen's training ops also update the running statistics in place, at the rate `momentum`. Values
never change here, so these return just ATen's outputs; `gk.batch_norm` returns the new statistics.
"""

from __future__ import annotations

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType
from gkviz.errors import GkvizError, ShapeError
from gkviz.ir.active import current_builder
from gkviz.ir.shapes import require_shape
from gkviz.ir.sizes import Shape
from gkviz.ops import norms
from gkviz.ops.aten.conversions import gradient_in
from gkviz.ops.aten.schemas import Floats, Ints, Mask, schema
from gkviz.ops.creation import zeros
from gkviz.ops.elementary import rsqrt
from gkviz.ops.reductions import Axes, mean, sum
from gkviz.ops.views import expand_dims
from gkviz.tracing.apply import convert
from gkviz.tracing.define import composite
from gkviz.tracing.tensor import Tensor

Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]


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


@schema("aten::layer_norm")
def _(
    input: Floats,
    normalized_shape: Ints,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    return norms.layer_norm(input, normalized_shape, weight, bias, eps)


@schema("aten::native_layer_norm")
def _(
    input: Floats, normalized_shape: Ints, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    y = norms.layer_norm(input, normalized_shape, weight, bias, eps)
    axis = norms.trailing_axes(input, normalized_shape)
    return y, *norm_statistics(input, axis=axis, eps=eps, keepdims=True)


@schema("aten::native_layer_norm_backward")
def _(
    grad_out: Floats,
    input: Floats,
    normalized_shape: Ints,
    mean: Floats,
    rstd: Floats,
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


@schema("aten::instance_norm")
def _(
    input: Floats,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    running = (None, None) if use_input_stats else (running_mean, running_var)
    return norms.instance_norm(input, *running, weight, bias, use_input_stats, eps=eps)


@schema("aten::batch_norm")
def _batch_norm(
    input: Floats,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    running = (None, None) if training else (running_mean, running_var)
    y = norms.batch_norm(input, *running, weight, bias, training, eps=eps)
    for name, statistic in (("running_mean", running_mean), ("running_var", running_var)):
        if statistic is not None:
            require_shape(statistic.shape, input.shape[1:2], name)
    return y


def _all_but_channels(x: Tensor) -> Axes:
    if x.ndim < 2:
        raise ShapeError("the input needs at least 2 axes", "Its shape is (batch, channels, ...).")
    return 0, *range(2, x.ndim)


def _empty(dtype: DType, device: str) -> Tensor:
    with current_builder().stamping(device=device):
        return zeros((0,), dtype)


@schema("aten::native_batch_norm")
def _native_batch_norm(
    input: Floats,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    y = _batch_norm(input, weight, bias, running_mean, running_var, training, momentum, eps, False)
    if training:
        return y, *norm_statistics(input, axis=_all_but_channels(input), eps=eps, keepdims=False)
    # The backward op reads the running statistics, so on the CPU PyTorch saves none.
    wide = dtypes.compute_dtype(input.dtype)
    if input.device == "cpu":
        return y, _empty(wide, "cpu"), _empty(wide, "cpu")
    assert running_mean is not None and running_var is not None  # batch_norm insists on them
    return y, running_mean.astype(wide), rsqrt(running_var.astype(wide) + eps)


@schema("aten::_batch_norm_impl_index")
def _(
    input: Floats,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, int]:
    y, centre, invstd = _native_batch_norm(
        input, weight, bias, running_mean, running_var, training, momentum, eps
    )
    # Implementation 0 is PyTorch's own, which reserves no working space.
    return y, centre, invstd, _empty(dtypes.UINT8, input.device), 0


@schema("aten::native_batch_norm_backward")
def _native_batch_norm_backward(
    grad_out: Floats,
    input: Floats,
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


@schema("aten::_batch_norm_impl_index_backward")
def _(
    impl_index: int,
    input: Floats,
    grad_output: Floats,
    weight: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    save_mean: Tensor | None,
    save_var_transform: Tensor | None,
    train: bool,
    eps: float,
    output_mask: Mask,
    reservedSpace: Tensor | None,
) -> Gradients:
    if impl_index != 0:
        problem = f"impl_index={impl_index} is not PyTorch's own implementation"
        raise GkvizError(problem, "Pass the 0 that aten::_batch_norm_impl_index returns.")
    statistics = running_mean, running_var, save_mean, save_var_transform
    return _native_batch_norm_backward(
        grad_output, input, weight, *statistics, train, eps, output_mask
    )
