"""Square linear systems: solving, inverting, and Cholesky's factor."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from gkviz.errors import ShapeError
from gkviz.ir.shapes import broadcast_shapes, normalize_axes, require_equal
from gkviz.ir.sizes import product
from gkviz.ir.types import TensorType
from gkviz.ops.complex_numbers import real
from gkviz.ops.contraction import einsum
from gkviz.ops.lapack import (
    INT_TO_DOUBLE,
    matrix_sizes,
    not_analytic,
    on_diagonal,
    routine,
    square_sizes,
)
from gkviz.ops.logic import where
from gkviz.ops.matrices import adjoint, tril
from gkviz.ops.numpy_dtypes import in_floats
from gkviz.ops.views import broadcast_to, moveaxis, ravel, reshape
from gkviz.tracing.define import composite, function
from gkviz.tracing.tensor import Tensor, as_tensor


def _solve_each(xp: Any, a: Any, b: Any) -> Any:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])  # which CuPy does not do itself
    a, b = (xp.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    return xp.linalg.solve(a, b) if b.size else b


@routine(
    _solve_each,
    "the matrix is singular",
    "Add a small multiple of np.eye(n) to it, or use np.linalg.lstsq or pinv.",
)
def _solve(a: TensorType, b: TensorType) -> TensorType:
    """The matrix `x` for which `a @ x` is `b`."""
    (batch, n), (others, rows, columns) = square_sizes(a.dims), matrix_sizes(b.dims)
    remedy = "Give a batch of vectors as columns: b[..., None]."
    n = require_equal(n, rows, "the right side needs a row for each equation", remedy)
    return a.with_shape((*broadcast_shapes(batch, others), n, columns))


@_solve.gradient
def _(g: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Any:
    db = _solve(a.mT, g)
    return -db @ x.mT, db


@function
def solve(a: Any, b: Any) -> Tensor:
    """The `x` for which `a @ x` is `b`. `b` is a vector if it has one axis, and else matrices."""
    a, b = in_floats(a), in_floats(b)
    return _solve(a, b[:, None])[..., 0] if b.ndim == 1 else _solve(a, b)


def solve_from_right(b: Tensor, a: Tensor) -> Tensor:
    """`B A⁻¹`."""
    return _solve(a.mT, b.mT).mT


@composite(promote=INT_TO_DOUBLE)
def inv(a: Tensor) -> Tensor:
    """The inverse of each matrix."""
    square_sizes(a.shape)
    return _solve(a, on_diagonal(a).astype(a.dtype))


inv.gradient(lambda g, y, a: -y.mT @ g @ y.mT)


@routine(
    lambda xp, a: xp.linalg.cholesky(a),
    "the matrix is not positive definite",
    "If rounding is to blame, add a small multiple of np.eye(n) to it.",
)
def _cholesky(a: TensorType) -> TensorType:
    """The lower triangular `L` for which `L Lᴴ` is `a`. It reads the lower triangle only."""
    batch, n = square_sizes(a.dims)
    return a.with_shape((*batch, n, n))


@_cholesky.gradient
@not_analytic
def _(g: Tensor, factor: Tensor, a: Tensor) -> Tensor:
    # dA = L⁻ᴴ Φ(Lᴴ dL) L⁻¹, where Φ keeps the lower triangle and half of the diagonal.
    inner = adjoint(factor) @ g
    phi = where(on_diagonal(a), inner / 2, tril(inner))
    return onto_lower_triangle(solve_from_right(_solve(adjoint(factor), phi), factor))


def from_lower_triangle(a: Tensor) -> Tensor:
    """The Hermitian matrix that has the lower triangle of `a`."""
    return where(on_diagonal(a), real(a), tril(a) + adjoint(tril(a)))


def onto_lower_triangle(g: Tensor) -> Tensor:
    """The gradient of a Hermitian matrix of which only the lower triangle was read.

    An element below the diagonal stands for its mirror image too, so it gets both gradients.
    """
    return where(on_diagonal(g), real(g), tril(g + adjoint(g)))


@function
def cholesky(a: Any, *, upper: bool = False) -> Tensor:
    """The lower triangular `L` with `L Lᴴ = a`, or else `Lᴴ`. It reads only that triangle."""
    return adjoint(_cholesky(adjoint(a))) if upper else _cholesky(a)


@function
def matrix_power(a: Any, n: int) -> Tensor:
    """The product of `n` copies of each matrix, or of its inverse, by repeated squaring."""
    a, n = as_tensor(a), operator.index(n)
    square_sizes(a.shape)
    if n == 0:
        return broadcast_to(on_diagonal(a).astype(a.dtype), a.shape)
    result = a = inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ a if bit == "1" else result @ result
    return result


@function
def multi_dot(arrays: Sequence[Any]) -> Tensor:
    """The product of a chain of matrices, in `einsum`'s order. Either end may be a vector."""
    chain = [as_tensor(x) for x in arrays]
    ranks = [x.ndim for x in chain]
    if len(chain) < 2 or set(ranks[1:-1]) - {2} or set(ranks) - {1, 2}:
        remedy = "Pass a list of two or more matrices; the first and the last may be vectors."
        raise ShapeError("these do not make a chain of matrices", remedy)
    labels = [[i, i + 1] for i in range(len(chain))]
    labels[0], labels[-1] = labels[0][-ranks[0] :], labels[-1][: ranks[-1]]
    return einsum(*(part for pair in zip(chain, labels, strict=True) for part in pair))


@function
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Tensor:
    """The `x` for which `tensordot(a, x, x.ndim)` is `b`, once `axes` of `a` are moved last."""
    a, b = as_tensor(a), as_tensor(b)
    if axes is not None:
        moved = normalize_axes(axes, a.ndim)
        a = moveaxis(a, moved, range(-len(moved), 0))
    shape = a.shape[b.ndim :]
    return reshape(solve(reshape(a, (b.size, product(shape))), ravel(b)), shape)


@function
def tensorinv(a: Any, ind: int = 2) -> Tensor:
    """The inverse of `a`, taken as a matrix whose rows are its first `ind` axes."""
    a = as_tensor(a)
    if ind <= 0:
        raise ShapeError(f"ind={ind} leaves the matrix no rows", "Give a positive ind.")
    rows, columns = a.shape[:ind], a.shape[ind:]
    return reshape(inv(reshape(a, (product(rows), product(columns)))), (*columns, *rows))
