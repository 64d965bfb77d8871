"""The `prim::X_copy` ops, which take the arguments of the view `aten::X`."""

from __future__ import annotations

from gkviz.errors import ShapeError
from gkviz.ir.shapes import normalize_axes, normalize_axis, require_different
from gkviz.ir.sizes import product
from gkviz.ops import views
from gkviz.ops.aten.schemas import Ints, Sizes, schema
from gkviz.tracing.tensor import Tensor


def _dim(x: Tensor, dim: int) -> int:
    """In ATen a 0-d tensor takes the dims that a 1-d one does."""
    return normalize_axis(dim, max(x.ndim, 1))


@schema("prim::expand_copy")
def _(self: Tensor, size: Sizes, implicit: bool = False) -> Tensor:
    new = len(size) - self.ndim
    if new < 0 or -1 in size[:new]:
        problem = f"size={list(size)} does not cover the {self.ndim} axes and size the new ones"
        raise ShapeError(problem, "Give a size for each axis; -1 keeps that of an existing one.")
    kept = (
        old if wanted == -1 else wanted for old, wanted in zip(self.shape, size[new:], strict=True)
    )
    return views.broadcast_to(self, (*size[:new], *kept))


@schema("prim::expand_as_copy")
def _(self: Tensor, other: Tensor) -> Tensor:
    return views.broadcast_to(self, other.shape)


@schema("prim::flatten_copy")
def _(self: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    start, stop = _dim(self, start_dim), _dim(self, end_dim) + 1
    if start >= stop:
        raise ShapeError("start_dim comes after end_dim", "Give the earlier axis first.")
    shape = self.shape
    return views.reshape(self, (*shape[:start], product(shape[start:stop]), *shape[stop:]))


@schema("prim::permute_copy")
def _(self: Tensor, dims: Sizes) -> Tensor:
    return views.transpose(self, dims)


@schema("prim::reshape_copy")
def _(self: Tensor, shape: Sizes) -> Tensor:
    return views.reshape(self, shape)


@schema("prim::view_copy")
def _(self: Tensor, size: Sizes) -> Tensor:
    return views.reshape(self, size)


@schema("prim::squeeze_copy")
def _(self: Tensor, dim: Ints | None = None) -> Tensor:
    axes = normalize_axes(dim, max(self.ndim, 1))
    sizes = {axis: size for axis, size in enumerate(self.shape) if axis in axes}
    for axis, size in sizes.items():
        if not isinstance(size, int):  # a graph has one rank, so the size must never be 1
            subject = f"axis {axis} was traced as one that stays, so its size must not be 1"
            require_different(size, 1, subject, "Trace with 1 for that size.")
    return views.squeeze(self, [axis for axis, size in sizes.items() if size == 1])


@schema("prim::unsqueeze_copy")
def _(self: Tensor, dim: int) -> Tensor:
    return views.expand_dims(self, dim)


@schema("prim::t_copy")
def _(self: Tensor) -> Tensor:
    if self.ndim > 2:
        raise ShapeError(f"it takes at most 2 axes, not {self.ndim}", "Use prim::transpose_copy.")
    return views.transpose(self)


@schema("prim::transpose_copy")
def _(self: Tensor, dim0: int, dim1: int) -> Tensor:
    a, b = _dim(self, dim0), _dim(self, dim1)
    return self if a == b else views.swapaxes(self, a, b)
