"""A bias and a GELU as one op, whose gradient never needs their sum to be saved."""

from __future__ import annotations

from typing import Any

from gkviz.errors import ShapeError
from gkviz.ir.promotion import INT_TO_FLOAT
from gkviz.ir.shapes import require_shape
from gkviz.ops.activations import gelu, gelu_grad
from gkviz.tracing.define import composite, register
from gkviz.tracing.tensor import Tensor


def _biased(x: Tensor, bias: Tensor) -> Tensor:
    if bias.ndim != 1 or x.ndim == 0:
        raise ShapeError(
            "the bias must be 1-D, and the input not 0-d",
            "Give one bias per element of the last axis, or write gk.gelu(x + bias).",
        )
    require_shape(bias.shape, x.shape[-1:], "the bias")
    return x + bias.reshape(x.shape[-1:])


@composite(promote=INT_TO_FLOAT.real)
def bias_gelu(x: Tensor, bias: Tensor, *, approximate: str = "none") -> Tensor:
    """`gelu(x + bias)` for a bias along the last axis, exactly or with `approximate="tanh"`."""
    return gelu(_biased(x, bias), approximate=approximate)


@bias_gelu.gradient
def _(g: Tensor, y: Tensor, x: Tensor, bias: Tensor, *, approximate: str) -> Any:
    dx = bias_gelu_grad(g, x, bias, approximate=approximate)
    return dx, dx


@composite(promote=INT_TO_FLOAT.real)
def bias_gelu_grad(g: Tensor, x: Tensor, bias: Tensor, *, approximate: str = "none") -> Tensor:
    """The gradient of `bias_gelu` for its input. Summed over the rows, it is the bias's too."""
    return gelu_grad(g, _biased(x, bias), approximate=approximate)


register("bias_gelu", bias_gelu)
