"""Where a mask is true. How many places those are is a size that the data defines."""

from __future__ import annotations

from typing import Any

from gkviz.arrays import dtypes
from gkviz.errors import ShapeError
from gkviz.ir.op import Kind, no_gradient
from gkviz.ir.sizes import new_size
from gkviz.ir.types import TensorType
from gkviz.tracing.define import function, primitive, publish
from gkviz.tracing.tensor import Tensor, as_tensor, builder_of, type_of, value_of

__all__ = ["nonzero"]


@primitive(Kind.LIBRARY, lambda xp, x: tuple(xp.nonzero(x)), gradient=no_gradient)
def _nonzero(x: TensorType) -> tuple[TensorType, ...]:
    """For each axis, the positions along it of the elements that are true or non-zero."""
    if not x.dims:
        raise ShapeError("a 0-d value has no positions", "Give it an axis with x[None].")
    return (TensorType((new_size("n"),), dtypes.INT64),) * len(x.dims)


def true_positions(mask: Tensor) -> tuple[Tensor, ...]:
    """One node serves all uses of a mask, so that `x[mask]` and `y[mask]` have one size.

    It stands where the mask was made, which may be outside a loop that uses it.
    """
    value_of(mask)  # refuses one that is out of reach
    with builder_of(mask) as builder:
        place, node = builder.selections.get(value_of(mask), (0, None))
        if node is None or builder.nodes[place : place + 1] != [node]:  # or it has been taken back
            _nonzero(mask)
            node = builder.nodes[-1]
            builder.selections[value_of(mask)] = len(builder.nodes) - 1, node
        return tuple(map(Tensor, node.outputs))


@function
def nonzero(x: Any) -> tuple[Tensor, ...]:
    """For each axis, the positions along it of the elements that are true or non-zero."""
    x = as_tensor(x)
    if type_of(x).sizes is None:
        remedy = "Give gk.spec a shape, or use np.argwhere, which gives one array."
        raise ShapeError("it gives an array per axis, so it needs the rank", remedy)
    return true_positions(x)


publish(globals())
