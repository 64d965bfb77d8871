"""Exponentials, logarithms, roots, trigonometry and special functions."""

from __future__ import annotations

import math

from gkviz.ir.define import publish
from gkviz.ir.op import Op
from gkviz.ir.promotion import INT_TO_FLOAT
from gkviz.ops.pointwise import special, unary

__all__ = ["cos", "erf", "exp", "log", "log1p", "rsqrt", "sin", "sqrt", "tanh"]

exp = unary("exp", INT_TO_FLOAT, array="exp", gradient=lambda g, y, x: g * y)
log = unary("log", INT_TO_FLOAT, array="log", gradient=lambda g, y, x: g / x)
log1p = unary("log1p", INT_TO_FLOAT, array="log1p", gradient=lambda g, y, x: g / (1 + x))
sqrt = unary("sqrt", INT_TO_FLOAT, array="sqrt", gradient=lambda g, y, x: g / (2 * y))
rsqrt = unary(
    "rsqrt",
    INT_TO_FLOAT,
    array=lambda xp, x: 1 / xp.sqrt(x),
    gradient=lambda g, y, x: -0.5 * g * (y * y * y),
)
sin = unary("sin", INT_TO_FLOAT, array="sin", gradient=lambda g, y, x: g * cos(x))
cos: Op = unary("cos", INT_TO_FLOAT, array="cos", gradient=lambda g, y, x: -g * sin(x))
tanh = unary("tanh", INT_TO_FLOAT, array="tanh", gradient=lambda g, y, x: g * (1 - y * y))
erf = unary(
    "erf",
    INT_TO_FLOAT.real,
    array=special("erf"),
    gradient=lambda g, y, x: g * (2 / math.sqrt(math.pi) * exp(-(x * x))),
)

publish(globals())
