"""MindSpore's activations and their gradient ops, whose order of inputs is not uniform."""

from __future__ import annotations

from gkviz.arrays.dtypes import is_float
from gkviz.ir.promotion import INT_TO_FLOAT, NUMERIC
from gkviz.ops import activations as native
from gkviz.ops.complex_numbers import conj
from gkviz.ops.mindspore.define import REAL, also_named, mindspore_op, require_alike
from gkviz.ops.rounding import clip
from gkviz.tracing.tensor import Tensor

_FAST_GELU_SLOPE = 1.702
_FAST_GELU_IS_STRAIGHT = 500  # its slope is 0 or 1 beyond, where 1.702 * x might overflow
_SOFTPLUS_IS_LINEAR = 37.0  # from here on, softplus(x) rounds to x even in float64


@mindspore_op("GeLU", REAL)
def gelu(x: Tensor) -> Tensor:
    """`gelu` in its tanh form."""
    return native.gelu(x, approximate="tanh")


@mindspore_op("GeLUGrad", REAL)
def gelu_grad(dy: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """The gradient of `GeLU`. It takes the result `y`, but does not read it."""
    require_alike(dy, x=x, y=y)
    return native.gelu_grad(dy, x, approximate="tanh")


@mindspore_op("FastGeLU", REAL)
def fast_gelu(x: Tensor) -> Tensor:
    """`x * sigmoid(1.702 * x)`."""
    return x * native.sigmoid(_FAST_GELU_SLOPE * x)


@mindspore_op("FastGeLUGrad", REAL)
def fast_gelu_grad(dy: Tensor, x: Tensor) -> Tensor:
    """The gradient of `FastGeLU`, from its operand."""
    require_alike(dy, x=x)
    return native.silu_grad(
        dy, _FAST_GELU_SLOPE * clip(x, -_FAST_GELU_IS_STRAIGHT, _FAST_GELU_IS_STRAIGHT)
    )


@mindspore_op("SiLU", REAL)
def silu(x: Tensor) -> Tensor:
    """`x * sigmoid(x)`."""
    return native.silu(x)


@mindspore_op("SiLUGrad", REAL)
def silu_grad(dy: Tensor, x: Tensor) -> Tensor:
    """The gradient of `SiLU`, from its operand."""
    require_alike(dy, x=x)
    return native.silu_grad(dy, x)


@mindspore_op("ReLU", NUMERIC.real)
def relu(x: Tensor) -> Tensor:
    """`max(x, 0)`."""
    return native.relu(x)


@mindspore_op("ReluGrad", NUMERIC.real)
def relu_grad(dy: Tensor, x: Tensor) -> Tensor:
    """`dy` where `x` is positive, else 0. `x` may be the operand of `ReLU` or its result."""
    require_alike(dy, x=x)
    return native.relu_grad(dy, x) if is_float(dy.dtype) else dy * (x > 0)


@mindspore_op("Sigmoid", INT_TO_FLOAT)
def sigmoid(x: Tensor) -> Tensor:
    """The logistic function."""
    return native.sigmoid(x)


@mindspore_op("SigmoidGrad", INT_TO_FLOAT)
def sigmoid_grad(y: Tensor, dy: Tensor) -> Tensor:
    """The gradient of `Sigmoid`, from its result."""
    require_alike(y, dy=dy)
    return native.sigmoid_grad(dy, conj(y))


@mindspore_op("Softplus", REAL)
def softplus(x: Tensor) -> Tensor:
    """`log(1 + exp(x))`."""
    return native.softplus(x, threshold=_SOFTPLUS_IS_LINEAR)


@mindspore_op("SoftplusGrad", REAL)
def softplus_grad(dy: Tensor, x: Tensor) -> Tensor:
    """The gradient of `Softplus`, from its operand."""
    require_alike(dy, x=x)
    return dy * native.sigmoid_pair(x)[0]


@mindspore_op("TanhGrad", INT_TO_FLOAT)
def tanh_grad(y: Tensor, dy: Tensor) -> Tensor:
    """The gradient of `tanh`, from its result."""
    require_alike(y, dy=dy)
    return dy * conj(1 - y * y)


@mindspore_op("Softmax", REAL)
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    """Normalize `exp(x)` along `axis` so that it sums to one."""
    return native.softmax(x, axis)


@mindspore_op("SoftmaxGradExt", REAL)
def softmax_grad_ext(dy: Tensor, y: Tensor, scale: Tensor, *, axis: int) -> Tensor:
    """The gradient of `Softmax`, from its result, times `scale`."""
    require_alike(dy, y=y)
    return native.softmax_grad(dy, y, axis=axis) * scale


@mindspore_op("LogSoftmax", REAL)
def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    """The logarithm of `Softmax`."""
    return native.log_softmax(x, axis)


@mindspore_op("LogSoftmaxGrad", REAL)
def log_softmax_grad(y: Tensor, dy: Tensor, *, axis: int = -1) -> Tensor:
    """The gradient of `LogSoftmax`, from its result."""
    require_alike(y, dy=dy)
    return native.log_softmax_grad(dy, y, axis=axis)


# As in MindSpore, the backward graph holds its gradient ops, so that its tables apply there too.
gelu.gradient(lambda g, y, x: gelu_grad(g, x, y))
fast_gelu.gradient(lambda g, y, x: fast_gelu_grad(g, x))
silu.gradient(lambda g, y, x: silu_grad(g, x))
relu.gradient(lambda g, y, x: relu_grad(g, y))
# The engine has conjugated a complex y already, and SigmoidGrad is about to do so itself.
sigmoid.gradient(lambda g, y, x: sigmoid_grad(conj(y), g))
softplus.gradient(lambda g, y, x: softplus_grad(g, x))
softmax.gradient(lambda g, y, x, *, axis: native.softmax_grad(g, y, axis=axis))
log_softmax.gradient(lambda g, y, x, *, axis: log_softmax_grad(y, g, axis=axis))

also_named("Gelu", gelu)
also_named("FastGelu", fast_gelu)
also_named("FastGeluGrad", fast_gelu_grad)
also_named("Relu", relu)
