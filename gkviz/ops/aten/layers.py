"""ATen's activations, softmax and dropout, with their backward ops."""

from __future__ import annotations

from typing import Any

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType
from gkviz.errors import DTypeError
from gkviz.ir.active import current_builder
from gkviz.ir.promotion import INT_TO_FLOAT, NUMERIC
from gkviz.ir.shapes import require_shape
from gkviz.ops import activations, random, rectifiers
from gkviz.ops.aten.conversions import TENSOR_OPTIONS, gradient_in, require_strided
from gkviz.ops.aten.dispatch import converter, converters
from gkviz.ops.aten.schemas import as_floats
from gkviz.ops.complex_numbers import conj
from gkviz.ops.conversions import to_device
from gkviz.ops.creation import ones_like
from gkviz.ops.logic import where
from gkviz.tracing.apply import convert
from gkviz.tracing.define import composite
from gkviz.tracing.tensor import Tensor


@composite(promote=NUMERIC.real, promoted=(0, 1))
def threshold_backward(g: Tensor, x: Tensor, threshold: Any) -> Tensor:
    """`g` where `x` is above the threshold, and 0 elsewhere."""
    return where(x <= threshold, 0, g)


@composite(promote=INT_TO_FLOAT)
def tanh_backward(g: Tensor, y: Tensor) -> Tensor:
    """The gradient of `tanh`, from its result."""
    return g * conj(1 - y * y)


def _softmax_operand(x: Tensor, dtype: DType | None) -> Tensor:
    return as_floats(x if dtype is None else convert(x, dtype, f"dtype={dtype} was given."))


converters(
    {
        "silu(Floats self)": activations.silu,
        "leaky_relu(Floats self, Scalar negative_slope=0.01)": rectifiers.leaky_relu,
        "softplus(Floats self, Scalar beta=1, Scalar threshold=20)": activations.softplus,
        "gelu(Floats self, str approximate='none')": activations.gelu,
        "gelu_backward(Floats grad_output, Floats self, str approximate='none')": (
            activations.gelu_grad
        ),
        "threshold(Tensor self, Scalar threshold, Scalar value)": rectifiers.threshold,
        "threshold_backward(Tensor grad_output, Tensor self, Scalar threshold)": threshold_backward,
        "tanh_backward(Floats grad_output, Floats output)": tanh_backward,
        "softmax(Tensor self, int dim, ScalarType? dtype=None)": (
            lambda x, dim, dtype: activations.softmax(_softmax_operand(x, dtype), dim)
        ),
        "log_softmax(Tensor self, int dim, ScalarType? dtype=None)": (
            lambda x, dim, dtype: activations.log_softmax(_softmax_operand(x, dtype), dim)
        ),
    }
)


@converter("_softmax(Floats self, int dim, bool half_to_float)")
def _(self: Tensor, dim: int, half_to_float: bool) -> Tensor:
    if half_to_float and self.dtype not in dtypes.HALVES:
        problem = f"half_to_float needs float16 or bfloat16, not {self.dtype}"
        raise DTypeError(problem, "Pass half_to_float=False.")
    if half_to_float:
        self = convert(self, dtypes.FLOAT32, f"half_to_float turns {self.dtype} into float32.")
    return activations.softmax(self, dim)


_FROM_OUTPUT = "Floats grad_output, Floats output, int dim, ScalarType input_dtype"


@converter(f"_softmax_backward_data({_FROM_OUTPUT})")
def _(g: Tensor, y: Tensor, dim: int, dtype: DType) -> Tensor:
    require_shape(g.shape, y.shape, "grad_output")
    return gradient_in(activations.softmax_grad(g, y, dim), dtype)


@converter(f"_log_softmax_backward_data({_FROM_OUTPUT})")
def _(g: Tensor, y: Tensor, dim: int, dtype: DType) -> Tensor:
    require_shape(g.shape, y.shape, "grad_output")
    return gradient_in(activations.log_softmax_grad(g, y, dim), dtype)


@converter("dropout(Tensor input, float p, bool train, *, Any key=None)")
def _dropout(input: Tensor, p: float, train: bool, *, key: Any = None) -> Tensor:
    return random.dropout(as_floats(input) if train and p > 0 else input, p, train, key=key)


@converter("native_dropout(Tensor input, float p, bool? train, *, Any key=None)")
def _(input: Tensor, p: float, train: bool | None, *, key: Any) -> tuple[Tensor, Tensor]:
    with current_builder().stamping(device=input.device):
        if train is False:
            return _dropout(input, p, False), ones_like(input, dtypes.BOOL)
        key = random.key_or_call_key(key)
        return _dropout(input, p, True, key=key), random.keep_mask(key, input.shape, p)


@converter("native_dropout_backward(Tensor grad_output, Tensor mask, float scale)")
def _(grad_output: Tensor, mask: Tensor, scale: float) -> Tensor:
    return grad_output * mask * scale


@converter(f"rand_like(Tensor self, {TENSOR_OPTIONS}, Any memory_format=None, *, Any key=None)")
def _(x: Tensor, dtype: DType | None, layout: Any, device: str | None, *_: Any, key: Any) -> Tensor:
    require_strided(layout)
    with current_builder().stamping(device=x.device):
        return to_device(random.rand_like(x, dtype=dtype, key=key), device or x.device)
