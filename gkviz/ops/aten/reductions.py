"""ATen's reductions. An empty list of dims means all of them, where NumPy takes it as none."""

from __future__ import annotations

from typing import Any

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType
from gkviz.ir.shapes import as_shape
from gkviz.ir.sizes import Shape
from gkviz.ops import arithmetic, ordering, reductions
from gkviz.ops.aten.dispatch import converter, converters
from gkviz.ops.aten.schemas import as_floats
from gkviz.ops.unbroadcasting import unbroadcast
from gkviz.tracing.apply import convert
from gkviz.tracing.define import Function
from gkviz.tracing.tensor import Tensor


def _axis(dim: Shape | None) -> Any:
    """A lone dim goes as an int, since that is what a 0-d tensor takes."""
    return dim[0] if dim and len(dim) == 1 else dim or None


@converter("sum(Tensor self, Ints? dim=None, bool keepdim=False, ScalarType? dtype=None)")
def _(self: Tensor, dim: Shape | None, keepdim: bool, dtype: DType | None) -> Tensor:
    return reductions.sum(self, _axis(dim), dtype, keepdims=keepdim)


@converter("mean(Tensor self, Ints? dim=None, bool keepdim=False, ScalarType? dtype=None)")
def _(self: Tensor, dim: Shape | None, keepdim: bool, dtype: DType | None) -> Tensor:
    x = as_floats(self if dtype is None else self.astype(dtype))
    return reductions.mean(x, _axis(dim), keepdims=keepdim)


def _extreme(name: str, reduce: Function, with_index: Function, pairwise: Function) -> None:
    converters(
        {
            f"a{name}(Tensor self, Ints dim=(), bool keepdim=False)": (
                lambda x, dim, keepdim: reduce(x, _axis(dim), keepdims=keepdim)
            ),
            f"{name}(Tensor self)": reduce,
            f"{name}(Tensor self, int dim, bool keepdim=False)": with_index,
            f"{name}(Tensor self, Tensor other)": pairwise,
        }
    )


_extreme("max", reductions.max, ordering.max_with_index, arithmetic.maximum)
_extreme("min", reductions.min, ordering.min_with_index, arithmetic.minimum)


def _spread(name: str, native: Function) -> None:
    @converter(f"{name}(Floats self, Ints? dim=None, float? correction=None, bool keepdim=False)")
    def spread(x: Tensor, dim: Shape | None, correction: float | None, keepdim: bool) -> Tensor:
        return native(x, _axis(dim), ddof=1 if correction is None else correction, keepdims=keepdim)

    @converter(f"{name}(Floats self, bool unbiased)")
    def _(x: Tensor, unbiased: bool) -> Tensor:
        return native(x, ddof=int(unbiased))

    @converter(f"{name}(Floats self, Ints? dim, bool unbiased, bool keepdim=False)")
    def _(x: Tensor, dim: Shape | None, unbiased: bool, keepdim: bool) -> Tensor:
        return spread(x, dim, int(unbiased), keepdim)


_spread("var", reductions.var)
_spread("std", reductions.std)


@converter("sum_to_size(Tensor self, Sizes size)")
def _sum_to_size(self: Tensor, size: Shape) -> Tensor:
    if size != self.shape and not dtypes.is_inexact(self.dtype):
        self = convert(self, dtypes.INT64, "Bools and integers are summed in int64.")
    return unbroadcast(self, as_shape(size))


@converter("_grad_sum_to_size(Tensor self, Sizes? size)")
def _(self: Tensor, size: Shape | None) -> Tensor:
    return self if size is None else _sum_to_size(self, size)
