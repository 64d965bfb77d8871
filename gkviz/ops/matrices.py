"""Diagonals and triangles of matrices."""

from __future__ import annotations

from typing import Any

from gkviz.errors import ShapeError
from gkviz.ir.define import composite, function, publish
from gkviz.ir.shapes import as_shape, as_size
from gkviz.ir.sizes import Size
from gkviz.ir.tensor import Tensor, as_tensor
from gkviz.ops.creation import arange
from gkviz.ops.logic import where

__all__ = ["eye", "identity", "tri", "tril", "triu"]


def _offsets(rows: Size, columns: Size | None) -> Tensor:
    """For each element of a matrix, how far above the main diagonal it lies."""
    rows, columns = as_shape((rows, rows if columns is None else columns))
    return arange(columns) - arange(rows)[:, None]


@function
def eye(N: Size, M: Size | None = None, k: Size = 0, dtype: Any = "float32") -> Tensor:
    """An `N` by `M` matrix with ones on the diagonal `k` above the main one."""
    return (_offsets(N, M) == as_size(k)).astype(dtype)


@function
def identity(n: Size, dtype: Any = "float32") -> Tensor:
    """The `n` by `n` identity matrix."""
    return eye(n, dtype=dtype)


@function
def tri(N: Size, M: Size | None = None, k: Size = 0, dtype: Any = "float32") -> Tensor:
    """An `N` by `M` matrix with ones on and below the diagonal `k`."""
    return (_offsets(N, M) <= as_size(k)).astype(dtype)


def _offsets_in(x: Tensor) -> Tensor:
    if x.ndim == 0:
        raise ShapeError("a 0-d value has no triangles", "Pass a matrix, or a batch of them.")
    return _offsets(x.shape[-min(x.ndim, 2)], x.shape[-1])  # a vector stands for every row


@composite
def _tril(x: Tensor, *, k: Size = 0) -> Tensor:
    """The lower triangle of each matrix."""
    return where(_offsets_in(x) <= k, x, False)  # False is the zero that widens no dtype


@composite
def _triu(x: Tensor, *, k: Size = 0) -> Tensor:
    """The upper triangle of each matrix."""
    return where(_offsets_in(x) >= k, x, False)


@function
def tril(x: Any, k: Size = 0) -> Tensor:
    """`x` with zeros above the diagonal `k` of its last two axes."""
    return _tril(as_tensor(x), k=as_size(k))


@function
def triu(x: Any, k: Size = 0) -> Tensor:
    """`x` with zeros below the diagonal `k` of its last two axes."""
    return _triu(as_tensor(x), k=as_size(k))


publish(globals())
