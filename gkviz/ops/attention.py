"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

from gkviz.arrays import dtypes
from gkviz.errors import DTypeError, ShapeError
from gkviz.ir.promotion import INT_TO_FLOAT
from gkviz.ir.shapes import require_equal, require_stretches
from gkviz.ir.sizes import Size
from gkviz.ops.activations import softmax
from gkviz.ops.creation import arange
from gkviz.ops.logic import where
from gkviz.ops.random import dropout, key_or_call_key, require_probability
from gkviz.ops.reductions import max
from gkviz.ops.views import broadcast_to, expand_dims
from gkviz.tracing.define import composite, function, publish
from gkviz.tracing.tensor import Tensor, as_tensor

__all__ = ["scaled_dot_product_attention"]

_SHAPES = "The shapes are (..., L, E) for query, (..., S, E) for key and (..., S, Ev) for value."


def _shared_heads(x: Tensor, heads: Size) -> Tensor:
    """Keys or values with each head repeated for all the query heads of its group."""
    *batch, groups, length, width = x.shape
    repeats = heads // groups
    subject = f"{heads} query heads do not divide into {groups} groups"
    require_equal(repeats * groups, heads, subject, "The heads are the third axis from the end.")
    repeated = broadcast_to(expand_dims(x, -3), (*batch, groups, repeats, length, width))
    return repeated.reshape(*batch, heads, length, width)


def _masked(scores: Tensor, mask: Tensor) -> Tensor:
    require_stretches(mask.shape, scores.shape)
    if mask.dtype == dtypes.BOOL:
        mask = where(mask, 0.0, -math.inf)
    if not dtypes.is_float(mask.dtype):
        remedy = "Give bools that are True where attention is allowed, or floats to add."
        raise DTypeError(f"attn_mask cannot be {mask.dtype}", remedy)
    return scores + mask.astype(scores.dtype)


def _softmax_or_zeros(scores: Tensor) -> Tensor:
    """A row that may attend to nothing gets zeros, where `softmax` would give NaN."""
    if scores.shape[-1] == 0:
        return scores
    blocked = max(scores, -1, keepdims=True) == -math.inf
    return where(blocked, 0, softmax(where(blocked, 0, scores)))


@composite(promote=INT_TO_FLOAT.real, promoted=(0, 1, 2))
def _scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_key: Tensor | None,
    *,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    """Average the values, weighted by the softmax of each query's products with the keys."""
    least_rank = 3 if enable_gqa else 2
    if min(query.ndim, key.ndim, value.ndim) < least_rank:
        raise ShapeError(f"query, key and value need at least {least_rank} axes", _SHAPES)
    width = require_equal(query.shape[-1], key.shape[-1], "the width of query and key", _SHAPES)
    require_equal(key.shape[-2], value.shape[-2], "the length of key and value", _SHAPES)
    if enable_gqa:
        key, value = _shared_heads(key, query.shape[-3]), _shared_heads(value, query.shape[-3])
    if scale is None:
        scale = 1.0 if width == 0 else width**-0.5
    scores = (query @ key.mT) * scale
    if is_causal:
        rows, columns = scores.shape[-2:]
        scores = _masked(scores, expand_dims(arange(rows), 1) >= arange(columns))
    if attn_mask is None:
        weights = softmax(scores)
    else:
        weights = _softmax_or_zeros(_masked(scores, attn_mask))
    return dropout(weights, dropout_p, key=dropout_key) @ value


@function
def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    dropout_key: Any = None,
) -> Tensor:
    """`softmax(query @ key.mT * scale + mask) @ value`; `scale` defaults to `1 / sqrt(E)`.

    A bool `attn_mask` is True where attention is allowed; a float one is added to the scores.
    A query that may attend to nothing gets zeros. With `enable_gqa`, key and value may have
    fewer heads than query. As `key` is taken, the random key is called `dropout_key`.
    """
    require_probability("dropout_p", dropout_p)
    return _scaled_dot_product_attention(
        query,
        key,
        value,
        None if attn_mask is None else as_tensor(attn_mask),
        key_or_call_key(dropout_key) if dropout_p > 0 else None,
        dropout_p=dropout_p,
        is_causal=is_causal,
        scale=scale,
        enable_gqa=enable_gqa,
    )


publish(globals())
