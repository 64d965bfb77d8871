"""Linear layers, embeddings and attention."""

from __future__ import annotations

from typing import Any

from gkviz.errors import ShapeError
from gkviz.ir.define import composite, publish
from gkviz.ir.promotion import NUMERIC
from gkviz.ir.shapes import require_equal, require_stretches
from gkviz.ir.tensor import Tensor
from gkviz.ops.linalg import as_rows

__all__ = ["linear"]


@composite(promote=NUMERIC)
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`, with a weight of shape `(out_features, in_features)`."""
    remedy = "The weight's shape is (out_features, in_features), as in PyTorch."
    if weight.ndim != 2 or x.ndim == 0:
        raise ShapeError("the weight must be a matrix, and the input not 0-d", remedy)
    require_equal(x.shape[-1], weight.shape[1], "in_features", remedy)
    y = x @ weight.T
    if bias is None:
        return y
    require_stretches(bias.shape, y.shape)
    return y + bias


@linear.gradient
def _(g: Tensor, y: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    return g @ weight, as_rows(g).T @ as_rows(x), g


publish(globals())
