"""Eigenvalues and eigenvectors, of Hermitian matrices and of any square ones."""

from __future__ import annotations

import functools
import importlib
from typing import Any, NamedTuple

import numpy as np

from gkviz.arrays import dtypes
from gkviz.errors import GkvizError
from gkviz.ir.promotion import promote_types
from gkviz.ir.types import TensorType
from gkviz.ops.bases import if_free_of_phase, over_gaps
from gkviz.ops.complex_numbers import conj, real
from gkviz.ops.creation import arange
from gkviz.ops.lapack import (
    as_column,
    as_row,
    holds_for_example,
    not_analytic,
    real_type,
    routine,
    square_sizes,
)
from gkviz.ops.logic import where
from gkviz.ops.matrices import adjoint
from gkviz.ops.ordering import argmax
from gkviz.ops.reductions import all, sum
from gkviz.ops.solving import onto_lower_triangle, solve
from gkviz.tracing.define import function
from gkviz.tracing.tensor import Tensor, as_tensor


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def _run_eigh(xp: Any, a: Any, *, lower: bool, driver: str | None, subset: Any) -> Any:
    if driver is None or xp is not np or not a.size or not np.isfinite(a).all():
        return xp.linalg.eigh(a, "L" if lower else "U")
    scipys = functools.partial(
        importlib.import_module("scipy.linalg").eigh, lower=lower, driver=driver
    )
    w, v = np.empty(a.shape[:-1], a.real.dtype), np.empty_like(a)
    for i in np.ndindex(a.shape[:-2]):
        w[i], v[i] = scipys(a[i])  # the gradient needs them all
        if subset:
            v[i][:, subset[0] : subset[1] + 1] = scipys(a[i], subset_by_index=subset)[1]
    return w, v


@routine(_run_eigh)
def _eigh(
    a: TensorType, *, lower: bool, driver: str | None = None, subset: Any = None
) -> tuple[TensorType, TensorType]:
    """The rising eigenvalues and the eigenvectors of a Hermitian matrix, read from one triangle.

    SciPy's `driver`, and the `subset` of vectors that it is asked for, decide only their signs.
    """
    batch, n = square_sizes(a.dims)
    return real_type(a, (*batch, n)), a.with_shape((*batch, n, n))


@_eigh.gradient
@not_analytic
def _(g: Any, y: Any, a: Tensor, *, lower: bool, **_: Any) -> Tensor:
    # dA = V (diag(dw) + F) Vᴴ, where F[i, j] = (Vᴴ dV)[i, j] / (w[j] - w[i]).
    (dw, dv), (w, v) = g, y
    left = 0 if dw is None else v * as_row(dw)
    if dv is not None:
        turn = adjoint(v) @ dv
        left = if_free_of_phase(left + v @ over_gaps(turn, w), turn)
    da = left @ adjoint(v)
    return onto_lower_triangle(da) if lower else onto_lower_triangle(da.mT).mT


def hermitian_eigenpairs(a: Any, lower: bool, driver: str | None, subset: Any) -> EighResult:
    return EighResult(*_eigh(a, lower=bool(lower), driver=driver, subset=subset))


@function
def eigh(a: Any, UPLO: str = "L") -> EighResult:
    """The rising eigenvalues of Hermitian matrices, and their eigenvectors as columns.

    It reads only the lower triangle, or with "U" the upper one.
    """
    if str(UPLO).upper() not in ("L", "U"):
        raise GkvizError(f"UPLO={UPLO!r} names no triangle", "Use 'L' or 'U'.")
    return hermitian_eigenpairs(a, UPLO.upper() == "L", None, None)


@function
def eigvalsh(a: Any, UPLO: str = "L") -> Tensor:
    """The eigenvalues that `eigh` gives."""
    return eigh(a, UPLO).eigenvalues


@routine(lambda xp, a: xp.linalg.eig(a))
def complex_eig(a: TensorType) -> tuple[TensorType, TensorType]:
    """The eigenvalues, and eigenvectors of length 1 whose largest element is real."""
    batch, n = square_sizes(a.dims)
    a = a.with_dtype(promote_types(a.dtype, dtypes.COMPLEX64))
    return a.with_shape((*batch, n)), a.with_shape((*batch, n, n))


@complex_eig.gradient
@not_analytic
def _(g: Any, y: Any, a: Tensor) -> Tensor:
    # dA = V⁻ᴴ (diag(dw) + F) Vᴴ, where F[i, j] = (Vᴴ dV)[i, j] / conj(w[j] - w[i]).
    (dw, dv), (w, v) = g, y
    right = 0 if dw is None else as_column(dw) * adjoint(v)
    if dv is not None:
        right += over_gaps(adjoint(v) @ _before_scaling(dv, v), conj(w)) @ adjoint(v)
    return solve(adjoint(v), right)


def _before_scaling(dv: Tensor, v: Tensor) -> Tensor:
    """The gradient of eigenvectors, before each gets its length and its phase."""
    along = sum(conj(v) * dv, -2, keepdims=True)
    is_largest = as_column(arange(v.shape[-2])) == argmax(abs(v), -2, keepdims=True)
    by_phase = where(is_largest, 1j * along.imag, 0) / where(is_largest, conj(v), 1)
    return dv - along.real * v - by_phase


def real_if_possible(a: Tensor, w: Tensor, *results: Tensor) -> tuple[Tensor, ...]:
    """NumPy drops the imaginary parts if the eigenvalues have none. That takes a guard."""
    is_real = not dtypes.is_complex(a.dtype) and holds_for_example(all(w.imag == 0))
    return tuple(map(real, results)) if is_real else results


@functools.cache
def _numpy_gives_reals() -> bool:
    return np.linalg.eigvals(np.eye(1)).dtype.kind == "f"


@function
def eig(a: Any) -> EigResult:
    """The eigenvalues of square matrices, and their eigenvectors as columns."""
    a = as_tensor(a)
    w, v = complex_eig(a)
    return EigResult(*(real_if_possible(a, w, w, v) if _numpy_gives_reals() else (w, v)))


@function
def eigvals(a: Any) -> Tensor:
    """The eigenvalues that `eig` gives."""
    return eig(a).eigenvalues
