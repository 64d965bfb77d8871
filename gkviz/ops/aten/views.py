"""The `prim::X_copy` ops, which take the arguments of the view `aten::X`."""

from __future__ import annotations

from gkviz.errors import ShapeError
from gkviz.ir.shapes import normalize_axes, normalize_axis, require_different
from gkviz.ir.sizes import Shape, product
from gkviz.ops import views
from gkviz.ops.aten.dispatch import converter, converters
from gkviz.tracing.tensor import Tensor


def _dim(x: Tensor, dim: int) -> int:
    """In ATen a 0-d tensor takes the dims that a 1-d one does."""
    return normalize_axis(dim, max(x.ndim, 1))


converters(
    {
        "prim::expand_as_copy(Tensor self, Tensor other)": (
            lambda x, other: views.broadcast_to(x, other.shape)
        ),
        "prim::permute_copy(Tensor self, Sizes dims)": views.transpose,
        "prim::reshape_copy(Tensor self, Sizes shape)": views.reshape,
        "prim::view_copy(Tensor self, Sizes size)": views.reshape,
        "prim::unsqueeze_copy(Tensor self, int dim)": views.expand_dims,
    }
)


@converter("prim::expand_copy(Tensor self, Sizes size, bool implicit=False)")
def _(self: Tensor, size: Shape, implicit: bool) -> Tensor:
    new = len(size) - self.ndim
    if new < 0 or -1 in size[:new]:
        problem = f"size={list(size)} does not cover the {self.ndim} axes and size the new ones"
        raise ShapeError(problem, "Give a size for each axis; -1 keeps that of an existing one.")
    kept = (
        old if wanted == -1 else wanted for old, wanted in zip(self.shape, size[new:], strict=True)
    )
    return views.broadcast_to(self, (*size[:new], *kept))


@converter("prim::flatten_copy(Tensor self, int start_dim=0, int end_dim=-1)")
def _(self: Tensor, start_dim: int, end_dim: int) -> Tensor:
    start, stop = _dim(self, start_dim), _dim(self, end_dim) + 1
    if start >= stop:
        raise ShapeError("start_dim comes after end_dim", "Give the earlier axis first.")
    shape = self.shape
    return views.reshape(self, (*shape[:start], product(shape[start:stop]), *shape[stop:]))


@converter("prim::squeeze_copy(Tensor self, Ints? dim=None)")
def _(self: Tensor, dim: Shape | None) -> Tensor:
    axes = normalize_axes(dim, max(self.ndim, 1))
    sizes = {axis: size for axis, size in enumerate(self.shape) if axis in axes}
    for axis, size in sizes.items():
        if not isinstance(size, int):  # a graph has one rank, so the size must never be 1
            subject = f"axis {axis} was traced as one that stays, so its size must not be 1"
            require_different(size, 1, subject, "Trace with 1 for that size.")
    return views.squeeze(self, [axis for axis, size in sizes.items() if size == 1])


@converter("prim::t_copy(Tensor self)")
def _(self: Tensor) -> Tensor:
    if self.ndim > 2:
        raise ShapeError(f"it takes at most 2 axes, not {self.ndim}", "Use prim::transpose_copy.")
    return views.transpose(self)


@converter("prim::transpose_copy(Tensor self, int dim0, int dim1)")
def _(self: Tensor, dim0: int, dim1: int) -> Tensor:
    a, b = _dim(self, dim0), _dim(self, dim1)
    return self if a == b else views.swapaxes(self, a, b)
