"""Reading an image between its pixels: resizing, and sampling at a grid."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gkviz import ops
from gkviz.errors import ShapeError
from gkviz.frontends.onnx.converters.define import Known, UnsupportedError, choose, converts
from gkviz.frontends.onnx.known import numbers
from gkviz.ir import dtypes
from gkviz.ir.shapes import normalize_axes
from gkviz.ir.sizes import Size
from gkviz.ir.tensor import Tensor
from gkviz.ops.creation import positions
from gkviz.ops.indexing import gather

_KEYS = -0.75  # the usual free parameter of Keys' cubic kernel
_ROUNDINGS = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _cubic(distance: Any, a: float = _KEYS) -> Any:
    """The weight of an element at this distance, for arrays or tensors."""
    inner = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    outer = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, inner, np.where(distance < 2, outer, 0))


@dataclass(frozen=True)
class _Axis:
    """How one axis is resized. `crop` is the part that is kept, in fractions of its length."""

    old: int
    new: int
    scale: float
    crop: tuple[float, float]

    def sources(self, transformation: str) -> np.ndarray:
        """Where in the input each element of the result lies."""
        i, last, (start, end) = np.arange(self.new), self.old - 1, self.crop
        centred = (i + 0.5) / self.scale - 0.5
        along = i * last / (self.new - 1) if self.new > 1 else i * 0.0
        cropped = start * last + (end - start) * (along if self.new > 1 else along + last / 2)
        slack = self.old / 2 * (1 - self.new / (self.scale * self.old))
        modes = {
            "align_corners": along,
            "asymmetric": i / self.scale,
            "half_pixel": centred,
            "half_pixel_symmetric": centred + slack,
            "pytorch_half_pixel": centred if self.new > 1 else along,
            "tf_crop_and_resize": cropped,
            "tf_half_pixel_for_nn": centred + 0.5,
        }
        return choose("coordinate_transformation_mode", transformation, modes)


def _blend(x: Tensor, axis: int, places: np.ndarray, weights: np.ndarray) -> Tensor:
    """For each row of `places`, the weighted sum of those elements along `axis`."""
    taps = ops.take(x, np.clip(places, 0, x.shape[axis] - 1).astype(np.int64), axis)
    weights = weights.reshape(*weights.shape, *[1] * (x.ndim - axis - 1))
    return ops.sum(taps * (weights / weights.sum(1, keepdims=True)).astype(x.dtype), axis + 1)


def _native_mode(rank: int, mode: str, transformation: str, rounding: str) -> Any:
    """The mode and `align_corners` with which `gk.interpolate` does the same, if it can."""
    if mode == "nearest":
        return ("nearest", None) if (transformation, rounding) == ("asymmetric", "floor") else None
    names = {"linear": {1: "linear", 2: "bilinear", 3: "trilinear"}, "cubic": {2: "bicubic"}}
    name = choose("mode", mode, names).get(rank)
    aligned = {"half_pixel": False, "pytorch_half_pixel": False, "align_corners": True}
    return (name, aligned[transformation]) if name and transformation in aligned else None


@converts("Resize")
def _resize(
    x: Tensor,
    roi: Known = None,
    scales: Known = None,
    sizes: Known = None,
    *,
    antialias: int = 0,
    axes: Any = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = _KEYS,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    opset: int,
) -> Tensor:
    transformation = coordinate_transformation_mode
    if opset < 11:
        roi, scales, transformation, nearest_mode = None, roi, "asymmetric", "floor"
    axes, scales, sizes = normalize_axes(axes, x.ndim), numbers(scales), numbers(sizes)
    if len(scales or sizes) != len(axes) or (scales and sizes):
        raise ShapeError(f"it needs either a scale or a size for each of {len(axes)} axes")
    if not all(scale > 0 for scale in scales):
        raise ShapeError(f"its scales {scales} are not all positive")
    policies = {"stretch": None, "not_larger": min, "not_smaller": max}
    if sizes and (pick := choose("keep_aspect_ratio_policy", keep_aspect_ratio_policy, policies)):
        scale = pick(int(new) / int(x.shape[i]) for i, new in zip(axes, sizes, strict=True))
        sizes = [math.floor(scale * int(x.shape[i]) + 0.5) for i in axes]
        scales = [scale] * len(axes)
    elif not (antialias or exclude_outside or cubic_coeff_a != _KEYS):
        native = _native_mode(x.ndim - 2, mode, transformation, nearest_mode)
        wanted = dict(enumerate(x.shape if sizes else [1] * x.ndim))
        wanted.update(zip(axes, scales or sizes, strict=True))
        if native and _fits_native(x, list(wanted.values()), bool(sizes), transformation, mode):
            given = {"size" if sizes else "scale_factor": list(wanted.values())[2:]}
            return ops.interpolate(x, mode=native[0], align_corners=native[1], **given)

    crops = numbers(roi) if transformation == "tf_crop_and_resize" else []
    y = x if mode == "nearest" else x.astype(dtypes.compute_dtype(x.dtype))
    for n, i in enumerate(axes):
        crop = (crops[n], crops[n + len(axes)]) if crops else (0.0, 1.0)
        if crop == (0, 1) and (scales[n] == 1 if scales else sizes[n] == x.shape[i]):
            continue
        old = int(x.shape[i])
        new = int(sizes[n]) if sizes else math.floor(old * scales[n])
        axis = _Axis(old, new, scales[n] if scales else new / old, crop)
        at = axis.sources(transformation)
        if mode == "nearest":
            # At opset 10 a shrinking axis rounds up, as ONNX Runtime has it.
            rounding = "ceil" if opset < 11 and axis.scale < 1 else nearest_mode
            places = choose("nearest_mode", rounding, _ROUNDINGS)(at)
            y = ops.take(y, np.clip(places, 0, old - 1).astype(np.int64), i)
        elif not dtypes.is_float(x.dtype):
            raise UnsupportedError("ONNX leaves open how interpolated integers are rounded")
        else:
            stretch = min(axis.scale, 1) if antialias else 1
            reach = math.ceil(choose("mode", mode, {"linear": 1, "cubic": 2}) / stretch)
            places = np.floor(at)[:, None] + np.arange(1 - reach, reach + 1)
            distance = abs(places - at[:, None]) * stretch
            weights = np.maximum(1 - distance, 0)
            weights = _cubic(distance, cubic_coeff_a) if mode == "cubic" else weights
            inside = (places >= 0) & (places < old)
            y = _blend(y, i, places, weights * inside if exclude_outside else weights)
        if crops:
            outside = ((at < 0) | (at > old - 1)).reshape(-1, *[1] * (x.ndim - i - 1))
            y = ops.where(outside, ops.full((), extrapolation_value, y.dtype), y)
    return y.astype(x.dtype)


def _fits_native(x: Tensor, wanted: list[Any], sized: bool, transformation: str, mode: str) -> bool:
    if not 3 <= x.ndim <= 5 or wanted[:2] != list(x.shape[:2] if sized else (1, 1)):
        return False
    if mode != "nearest" and not dtypes.is_float(x.dtype):
        return False
    if sized:  # a single pixel is where PyTorch and the mode that is named after it part
        return transformation != "pytorch_half_pixel" or 1 not in wanted[2:]
    return all(scale >= 1 for scale in wanted)


@converts("Upsample")
def _upsample(x: Tensor, scales: Known, *, mode: str = "nearest") -> Tensor:
    return _resize(x, scales, mode=mode, opset=10)


def _mirrored(at: Tensor, low: Any, high: Any) -> Tensor:
    period = np.maximum(2 * (high - low), 1)
    offset = (at - low) % period
    return low + ops.minimum(offset, period - offset)


def _taps(at: Tensor, size: Size, mode: str, padding: str, aligned: int) -> list[Any]:
    """Along one axis: the positions around each sample, each with its weight."""
    at = (at + 1) / 2 * (size - 1) if aligned else ((at + 1) * size - 1) / 2
    ends = (0, size - 1) if aligned else (-0.5, size - 0.5)
    if mode != "cubic" and padding != "zeros":
        at = ops.clip(_mirrored(at, *ends) if padding == "reflection" else at, 0, size - 1)
    if mode == "nearest":
        taps = [(ops.rint(at), ops.ones((), at.dtype))]
    else:
        offsets = choose("mode", mode, {"linear": (0, 1), "cubic": (-1, 0, 1, 2)})
        left = ops.floor(at)
        distances = {k: at - left - k if k <= 0 else left + k - at for k in offsets}
        taps = [(left + k, _cubic(d) if mode == "cubic" else 1 - d) for k, d in distances.items()]
    found = []
    for place, weight in taps:
        if choose("padding_mode", padding, {"zeros": True, "border": False, "reflection": False}):
            weight = ops.where((place >= 0) & (place <= size - 1), weight, 0)
        elif padding == "reflection" and mode == "cubic":
            place = _mirrored(place, *ends)
        found.append((ops.clip(place.astype(dtypes.INT64), 0, size - 1), weight))
    return found


@converts("GridSample")
def _grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    grid = grid.astype(dtypes.compute_dtype(grid.dtype))
    coordinates = [grid[..., i] for i in reversed(range(x.ndim - 2))]  # x comes before y
    per_axis = [
        _taps(at, size, mode.removeprefix("bi"), padding_mode, align_corners)
        for at, size in zip(coordinates, x.shape[2:], strict=True)
    ]
    pixels, batch = ops.moveaxis(x, 1, -1), positions(coordinates[0], 0)
    terms = []
    for corner in itertools.product(*per_axis):
        places, weights = zip(*corner, strict=True)
        weight = ops.expand_dims(functools.reduce(operator.mul, weights), -1)
        terms.append(gather(pixels, batch, *places, axis=0) * weight)
    return ops.moveaxis(functools.reduce(operator.add, terms), -1, 1).astype(x.dtype)


@converts("AffineGrid")
def _affine_grid(theta: Tensor, size: Known, *, align_corners: int = 0) -> Tensor:
    sizes = numbers(size)[2:]
    lines = [ops.linspace(-1, 1, n, dtype=theta.dtype) for n in sizes]
    if not align_corners:
        lines = [line * (n - 1) / n for line, n in zip(lines, sizes, strict=True)]
    coordinates = ops.meshgrid(*lines, indexing="ij")[::-1]
    points = ops.stack([*coordinates, ops.ones(sizes, theta.dtype)], -1)
    moved = points.reshape(-1, len(sizes) + 1) @ theta.mT
    return moved.reshape(theta.shape[0], *sizes, len(sizes))
