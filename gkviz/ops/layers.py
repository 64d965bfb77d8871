"""Linear layers and embeddings."""

from __future__ import annotations

from typing import Any

import numpy as np

from gkviz.arrays import dtypes
from gkviz.arrays.backends import as_array
from gkviz.errors import ShapeError
from gkviz.ir.promotion import NUMERIC
from gkviz.ir.shapes import as_size, require_at_most, require_equal, require_stretches
from gkviz.ir.sizes import Size
from gkviz.ops.creation import arange
from gkviz.ops.indexing import gather
from gkviz.ops.logic import where
from gkviz.ops.matrix_product import as_rows
from gkviz.ops.slicing import from_the_front
from gkviz.ops.views import expand_dims, stop_gradient
from gkviz.tracing.define import composite, function, publish
from gkviz.tracing.tensor import Tensor, as_tensor

__all__ = ["embedding", "linear", "one_hot"]


@composite(promote=NUMERIC)
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`, with a weight of shape `(out_features, in_features)`."""
    remedy = "The weight's shape is (out_features, in_features), as in PyTorch."
    if weight.ndim not in (1, 2) or x.ndim == 0:
        raise ShapeError("the weight must be a matrix or a vector, and the input not 0-d", remedy)
    require_equal(x.shape[-1], weight.shape[-1], "in_features", remedy)
    y = x @ weight.T
    if bias is None:
        return y
    require_stretches(bias.shape, y.shape)
    return y + bias


@linear.gradient
def _(g: Tensor, y: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    if weight.ndim == 1:
        column = expand_dims(g, -1)
        return column * weight, column * x, g
    return g @ weight, as_rows(g).T @ as_rows(x), g


@composite
def embedding(x: Tensor, weight: Tensor, *, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` that the integers `x` name. Row `padding_idx` gets no gradient."""
    x, weight = as_tensor(x), as_tensor(weight)
    if weight.ndim != 2:
        remedy = "The indices come first, then a weight of shape (num_embeddings, embedding_dim)."
        raise ShapeError("the weight must be a matrix", remedy)
    rows = gather(weight, x, axis=0, wraps=False)
    if padding_idx is None:
        return rows
    padding = from_the_front(as_size(padding_idx), weight.shape[0])
    subject = f"padding_idx={padding_idx} is not a row of the weight"
    require_at_most(0, padding, subject)
    require_at_most(padding + 1, weight.shape[0], subject)
    return where(expand_dims(x == padding, -1), stop_gradient(rows), rows)


def class_mask(classes: Tensor, count: Size, axis: int = -1) -> Tensor:
    """True at each class's place along a new `axis` of `count` places."""
    every = arange(count)
    checked = gather(every, classes, axis=0, wraps=False)  # refuses a class that is out of range
    later_axes = classes.ndim - axis % (classes.ndim + 1)
    return expand_dims(checked, axis) == every.reshape(count, *[1] * later_axes)


@composite
def _one_hot(x: Tensor, *, num_classes: Size) -> Tensor:
    """1 at each class's place along a new last axis, and 0 elsewhere."""
    return class_mask(x, num_classes).astype(dtypes.INT64)


@function
def one_hot(x: Any, num_classes: Any = -1) -> Tensor:
    """The classes `x` as rows of int64 zeros with a single 1.

    Only a plain array may leave out `num_classes`, which is then one more than its largest class.
    """
    if num_classes == -1:
        if isinstance(x, Tensor) or np.size(x) == 0:
            raise ShapeError("the number of classes would depend on data", "Give num_classes.")
        num_classes = int(as_array(x).max()) + 1
    require_at_most(1, as_size(num_classes), "there must be at least one class")
    return _one_hot(as_tensor(x), num_classes=as_size(num_classes))


publish(globals())
