"""ATen's reductions. An empty list of dims means all of them, where NumPy takes it as none."""

from __future__ import annotations

from typing import Any

from gkviz.arrays import dtypes
from gkviz.ir.shapes import as_shape
from gkviz.ops import arithmetic, ordering, reductions
from gkviz.ops.aten.schemas import Floats, Ints, ScalarType, Sizes, as_floats, schema
from gkviz.ops.unbroadcasting import unbroadcast
from gkviz.tracing.apply import convert
from gkviz.tracing.define import Function
from gkviz.tracing.tensor import Tensor


def _axis(dim: Ints | None) -> Any:
    """A lone dim goes as an int, since that is what a 0-d tensor takes."""
    return dim[0] if dim and len(dim) == 1 else dim or None


@schema("aten::sum")
def _(
    self: Tensor, dim: Ints | None = None, keepdim: bool = False, dtype: ScalarType | None = None
) -> Tensor:
    return reductions.sum(self, _axis(dim), dtype, keepdims=keepdim)


@schema("aten::mean")
def _(
    self: Tensor, dim: Ints | None = None, keepdim: bool = False, dtype: ScalarType | None = None
) -> Tensor:
    x = as_floats(self if dtype is None else self.astype(dtype))
    return reductions.mean(x, _axis(dim), keepdims=keepdim)


def _extreme(name: str, reduce: Function, with_index: Function, pairwise: Function) -> None:
    @schema(f"aten::a{name}")
    def _(self: Tensor, dim: Ints = (), keepdim: bool = False) -> Tensor:
        return reduce(self, _axis(dim), keepdims=keepdim)

    @schema(f"aten::{name}")
    def _(self: Tensor) -> Tensor:
        return reduce(self)

    @schema(f"aten::{name}")
    def _(self: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
        return with_index(self, dim, keepdim)

    @schema(f"aten::{name}")
    def _(self: Tensor, other: Tensor) -> Tensor:
        return pairwise(self, other)


_extreme("max", reductions.max, ordering.max_with_index, arithmetic.maximum)
_extreme("min", reductions.min, ordering.min_with_index, arithmetic.minimum)


def _spread(name: str, native: Function) -> None:
    @schema(f"aten::{name}")
    def _(
        self: Floats,
        dim: Ints | None = None,
        correction: float | None = None,
        keepdim: bool = False,
    ) -> Tensor:
        return native(
            self, _axis(dim), ddof=1 if correction is None else correction, keepdims=keepdim
        )

    @schema(f"aten::{name}")
    def _(self: Floats, unbiased: bool) -> Tensor:
        return native(self, ddof=int(unbiased))

    @schema(f"aten::{name}")
    def _(self: Floats, dim: Ints | None, unbiased: bool, keepdim: bool = False) -> Tensor:
        return native(self, _axis(dim), ddof=int(unbiased), keepdims=keepdim)


_spread("var", reductions.var)
_spread("std", reductions.std)


@schema("aten::sum_to_size")
def _sum_to_size(self: Tensor, size: Sizes) -> Tensor:
    if size != self.shape and not dtypes.is_inexact(self.dtype):
        self = convert(self, dtypes.INT64, "Bools and integers are summed in int64.")
    return unbroadcast(self, as_shape(size))


@schema("aten::_grad_sum_to_size")
def _(self: Tensor, size: Sizes | None) -> Tensor:
    return self if size is None else _sum_to_size(self, size)
