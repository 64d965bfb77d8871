"""NumPy's products of vectors and tensors, other than `matmul` and `einsum`."""

from __future__ import annotations

from numbers import Integral
from typing import Any

from gkviz.errors import ShapeError
from gkviz.ir.promotion import COMMON, NUMERIC
from gkviz.ir.shapes import as_tuple, normalize_axes, require_equal
from gkviz.ops.arithmetic import multiply
from gkviz.ops.complex_numbers import conj
from gkviz.ops.contraction import Term, contract
from gkviz.ops.rearranging import roll
from gkviz.ops.reductions import Axes, sum
from gkviz.ops.slicing import as_tensors
from gkviz.ops.views import expand_dims, moveaxis, ravel, reshape
from gkviz.tracing.define import composite, function, publish
from gkviz.tracing.tensor import Tensor

__all__ = ["cross", "dot", "inner", "kron", "outer", "tensordot", "vdot", "vecdot"]


@composite(promote=NUMERIC)
def _tensordot(a: Tensor, b: Tensor, *, axes: tuple[Axes, Axes]) -> Tensor:
    """Multiply, and sum over pairs of axes, one from each operand."""
    left, right = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    for i, j in zip(*axes, strict=True):
        require_equal(a.shape[i], b.shape[j], f"axis {i} of the first is paired with axis {j}")
        right[j] = left[i]
    return contract(Term(a, left), Term(b, right), set(left) ^ set(right)).tensor


@function
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    """Sum products over the last `axes` axes of `a` and the first of `b`, or two lists of axes."""
    a, b = as_tensors([a, b])
    counted = isinstance(axes, Integral) and int(axes) >= 0
    lists = (range(-axes, 0), range(axes)) if counted else as_tuple(axes)
    if len(lists) != 2 or len(as_tuple(lists[0])) != len(as_tuple(lists[1])):
        remedy = "Give a count, or two lists of one length: axes=([1, 2], [0, 1])."
        raise ShapeError(f"axes={axes} does not pair up axes", remedy)
    return _tensordot(
        a, b, axes=(normalize_axes(lists[0], a.ndim), normalize_axes(lists[1], b.ndim))
    )


@function
def dot(a: Any, b: Any) -> Tensor:
    """`a @ b`, but `a * b` if either is 0-d, and every pairing if `b` is a batch of matrices."""
    a, b = as_tensors([a, b])
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    return a @ b if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@function
def inner(a: Any, b: Any) -> Tensor:
    """The dot product of each row of `a` with each row of `b`."""
    a, b = as_tensors([a, b])
    return a * b if a.ndim == 0 or b.ndim == 0 else tensordot(a, b, (-1, -1))


@function
def outer(a: Any, b: Any) -> Tensor:
    """The matrix of each element of `a` times each element of `b`."""
    a, b = as_tensors([a, b])
    return multiply(ravel(a)[:, None], ravel(b))


@function
def vdot(a: Any, b: Any) -> Tensor:
    """The dot product of the flattened operands, with `a` conjugated."""
    a, b = as_tensors([a, b])
    return conj(ravel(a)) @ ravel(b)


@composite(promote=NUMERIC)
def _vecdot(a: Tensor, b: Tensor) -> Tensor:
    """Dot products along the last axis, with `a` conjugated."""
    require_equal(a.shape[-1], b.shape[-1], "the vectors differ in length")
    return sum(conj(a) * b, -1, a.dtype)


@function
def vecdot(a: Any, b: Any, *, axis: int = -1) -> Tensor:
    """Dot products of the vectors along `axis`, with `a` conjugated. Other axes broadcast."""
    return _vecdot(moveaxis(a, axis, -1), moveaxis(b, axis, -1))


@composite(promote=COMMON)
def _kron(a: Tensor, b: Tensor) -> Tensor:
    """The Kronecker product."""
    rank = max(a.ndim, b.ndim)
    a, b = (expand_dims(x, range(rank - x.ndim)) for x in (a, b))
    blocks = expand_dims(a, range(1, 2 * rank, 2)) * expand_dims(b, range(0, 2 * rank, 2))
    return reshape(blocks, [m * n for m, n in zip(a.shape, b.shape, strict=True)])


@function
def kron(a: Any, b: Any) -> Tensor:
    """The Kronecker product: `a` with each element replaced by that multiple of `b`."""
    return _kron(*as_tensors([a, b]))


@composite(promote=NUMERIC)
def _cross(a: Tensor, b: Tensor) -> Tensor:
    """Cross products along the last axis."""
    for x in (a, b):
        require_equal(x.shape[-1], 3, "a vector needs 3 elements", "Give a 2-d one a third of 0.")
    return roll(a, -1, -1) * roll(b, 1, -1) - roll(a, 1, -1) * roll(b, -1, -1)


@function
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Tensor:
    """Cross products of 3-vectors. They lie along `axis`, or `axisa`, `axisb` and `axisc`.

    Two vectors of the known size 2 give one number: the signed area that they span.
    """
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = moveaxis(a, axisa, -1), moveaxis(b, axisb, -1)
    if all(isinstance(x.shape[-1], int) and x.shape[-1] == 2 for x in (a, b)):
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    return moveaxis(_cross(a, b), -1, axisc)


publish(globals())
