"""ATen's activations, softmax and dropout, with their backward ops."""

from __future__ import annotations

from typing import Any

from gkviz.arrays import dtypes
from gkviz.errors import DTypeError
from gkviz.ir.active import current_builder
from gkviz.ir.promotion import INT_TO_FLOAT, NUMERIC
from gkviz.ir.shapes import require_shape
from gkviz.ops import activations, random, rectifiers
from gkviz.ops.aten.conversions import gradient_in, require_strided
from gkviz.ops.aten.schemas import Device, Floats, Scalar, ScalarType, as_floats, schema
from gkviz.ops.complex_numbers import conj
from gkviz.ops.conversions import to_device
from gkviz.ops.creation import ones_like
from gkviz.ops.logic import where
from gkviz.tracing.apply import convert
from gkviz.tracing.define import composite
from gkviz.tracing.tensor import Tensor


@schema("aten::silu")
def _(self: Floats) -> Tensor:
    return activations.silu(self)


@schema("aten::leaky_relu")
def _(self: Floats, negative_slope: Scalar = 0.01) -> Tensor:
    return rectifiers.leaky_relu(self, negative_slope)


@schema("aten::softplus")
def _(self: Floats, beta: Scalar = 1, threshold: Scalar = 20) -> Tensor:
    return activations.softplus(self, beta, threshold)


@schema("aten::gelu")
def _(self: Floats, approximate: str = "none") -> Tensor:
    return activations.gelu(self, approximate)


@schema("aten::gelu_backward")
def _(grad_output: Floats, self: Floats, approximate: str = "none") -> Tensor:
    return activations.gelu_grad(grad_output, self, approximate)


@schema("aten::threshold")
def _(self: Tensor, threshold: Scalar, value: Scalar) -> Tensor:
    return rectifiers.threshold(self, threshold, value)


@composite(promote=NUMERIC.real, promoted=(0, 1))
def threshold_backward(g: Tensor, x: Tensor, threshold: Any) -> Tensor:
    """`g` where `x` is above the threshold, and 0 elsewhere."""
    return where(x <= threshold, 0, g)


@schema("aten::threshold_backward")
def _(grad_output: Tensor, self: Tensor, threshold: Scalar) -> Tensor:
    return threshold_backward(grad_output, self, threshold)


@composite(promote=INT_TO_FLOAT)
def tanh_backward(g: Tensor, y: Tensor) -> Tensor:
    """The gradient of `tanh`, from its result."""
    return g * conj(1 - y * y)


@schema("aten::tanh_backward")
def _(grad_output: Floats, output: Floats) -> Tensor:
    return tanh_backward(grad_output, output)


def _softmax_operand(x: Tensor, dtype: ScalarType | None) -> Tensor:
    return as_floats(x if dtype is None else convert(x, dtype, f"dtype={dtype} was given."))


@schema("aten::softmax")
def _(self: Tensor, dim: int, dtype: ScalarType | None = None) -> Tensor:
    return activations.softmax(_softmax_operand(self, dtype), dim)


@schema("aten::log_softmax")
def _(self: Tensor, dim: int, dtype: ScalarType | None = None) -> Tensor:
    return activations.log_softmax(_softmax_operand(self, dtype), dim)


@schema("aten::_softmax")
def _(self: Floats, dim: int, half_to_float: bool) -> Tensor:
    if half_to_float and self.dtype not in dtypes.HALVES:
        problem = f"half_to_float needs float16 or bfloat16, not {self.dtype}"
        raise DTypeError(problem, "Pass half_to_float=False.")
    if half_to_float:
        self = convert(self, dtypes.FLOAT32, f"half_to_float turns {self.dtype} into float32.")
    return activations.softmax(self, dim)


@schema("aten::_softmax_backward_data")
def _(grad_output: Floats, output: Floats, dim: int, input_dtype: ScalarType) -> Tensor:
    require_shape(grad_output.shape, output.shape, "grad_output")
    return gradient_in(activations.softmax_grad(grad_output, output, dim), input_dtype)


@schema("aten::_log_softmax_backward_data")
def _(grad_output: Floats, output: Floats, dim: int, input_dtype: ScalarType) -> Tensor:
    require_shape(grad_output.shape, output.shape, "grad_output")
    return gradient_in(activations.log_softmax_grad(grad_output, output, dim), input_dtype)


@schema("aten::dropout")
def _dropout(input: Tensor, p: float, train: bool, *, key: Any = None) -> Tensor:
    return random.dropout(as_floats(input) if train and p > 0 else input, p, train, key=key)


@schema("aten::native_dropout")
def _(input: Tensor, p: float, train: bool | None, *, key: Any = None) -> tuple[Tensor, Tensor]:
    with current_builder().stamping(device=input.device):
        if train is False:
            return _dropout(input, p, False), ones_like(input, dtypes.BOOL)
        key = random.key_or_call_key(key)
        return _dropout(input, p, True, key=key), random.keep_mask(key, input.shape, p)


@schema("aten::native_dropout_backward")
def _(grad_output: Tensor, mask: Tensor, scale: float) -> Tensor:
    return grad_output * mask * scale


@schema("aten::rand_like")
def _(
    self: Tensor,
    dtype: ScalarType | None = None,
    layout: Any = None,
    device: Device | None = None,
    pin_memory: bool | None = None,
    memory_format: Any = None,
    *,
    key: Any = None,
) -> Tensor:
    require_strided(layout)
    with current_builder().stamping(device=self.device):
        return to_device(random.rand_like(self, dtype=dtype, key=key), device or self.device)
