"""Dense layers, normalization, attention and losses."""

from __future__ import annotations

from typing import Any

from gkviz import ops
from gkviz.arrays import dtypes
from gkviz.frontends.onnx.converters.define import UnsupportedError, converts
from gkviz.ir.shapes import normalize_axis, require_equal, require_stretches
from gkviz.ir.sizes import Size
from gkviz.ops.activations import precise_log_softmax
from gkviz.ops.lengths import vector_norm
from gkviz.ops.norms import standardize
from gkviz.ops.windows import Window, windows
from gkviz.tracing.tensor import Tensor

_NO_CLASS = -(2**62)  # an `ignore_index` that no label has


@converts("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require_equal(b.ndim, 2, "the number of axes of B")
    a, c = a.mT if transA and a.ndim > 1 else a, None if beta == 0 else c
    if transB and alpha == beta == 1 and (c is None or c.shape == b.shape[:1]):
        return ops.linear(a, b, c)
    y = a @ (b.mT if transB else b)
    if not dtypes.is_inexact(y.dtype) and (alpha, beta) != (1, 1):
        y, c = y.astype(dtypes.FLOAT64), None if c is None else c.astype(dtypes.FLOAT64)
    y = y if alpha == 1 else y * alpha
    if c is not None:
        require_stretches(c.shape, y.shape)
        y = y + (c if beta == 1 else c * beta)
    return y.astype(a.dtype)


@converts("BatchNormalization")
def _batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Any:
    if not spatial:  # each element of a sample has statistics of its own
        return (x - mean) * ops.rsqrt(var + epsilon) * scale + bias
    samples = x if x.ndim > 1 else x[:, None]
    if not training_mode:
        return ops.batch_norm(samples, mean, var, scale, bias, eps=epsilon).reshape(x.shape)
    y = ops.batch_norm(samples, None, None, scale, bias, training=True, eps=epsilon)
    # Unlike PyTorch, ONNX keeps the biased variance, and `momentum` weighs the old value.
    batch, axes = ops.stop_gradient(samples), (0, *range(2, x.ndim))
    running = (
        (old * momentum + new * (1 - momentum)).astype(old.dtype)
        for old, new in ((mean, ops.mean(batch, axes)), (var, ops.var(batch, axes)))
    )
    return y.reshape(x.shape), *running


@converts("InstanceNormalization")
def _instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return ops.group_norm(x, x.shape[1], scale, bias, epsilon)


@converts("GroupNormalization")
def _group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    opset: int,
) -> Tensor:
    if opset < 21:  # it had a scale and a bias for each group
        scale, bias = (ops.repeat(v, x.shape[1] // num_groups) for v in (scale, bias))
    return ops.group_norm(x, num_groups, scale, bias, epsilon)


@converts("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> Any:
    axis = normalize_axis(axis, x.ndim)
    shape = x.shape[axis:]
    if all(v is None or v.shape == shape for v in (scale, bias)):
        y = ops.layer_norm(x, shape, scale, bias, epsilon)
    else:
        y = ops.layer_norm(x, shape, eps=epsilon) * scale
        y = y if bias is None else y + bias
    if outputs == 1:
        return y
    if stash_type != 1:
        raise UnsupportedError("gkviz gives its statistics in float32 only")
    wide, axes = x.astype(dtypes.FLOAT32), tuple(range(axis, x.ndim))
    return y, ops.mean(wide, axes, keepdims=True), standardize(wide, axes, epsilon)[1]


@converts("RMSNormalization")
def rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    shape = x.shape[normalize_axis(axis, x.ndim) :]
    if scale.shape == shape and scale.dtype == x.dtype:
        return ops.rms_norm(x, shape, scale, epsilon)
    return ops.rms_norm(x, shape, eps=epsilon).astype(scale.dtype) * scale


@converts("LpNormalization")
def _lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    length = vector_norm(x, axis=axis, keepdims=True, ord=p)
    return x / ops.where(length == 0, 1, length)


@converts("LRN")
def _lrn(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    neighbours = Window((size,), (1,), (1,), (((size - 1) // 2, size // 2),))
    wide = x.astype(dtypes.compute_dtype(x.dtype))
    energy = ops.sum(windows(ops.moveaxis(wide * wide, 1, -1), neighbours), 0)
    return (wide / (bias + alpha / size * ops.moveaxis(energy, -1, 1)) ** beta).astype(x.dtype)


def _heads_apart(x: Tensor, heads: Size) -> Tensor:
    batch, length, width = x.shape
    return x.reshape(batch, length, heads, width // heads).swapaxes(1, 2)


@converts("Attention")
def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_k: Tensor | None = None,
    past_v: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int = 0,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    softcap: float = 0.0,
    qk_matmul_output_mode: int = 0,
    outputs: int,
) -> Any:
    """The forms that the native op has. The others come from ONNX's function body."""
    if softcap or outputs > 3 or lengths is not None or (is_causal and past_k is not None):
        raise UnsupportedError("it is not plain scaled dot-product attention")
    joined = q.ndim == 3
    if joined:
        q = _heads_apart(q, q_num_heads)
        k, v = _heads_apart(k, kv_num_heads), _heads_apart(v, kv_num_heads)
    if past_k is not None:
        k, v = ops.concatenate([past_k, k], 2), ops.concatenate([past_v, v], 2)
    if mask is not None and isinstance(missing := k.shape[2] - mask.shape[-1], int) and missing:
        raise UnsupportedError("its mask is shorter than its keys")
    y = ops.scaled_dot_product_attention(
        q, k, v, mask, is_causal=bool(is_causal), scale=scale, enable_gqa=q.shape[1] != k.shape[1]
    ).astype(q.dtype)
    batch, heads, length, width = y.shape
    return y.swapaxes(1, 2).reshape(batch, length, heads * width) if joined else y, k, v


@converts("NegativeLogLikelihoodLoss")
def _nll_loss(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = _NO_CLASS,
    reduction: str = "mean",
) -> Tensor:
    target = target.astype(dtypes.INT64)
    return ops.nll_loss(x, target, weight, ignore_index=ignore_index, reduction=reduction)


@converts("SoftmaxCrossEntropyLoss")
def _cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = _NO_CLASS,
    reduction: str = "mean",
) -> Any:
    log_p = precise_log_softmax(x.astype(dtypes.compute_dtype(x.dtype)), axis=1)
    loss = _nll_loss(log_p, target, weight, ignore_index=ignore_index, reduction=reduction)
    return loss.astype(x.dtype), log_p.astype(x.dtype)
