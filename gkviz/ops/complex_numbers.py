"""Building complex numbers and taking them apart."""

from __future__ import annotations

from typing import Any

from gkviz.arrays import dtypes
from gkviz.ir.op import Kind
from gkviz.ir.promotion import COMMON, INT_TO_FLOAT, promote_types
from gkviz.ir.scalars import constant
from gkviz.ir.types import TensorType
from gkviz.ops.pointwise import broadcast_type, from_module, unary
from gkviz.tracing.define import function, primitive, publish
from gkviz.tracing.tensor import Tensor, as_tensor

__all__ = ["conj", "conjugate", "imag", "real"]


def _join(xp: Any, real: Any, imag: Any) -> Any:
    # Filled in part by part, because `real + 1j * imag` turns an infinite `imag` into NaN.
    shape = xp.broadcast(real, imag).shape
    z = xp.empty(shape, promote_types(real.dtype, dtypes.COMPLEX64))
    z.real, z.imag = real, imag
    return z


@primitive(
    Kind.POINTWISE,
    _join,
    promote=INT_TO_FLOAT.real,
    gradient=lambda g, y, a, b: (g.real, g.imag),
)
def complex(real: TensorType, imag: TensorType) -> TensorType:
    """The complex numbers with these real and imaginary parts."""
    return broadcast_type(promote_types(real.dtype, dtypes.COMPLEX64), real, imag)


@primitive(
    Kind.POINTWISE, from_module("real"), scalar=lambda x: x, gradient=lambda g, y, x: complex(g, 0)
)
def _real(x: TensorType) -> TensorType:
    """The real part."""
    return x.with_dtype(dtypes.real_dtype(x.dtype))


@primitive(Kind.POINTWISE, from_module("imag"), scalar=lambda x: constant(0, x.dtype))
def imag(x: TensorType) -> TensorType:
    """The imaginary part, which for real numbers is 0."""
    return x.with_dtype(dtypes.real_dtype(x.dtype))


@imag.gradient
def _(g: Tensor, y: Tensor, x: Tensor) -> Tensor | None:
    return complex(0, g) if dtypes.is_complex(x.dtype) else None


_conj = unary("conj", COMMON, array="conj", scalar=lambda x: x, gradient=lambda g, y, x: conj(g))


@function
def real(x: Any) -> Tensor:
    """The real part of `x`."""
    x = as_tensor(x)
    return _real(x) if dtypes.is_complex(x.dtype) else x


@function
def conj(x: Any) -> Tensor:
    """`x` with the sign of its imaginary part changed."""
    x = as_tensor(x)
    return _conj(x) if dtypes.is_complex(x.dtype) else x


conjugate = conj

publish(globals(), complex=complex)
