"""Random numbers. They come from the call's key, so a node's own `seed` is not used."""

from __future__ import annotations

from typing import Any

from gkviz import ops
from gkviz.frontends.onnx.converters.define import converts
from gkviz.tracing.tensor import Tensor


@converts("RandomNormal", "RandomNormalLike")
def _normal(
    like: Tensor | None = None,
    *,
    shape: Any = (),
    dtype: Any = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: Any = None,
) -> Tensor:
    draws = ops.randn(shape, dtype=dtype) if like is None else ops.randn_like(like, dtype=dtype)
    return _stretched(draws, mean, scale)


@converts("RandomUniform", "RandomUniformLike")
def _uniform(
    like: Tensor | None = None,
    *,
    shape: Any = (),
    dtype: Any = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: Any = None,
) -> Tensor:
    draws = ops.rand(shape, dtype=dtype) if like is None else ops.rand_like(like, dtype=dtype)
    return _stretched(draws, low, high - low)


def _stretched(draws: Tensor, offset: float, factor: float) -> Tensor:
    return draws if (offset, factor) == (0, 1) else offset + factor * draws
