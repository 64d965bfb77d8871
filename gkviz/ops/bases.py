"""What the gradients of eigenvectors, singular vectors and QR's `Q` have in common."""

from __future__ import annotations

from typing import Any

import numpy as np

from gkviz.arrays import dtypes
from gkviz.errors import GradientError
from gkviz.ir.op import Kind
from gkviz.ir.promotion import INT_TO_FLOAT
from gkviz.ir.sizes import Size
from gkviz.ir.types import TensorType
from gkviz.ops.lapack import as_column, as_row, on_diagonal
from gkviz.ops.logic import where
from gkviz.ops.matrices import adjoint
from gkviz.ops.slicing import narrow
from gkviz.tracing.define import composite, primitive
from gkviz.tracing.tensor import Tensor, as_tensor


@composite(name="divide_unless_zero", promote=INT_TO_FLOAT)
def quotient(g: Tensor, divisor: Tensor) -> Tensor:
    """`g / divisor`, with 0 / 0 = 0: a vector that the loss does not read may be ill defined."""
    return g / where((g == 0) & (divisor == 0), 1, divisor)


def over_gaps(g: Tensor, values: Tensor) -> Tensor:
    """`g[i, j] / (values[j] - values[i])`, and 0 on the diagonal."""
    gaps, diagonal = as_row(values) - as_column(values), on_diagonal(g)
    return quotient(where(diagonal, 0, g), where(diagonal, 1, gaps))


def split_columns(q: Tensor, k: Size) -> tuple[Tensor, Tensor]:
    """The first `k` columns, and the rest."""
    last = q.ndim - 1
    return narrow(q, last, 0, k), narrow(q, last, k, q.shape[-1] - k)


def split_gradient(g: Tensor, q: Tensor, k: Size) -> tuple[Tensor, Tensor | None]:
    """The gradient of `k` orthonormal columns `Q` as `Q @ inside + outside`, with `Qᴴ outside = 0`.

    Any further columns of `q` only complete the basis, and turn as these do.
    """
    if q.shape[-2] == k:
        return adjoint(q) @ g, None
    (g1, g2), (q1, q2) = split_columns(g, k), split_columns(q, k)
    inside = adjoint(q1) @ g1
    outside = g1 - q1 @ inside
    if q.shape[-1] != k:
        turn = adjoint(q2) @ g2
        problem = "the loss depends on which columns complete the basis, and any would do"
        remedy = "Use full_matrices=False or mode='reduced', or only the span of those columns."
        g2 = _if_negligible(g2, turn - adjoint(turn), g2, problem=problem, remedy=remedy)
        outside -= q2 @ (adjoint(g2) @ q1)
    if not isinstance(q.shape[-2] - k, int):  # a square `q` would leave only rounding errors
        outside = where(as_tensor(q.shape[-2]) > k, outside, 0)
    return inside, outside


def if_free_of_phase(da: Tensor, turn: Tensor) -> Tensor:
    """`da`, if the loss stays the same when each complex vector is multiplied by some `exp(it)`.

    Its slope in that `t` is the imaginary part of the diagonal of `turn`, which is `Vᴴ dV`.
    """
    if not dtypes.is_complex(turn.dtype):
        return da
    problem = "the loss depends on the phase of a complex vector, and any phase would do"
    remedy = "Use the vectors in ways that cancel it, such as abs(v) or v @ v.conj().T."
    slopes = where(on_diagonal(turn), turn.imag, 0)
    return _if_negligible(da, slopes, turn, problem=problem, remedy=remedy)


def _check(xp: Any, x: Any, slopes: Any, scale: Any, *, problem: str, remedy: str) -> Any:
    rounding = np.finfo(slopes.dtype).eps ** 0.5
    if slopes.size and xp.abs(slopes).max() > rounding * (1 + xp.abs(scale).max()):
        raise GradientError(f"it has no gradient, as {problem}", remedy)
    return x


@primitive(Kind.LIBRARY, _check, gradient=lambda g, y, *operands, **_: (g, None, None))
def _if_negligible(
    x: TensorType, slopes: TensorType, scale: TensorType, *, problem: str, remedy: str
) -> TensorType:
    """`x` itself, or an error if the `slopes` are more than rounding errors beside `scale`."""
    return x
