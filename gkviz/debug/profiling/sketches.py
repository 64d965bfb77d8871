"""A histogram and heat maps of an array, small enough to keep for every value of a run."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gkviz.arrays import dtypes
from gkviz.arrays.backends import to_host

BINS, MOST_COUNTED = 32, 1 << 16
NOT_FINITE = -128  # the shade of NaN and of the infinities
_MOST_PLANES, _SIDE, _SIDE_ALONE = 4, 40, 64  # a side is in cells
_MOST_COLOURS = 4  # a last axis that is no longer holds the channels of an image
_MASK = 1e30  # beyond this a number is taken for an attention mask, and sets no scale
_CLIPPED = 0.02  # the share of cells past full colour, lest a few large ones leave the rest pale


@dataclass(frozen=True)
class Histogram:
    counts: np.ndarray  # in equal bins from the least finite element to the greatest
    zeros: int
    is_sampled: bool


@dataclass(frozen=True)
class Planes:
    """Some matrices of a tensor: the heads of an attention, or the channels of an image."""

    shades: np.ndarray  # int8 [planes, rows, columns]
    scale: float  # the number that has the full shade, 127
    index: tuple[slice | int, ...]  # which elements they are


def real(array: Any) -> Any:
    """Magnitudes in place of complex numbers, in a dtype to compute with."""
    if dtypes.is_complex(array.dtype):
        return abs(array)
    return array.astype(dtypes.compute_dtype(array.dtype), copy=False)


def shades_of(numbers: np.ndarray, scale: float) -> np.ndarray:
    shades = np.rint(np.clip(numbers.astype(dtypes.FLOAT64), -scale, scale) / scale * 127)
    return np.where(np.isfinite(numbers), shades, NOT_FINITE).astype(np.int8)


def histogram(xp: Any, finite: Any, low: float, high: float) -> Histogram | None:
    """A sample is drawn at random, as a stride could meet the same channel every time."""
    if not high / 2 - low / 2 > 0:
        return None
    flat, is_sampled = finite.reshape(-1), finite.size > MOST_COUNTED
    if is_sampled:
        flat = flat[xp.asarray(np.random.default_rng(0).integers(flat.size, size=MOST_COUNTED))]
    numbers = to_host(flat).astype(dtypes.FLOAT64)
    bins = BINS if finite.dtype.kind == "f" else int(min(high - low + 1, BINS))
    share = (numbers / 2 - low / 2) / (high / 2 - low / 2)  # halved, so that it cannot overflow
    counts = np.bincount(np.minimum(share * bins, bins - 1).astype(np.intp), minlength=bins)
    return Histogram(counts.astype(np.int32), int((numbers == 0).sum()), is_sampled)


def planes(array: Any) -> Planes | None:
    """The first few matrices, each whole, with rows and columns skipped if it is large."""
    shape, rank = array.shape, array.ndim
    is_channels_last = rank > 2 and min(shape[-3:-1]) > _MOST_COLOURS >= shape[-1]
    is_channels_last |= rank == 4 and shape[1] == shape[2] != shape[3] and shape[1] > 1
    axes = (rank - 3, rank - 2) if is_channels_last else (rank - 2, rank - 1)
    if rank < 2 or min(shape[axis] for axis in axes) < 2:
        return None
    index: list[slice | int] = [0] * rank
    across = next((i for i in reversed(range(rank)) if i not in axes and shape[i] > 1), None)
    if across is not None:
        index[across] = slice(_MOST_PLANES if shape[across] > _MOST_PLANES else None)
    for axis in axes:
        step = math.ceil(shape[axis] / (_SIDE_ALONE if across is None else _SIDE))
        index[axis] = slice(None, None, step if step > 1 else None)
    part = real(to_host(array[tuple(index)]))
    part = part[None] if across is None else np.moveaxis(part, -(across > axes[0]), 0)
    sizes = np.abs(part.astype(dtypes.FLOAT64))
    sizes = np.sort(sizes[(sizes > 0) & (sizes < _MASK)])
    scale = float(sizes[-1 - int(_CLIPPED * sizes.size)]) if sizes.size else 1.0
    return Planes(shades_of(part, scale), scale, tuple(index))
