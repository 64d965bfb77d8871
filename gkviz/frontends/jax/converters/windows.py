"""Convolutions and reductions over sliding windows."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gkviz import ops
from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType
from gkviz.frontends.jax.converters.reductions import widened
from gkviz.frontends.jax.converters.registry import always, converter, require
from gkviz.frontends.jax.converters.shapes import padded
from gkviz.ir.sizes import Shape, never_negative, product
from gkviz.ops.pooling import max_pool_grad
from gkviz.ops.windows import Padding, Window, windows
from gkviz.tracing.tensor import Tensor

_CONVOLUTIONS = {1: ops.conv1d, 2: ops.conv2d, 3: ops.conv3d}
_TRANSPOSED = {1: ops.conv_transpose1d, 2: ops.conv_transpose2d, 3: ops.conv_transpose3d}
_MAX_POOLS = {1: ops.max_pool1d, 2: ops.max_pool2d, 3: ops.max_pool3d}


def _dilated(
    x: Tensor, fill: Any, axes: Any, padding: Padding, dilation: Any
) -> tuple[Tensor, Padding]:
    """gkviz's windows neither spread nor crop their input. Also gives the padding that is left."""
    if set(dilation) <= {1} and all(never_negative(n) for pair in padding for n in pair):
        return x, padding
    widths = {i: (*pair, d - 1) for i, pair, d in zip(axes, padding, dilation, strict=True)}
    x = padded(x, fill, [widths.get(axis, (0, 0, 0)) for axis in range(x.ndim)])
    return x, ((0, 0),) * len(padding)


