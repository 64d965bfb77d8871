"""When two arrays count as the same."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any

import ml_dtypes
import numpy as np

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType
from gkviz.debug.finding import Index
from gkviz.debug.wide import widest
from gkviz.debug.wording import first_index
from gkviz.errors import GkvizError
from gkviz.ir.control import is_control
from gkviz.ir.graph import Graph

# What another order of summing, or another library's exp, leaves after many ops.
_RELATIVE = {
    dtypes.FLOAT64: 1e-11,
    dtypes.FLOAT32: 2e-5,
    dtypes.FLOAT16: 4e-3,
    dtypes.BFLOAT16: 3e-2,
}
_FLOAT8 = 0.25


@dataclass(frozen=True)
class Difference:
    """How two arrays differ: in `type`, or else first at `index`."""

    types: tuple[str, str]
    index: Index | None = None
    numbers: tuple[Any, Any] = (None, None)
    count: int = 0
    size: int = 0
    largest: float = 0.0
    allowed: float = 0.0  # at `index`
    is_precision: bool = False  # the types differ only in which float they are


@dataclass(frozen=True)
class Tolerance:
    """`|a - b| <= atol + rtol * |a|`. What is `None` follows the dtype and the size of `a`."""

    rtol: float | None
    atol: float | None
    least: float  # the `rtol` of the narrowest float that both programs compute in

    @staticmethod
    def of(rtol: Any, atol: Any, *graphs: Graph) -> Tolerance:
        for name, number in (("rtol", rtol), ("atol", atol)):
            if number is not None and not (isinstance(number, Real) and float(number) >= 0):
                problem = f"{name}={number!r} is not a tolerance"
                raise GkvizError(problem, "Give a number >= 0, or leave it out.")
        used = (_dtypes_in(graph) for graph in graphs)
        return Tolerance(rtol, atol, min(max(map(_relative, each), default=0) for each in used))

    def relative(self, dtype: DType) -> float:
        if self.rtol is not None:
            return self.rtol
        return max(_relative(dtype), self.least) if dtypes.is_inexact(dtype) else 0.0

    def difference(self, a: np.ndarray, b: np.ndarray, noise: float = 0.0) -> Difference | None:
        types = (f"{a.dtype}{list(a.shape)}", f"{b.dtype}{list(b.shape)}")
        rtol = max(self.relative(a.dtype), self.relative(b.dtype))
        if types[0] != types[1]:
            is_precision = a.shape == b.shape and all(dtypes.is_float(x.dtype) for x in (a, b))
            if not is_precision or (self.rtol is None and self.atol is None):
                return Difference(types, is_precision=is_precision)
            a, b = a.astype(np.float64), b.astype(np.float64)
        differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
        if not differs.any():
            return None
        gap, allowed = distance(a, b), np.zeros(a.shape)
        if dtypes.is_inexact(a.dtype):
            sizes = magnitudes(a)
            atol = rtol * _typical(sizes) + noise if self.atol is None else self.atol
            allowed = atol + rtol * sizes
            differs &= ~(gap <= allowed)
        if not differs.any():
            return None
        index = first_index(differs)
        count, largest = int(np.count_nonzero(differs)), float(gap[differs].max())
        numbers = (a[index], b[index])
        return Difference(types, index, numbers, count, a.size, largest, float(allowed[index]))


def _dtypes_in(graph: Graph) -> set[DType]:
    own = {value.dtype for value in graph.values.values()}
    inner = (g for node in graph.nodes for g in node.subgraphs if is_control(node) or g.depth)
    return own.union(*map(_dtypes_in, inner))


def distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    wide = np.promote_types(widest(a.dtype), np.float64)
    return np.asarray(np.abs(a.astype(wide) - b.astype(wide)))


def magnitudes(array: np.ndarray) -> np.ndarray:
    """The absolute values, with 0 for what is not finite."""
    return np.where(np.isfinite(array), np.abs(array.astype(widest(array.dtype))), 0)


def epsilon(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtypes.real_dtype(dtype)).eps)


def _typical(sizes: np.ndarray) -> float:
    """The mean size, but not one that a few huge elements, such as a mask of -1e9, have set."""
    sample = sizes[sizes > 0]
    if not sample.size:
        return 0.0
    low = float(np.quantile(sample[:: 1 + sample.size // 10_000], 0.25, method="lower"))
    return min(float(sample.mean()), 64 * low)


def _relative(dtype: DType) -> float:
    return _RELATIVE.get(dtypes.real_dtype(dtype), _FLOAT8) if dtypes.is_inexact(dtype) else 0.0
