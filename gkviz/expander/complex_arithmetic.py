"""Arithmetic on complex numbers, written with their real and imaginary parts."""

from __future__ import annotations

from collections.abc import Callable

from gkviz.ir.graph import Graph
from gkviz.ir.op import Kind, Op
from gkviz.ir.records import Node
from gkviz.ops.complex_numbers import complex
from gkviz.ops.elementary import hypot
from gkviz.ops.logic import where
from gkviz.tracing.calls import new_op
from gkviz.tracing.tensor import Tensor

_FORMULAS: dict[str, Op] = {}  # by the primitive's name


def _formula(body: Callable[..., Tensor]) -> None:
    """Wrap a formula in an op that is never a node, for the op's cache of traced bodies."""
    name = body.__name__.lstrip("_")
    _FORMULAS[name] = new_op(name, Kind.COMPOSITE, body=body)


@_formula
def _abs(z: Tensor) -> Tensor:
    return hypot(z.real, z.imag)


@_formula
def _add(z: Tensor, w: Tensor) -> Tensor:
    return complex(z.real + w.real, z.imag + w.imag)


@_formula
def _sub(z: Tensor, w: Tensor) -> Tensor:
    return complex(z.real - w.real, z.imag - w.imag)


@_formula
def _mul(z: Tensor, w: Tensor) -> Tensor:
    a, b, c, d = z.real, z.imag, w.real, w.imag
    return complex(a * c - b * d, a * d + b * c)


@_formula
def _div(z: Tensor, w: Tensor) -> Tensor:
    """Smith's method: scaling by the divisor's larger part avoids `c*c + d*d`, which overflows."""
    a, b, c, d = z.real, z.imag, w.real, w.imag
    # Multiplying both by -i leaves the quotient alone, and makes the real part the larger one.
    turn = abs(c) < abs(d)
    a, b, c, d = where(turn, b, a), where(turn, -a, b), where(turn, d, c), where(turn, -c, d)
    ratio = d / c
    by_zero = (c == 0) & (d == 0)  # gives infinities, as a real division does
    divisor = where(by_zero, 0, c + d * ratio)
    return complex(
        where(by_zero, a, a + b * ratio) / divisor, where(by_zero, b, b - a * ratio) / divisor
    )


def real_arithmetic(node: Node) -> Graph:
    """What a primitive does to its complex operands, as a body to expand it into."""
    return _FORMULAS[node.op].traced_body(node.inputs, {})