@converter("conv_general_dilated")
def _conv(
    x: Tensor,
    weight: Tensor,
    *,
    window_strides: Shape,
    padding: Padding,
    lhs_dilation: Shape,
    rhs_dilation: Shape,
    dimension_numbers: Any,
    feature_group_count: int,
    batch_group_count: int,
    preferred_element_type: DType | None = None,
) -> Tensor:
    """Each of the `dimension_numbers` lists the axes in PyTorch's order: N, C, then space."""
    require(x.ndim - 2 in _CONVOLUTIONS)
    (x, weight), (given, filters, wanted) = (
        widened(x, weight, preferred_element_type),
        dimension_numbers,
    )
    is_plain = {*window_strides, feature_group_count, batch_group_count} == {1}
    if is_plain and set(lhs_dilation) != {1} and 0 not in x.shape:
        x, weight = ops.transpose(x, given), ops.transpose(weight, filters)
        y = _transposed(x, weight, padding, lhs_dilation, rhs_dilation)
        return ops.moveaxis(y, range(y.ndim), wanted)
    x, padding = _dilated(x, 0, given[2:], padding, lhs_dilation)
    is_channels_last = given[1] == x.ndim - 1 and batch_group_count == 1
    if is_channels_last:
        given, wanted = ((axes[0], *axes[2:], axes[1]) for axes in (given, wanted))
    x = ops.transpose(x, given)
    if (groups := batch_group_count) > 1:  # each part of the batch meets its own filters
        batch, channels, *space = x.shape
        x = ops.swapaxes(x.reshape(groups, batch // groups, channels, *space), 0, 1)
        x = x.reshape(batch // groups, groups * channels, *space)
    y = _CONVOLUTIONS[x.ndim - 2](
        x,
        ops.transpose(weight, filters),
        stride=window_strides,
        padding=padding,
        dilation=rhs_dilation,
        groups=feature_group_count * batch_group_count,
        data_format="NHWC" if is_channels_last else "NCHW",
    )
    return ops.moveaxis(y, range(y.ndim), wanted)


def _transposed(
    x: Tensor, weight: Tensor, padding: Padding, stride: Shape, dilation: Shape
) -> Tensor:
    """JAX writes this as a convolution over a spread input, which would multiply the gaps too."""
    flipped = ops.flip(ops.swapaxes(weight, 0, 1), tuple(range(2, x.ndim)))
    y = _TRANSPOSED[x.ndim - 2](x, flipped, stride=stride, dilation=dilation)
    full = (d * (k - 1) for d, k in zip(dilation, weight.shape[2:], strict=True))
    widths = [(lo - n, hi - n, 0) for (lo, hi), n in zip(padding, full, strict=True)]
    return padded(y, 0, [(0, 0, 0), (0, 0, 0), *widths])


@dataclass(frozen=True)
class _Pooling:
    """JAX gives a window for every axis. Those along which it slides make up the image."""

    axes: tuple[int, ...]
    window: Window
    base_dilation: Shape
    ndim: int

    @staticmethod
    def of(
        window_dimensions: Shape,
        window_strides: Shape,
        padding: Padding,
        base_dilation: Shape = (),
        window_dilation: Shape = (),
    ) -> _Pooling:
        require(ndim := len(window_dimensions))
        dilation, base = (window_dilation or (1,) * ndim), (base_dilation or (1,) * ndim)
        every = list(zip(window_dimensions, window_strides, dilation, padding, base, strict=True))
        axes = tuple(i for i, axis in enumerate(every) if axis != (1, 1, 1, (0, 0), 1)) or (0,)
        kernel, stride, dilation, padding, base = zip(*(every[i] for i in axes), strict=True)
        return _Pooling(axes, Window(kernel, stride, dilation, padding), base, ndim)

    def prepared(self, x: Tensor, fill: Any) -> tuple[Tensor, Window]:
        x, padding = _dilated(x, fill, self.axes, self.window.padding, self.base_dilation)
        return x, self.window._replace(padding=padding)

    @property
    def last(self) -> range:
        return range(self.ndim - len(self.axes), self.ndim)

    @property
    def data_format(self) -> str:
        return "NHWC" if self.axes == tuple(range(1, self.ndim - 1)) else "NCHW"

    def as_image(self, x: Tensor) -> Tensor:
        if self.data_format == "NHWC":
            return x
        x = ops.moveaxis(x, self.axes, self.last)
        others, space = x.shape[: self.last[0]], x.shape[self.last[0] :]
        return x if len(others) in (1, 2) else x.reshape(product(others), *space)

    def from_image(self, y: Tensor, like: Tensor) -> Tensor:
        if self.data_format == "NHWC":
            return y
        others = [size for axis, size in enumerate(like.shape) if axis not in self.axes]
        return ops.moveaxis(y.reshape(*others, *y.shape[-len(self.axes) :]), self.last, self.axes)


@converter("reduce_window_sum", is_whole=always)
def _window_sum(x: Tensor, **geometry: Any) -> Tensor:
    pooling = _Pooling.of(**geometry)
    x, window = pooling.prepared(x, 0)
    taps = windows(ops.moveaxis(x, pooling.axes, pooling.last), window)
    return ops.moveaxis(ops.sum(taps, range(window.rank)), pooling.last, pooling.axes)


def _reversed(x: Tensor) -> Tensor:
    """The largest becomes the smallest. For integers, negating would overflow."""
    return -x if dtypes.is_float(x.dtype) else ~x


@converter("reduce_window_max")
def _window_max(x: Tensor, **geometry: Any) -> Tensor:
    """In JAX too, the first of several largest elements gets the whole gradient."""
    pooling = _Pooling.of(**geometry)
    require(pooling.window.rank in _MAX_POOLS and x.dtype.kind not in "bc")
    lowest = -math.inf if dtypes.is_float(x.dtype) else int(np.iinfo(x.dtype).min)
    x, (kernel, stride, dilation, padding) = pooling.prepared(x, lowest)
    slide = {"kernel_size": kernel, "stride": stride, "padding": padding, "dilation": dilation}
    y = _MAX_POOLS[len(kernel)](pooling.as_image(x), **slide, data_format=pooling.data_format)
    return pooling.from_image(y, x)


@converter("reduce_window_min")
def _window_min(x: Tensor, **geometry: Any) -> Tensor:
    return _reversed(_window_max(_reversed(x), **geometry))


@converter("select_and_scatter_add")
def _window_max_gradient(g: Tensor, x: Tensor, *, select_prim: Any, **geometry: Any) -> Tensor:
    pooling = _Pooling.of(**geometry)
    require(pooling.window.rank in _MAX_POOLS and select_prim.name in ("ge", "le"))
    require(all(never_negative(n) for pair in pooling.window.padding for n in pair))
    images = map(pooling.as_image, (g, x if select_prim.name == "ge" else -x))
    dx = max_pool_grad(*images, **pooling.window._asdict(), data_format=pooling.data_format)
    return pooling.from_image(dx, x)
