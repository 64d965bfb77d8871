"""The discrete Fourier transform, for imported models. A last axis holds real and imaginary."""

from __future__ import annotations

from typing import Any

from gkviz.errors import ShapeError
from gkviz.ir.op import Kind
from gkviz.ir.promotion import INT_TO_FLOAT
from gkviz.ir.shapes import require_at_most, require_equal
from gkviz.ir.types import TensorType
from gkviz.tracing.define import primitive
from gkviz.tracing.tensor import Tensor


def _transform(xp: Any, x: Any, *, inverse: bool) -> Any:
    z = xp.empty(x.shape[:-1], xp.promote_types(x.dtype, "complex64"))
    z.real, z.imag = x[..., 0], x[..., 1]
    z = xp.fft.ifft(z) if inverse else xp.fft.fft(z)
    return xp.stack([z.real, z.imag], -1)


@primitive(Kind.LIBRARY, _transform, promote=INT_TO_FLOAT.real)
def fourier(x: TensorType, *, inverse: bool) -> TensorType:
    """The Fourier transform along the last axis but one. The inverse divides by the length."""
    if len(x.dims) < 2:
        raise ShapeError("a signal needs an axis of samples, and one for their two parts")
    require_equal(x.dims[-1], 2, "the last axis holds a real and an imaginary part")
    require_at_most(1, x.dims[-2], "a signal must not be empty")
    return x


@fourier.gradient
def _(g: Tensor, y: Tensor, x: Tensor, *, inverse: bool) -> Tensor:
    back, length = fourier(g, inverse=not inverse), x.shape[-2]
    return back / length if inverse else back * length
