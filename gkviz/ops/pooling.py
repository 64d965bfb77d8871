"""Max and average pooling over sliding windows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gkviz.arrays import dtypes
from gkviz.errors import GkvizError
from gkviz.ir.op import Op
from gkviz.ir.promotion import INT_TO_FLOAT, NUMERIC
from gkviz.ir.shapes import as_tuple, require_at_most
from gkviz.ir.sizes import Shape, Size, product
from gkviz.ops import reductions
from gkviz.ops.creation import arange, ones
from gkviz.ops.logic import isnan, where
from gkviz.ops.views import stop_gradient
from gkviz.ops.windows import (
    Window,
    channels_first,
    in_format,
    overlap_add,
    per_axis,
    read_padding,
    sizes_per_axis,
    windows,
)
from gkviz.tracing.define import composite, publish
from gkviz.tracing.tensor import Tensor

__all__ = ["avg_pool1d", "avg_pool2d", "avg_pool3d", "max_pool1d", "max_pool2d", "max_pool3d"]

_WHOLE = "its windows come from a library call, which nothing would fuse with"


def _window(rank: int, kernel_size: Any, stride: Any, padding: Any, dilation: Any = 1) -> Window:
    kernel = sizes_per_axis("kernel_size", kernel_size, rank)
    window = Window(
        kernel,
        kernel if stride in (None, ()) else sizes_per_axis("stride", stride, rank),
        sizes_per_axis("dilation", dilation, rank),
        read_padding(padding, rank),
    )
    entries = per_axis("padding", padding, rank)
    for entry, size, (before, _) in zip(entries, kernel, window.padding, strict=True):
        if len(as_tuple(entry)) == 1:  # PyTorch's limit; other systems' pairs may exceed it
            require_at_most(before, size // 2, "padding must be at most half of kernel_size")
    return window


def _rounded_up(window: Window) -> Window:
    """Pad the far end for one more, partial window, provided that it starts inside the input."""
    axes = zip(window.padding, window.stride, window.spans, strict=True)
    padding = [(before, min(after + stride, span) - 1) for (before, after), stride, span in axes]
    return window._replace(padding=tuple(padding))


def _taps(x: Tensor, window: Window, fill: Any = 0) -> Tensor:
    """The windows of `x`, with all the taps of one along axis 0."""
    for size in x.shape[-window.rank :]:
        require_at_most(1, size, "a spatial axis must not be empty")
    found = windows(x, window, fill)
    return found.reshape(product(window.kernel), *found.shape[window.rank :])


def _lowest(x: Tensor) -> Any:
    return -math.inf if dtypes.is_float(x.dtype) else int(np.iinfo(x.dtype).min)


def flat_positions(x: Tensor, rank: int) -> Tensor:
    """Each element's row-major position within its own channel. It broadcasts against `x`."""
    sizes = x.shape[-rank:]
    return arange(product(sizes)).reshape(*[1] * (x.ndim - rank), *sizes)


def first_winner(taps: Tensor, positions: Tensor, axis: Any, beyond: Size) -> Tensor:
    """The lowest position of the largest tap, or of a NaN. No position is more than `beyond`."""
    wins = (taps == reductions.max(taps, axis, keepdims=True)) | isnan(taps)
    return reductions.min(where(wins, positions, beyond), axis)


def _winners(x: Tensor, window: Window) -> tuple[Tensor, Tensor]:
    """The position of each window's winner, and of each of its taps."""
    beyond = product(x.shape[-window.rank :])  # so that padding never wins a tie
    positions = _taps(flat_positions(x, window.rank), window, beyond)
    taps = _taps(stop_gradient(x), window, _lowest(x))
    return first_winner(taps, positions, 0, beyond), positions


def _max_pool(rank: int) -> Op:
    def max_pool(
        x: Tensor,
        *,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
        data_format: str = "NCHW",
    ) -> Any:
        """The largest element of each window. Of several, the first gets the whole gradient.

        `padding` is an int, or for each axis an int or a pair (before, after). `return_indices`
        adds each winner's row-major position among the spatial axes, in either `data_format`.
        """
        x = channels_first(x, rank, data_format)
        window = _window(rank, kernel_size, stride, padding, dilation)
        window = _rounded_up(window) if ceil_mode else window
        y = in_format(reductions.max(_taps(x, window, _lowest(x)), 0), rank, data_format)
        return (y, in_format(_winners(x, window)[0], rank, data_format)) if return_indices else y

    def gradient(
        g: Any,
        y: Any,
        x: Tensor,
        *,
        ceil_mode: bool,
        return_indices: bool,
        data_format: str,
        **geometry: Any,
    ) -> Tensor:
        window = _window(rank, **geometry)
        window = _rounded_up(window) if ceil_mode else window
        g = g[0] if return_indices else g
        return max_pool_grad(g, x, **window._asdict(), data_format=data_format)

    define = composite(
        name=f"max_pool{rank}d", promote=NUMERIC.real, whole=_WHOLE, keywords_from="data_format"
    )
    op = define(max_pool)
    op.gradient(gradient)
    return op


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))


@composite(promote=INT_TO_FLOAT.real, whole=_WHOLE)
def max_pool_grad(g: Tensor, x: Tensor, *, data_format: str, **geometry: Any) -> Tensor:
    """The gradient of max pooling. It finds the winners again, saving none."""
    window = Window(**geometry)
    g, x = (channels_first(image, window.rank, data_format) for image in (g, x))
    winners, positions = _winners(x, window)
    taps = where(positions == winners, g, 0)
    dx = overlap_add(taps.reshape(*window.kernel, *taps.shape[1:]), x.shape, window)
    return in_format(dx, window.rank, data_format)


def _counted_taps(x: Tensor, window: Window, ceil_mode: bool, count_include_pad: bool) -> Any:
    """How many taps of each window an average counts. Those that `ceil_mode` adds never count."""
    sizes: Shape = x.shape[-window.rank :]
    reach = _rounded_up(window) if ceil_mode else window
    if count_include_pad:
        ends = zip(reach.padding, window.padding, strict=True)
        reach = reach._replace(padding=tuple((0, far[1] - near[1]) for far, near in ends))
        sizes = window.padded(sizes)
    if all(pair == (0, 0) for pair in reach.padding):
        return product(window.kernel)
    return reductions.sum(_taps(ones(sizes, x.dtype), reach), 0)


def _avg_pool(rank: int) -> Op:
    def avg_pool(
        x: Tensor,
        *,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        data_format: str = "NCHW",
    ) -> Tensor:
        """The average of each window, or its sum over `divisor_override`.

        `padding` is an int, or for each axis an int or a pair (before, after).
        """
        if divisor_override == 0:
            raise GkvizError("divisor_override must not be 0", "Give None for an average.")
        x = channels_first(x, rank, data_format)
        window = _window(rank, kernel_size, stride, padding)
        total = reductions.sum(_taps(x, _rounded_up(window) if ceil_mode else window), 0)
        divisor = divisor_override
        if divisor is None:
            divisor = _counted_taps(x, window, ceil_mode, count_include_pad)
        return in_format(total / divisor, rank, data_format)

    define = composite(
        name=f"avg_pool{rank}d",
        promote=INT_TO_FLOAT.real,
        whole=_WHOLE,
        keywords_from="divisor_override" if rank == 1 else "data_format",
    )
    return define(avg_pool)


avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, (1, 2, 3))

publish(globals())
