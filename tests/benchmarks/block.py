"""One transformer block with a loss, written once for gkviz, PyTorch and JAX."""

from types import SimpleNamespace

import numpy as np

BATCH, LENGTH, WIDTH, HEADS = 8, 128, 128, 4


def arguments(batch=BATCH, length=LENGTH, width=WIDTH):
    rng, D = np.random.default_rng(0), width
    shapes = {"qkv": (D, 3 * D), "out": (D, D), "up": (D, 4 * D), "down": (4 * D, D)}
    shapes |= {"qkv_bias": 3 * D, "out_bias": D, "up_bias": 4 * D, "down_bias": D}
    shapes |= dict.fromkeys(["g1", "b1", "g2", "b2"], D)
    params = {
        name: rng.normal(0, D**-0.5, shape).astype("float32") for name, shape in shapes.items()
    }
    params["g1"] += 1
    params["g2"] += 1
    return params, rng.normal(size=(batch, length, D)).astype("float32")


def block(nn, p, x):
    B, T, D = x.shape
    qkv = nn.linear(nn.layer_norm(x, (D,), p["g1"], p["b1"]), p["qkv"], p["qkv_bias"])
    q, k, v = (part.reshape(B, T, HEADS, -1).swapaxes(1, 2) for part in nn.thirds(qkv))
    mixed = nn.attention(q, k, v).swapaxes(1, 2).reshape(B, T, D)
    x = x + nn.linear(mixed, p["out"], p["out_bias"])
    h = nn.gelu(nn.linear(nn.layer_norm(x, (D,), p["g2"], p["b2"]), p["up"], p["up_bias"]))
    return x + nn.linear(h, p["down"], p["down_bias"])


def loss_function(nn):
    return lambda p, x: (block(nn, p, x) ** 2).mean()


def _layers(softmax, **given):
    def attention(q, k, v):
        return softmax(q @ k.mT * q.shape[-1] ** -0.5, -1) @ v

    return SimpleNamespace(attention=attention, linear=lambda x, w, b: x @ w + b, **given)


def gkviz_layers():
    import gkviz as gk

    return _layers(
        gk.softmax, layer_norm=gk.layer_norm, gelu=gk.gelu, thirds=lambda x: gk.split(x, 3, -1)
    )


def torch_layers(fused_attention):
    import torch.nn.functional as F

    layers = _layers(
        F.softmax, layer_norm=F.layer_norm, gelu=F.gelu, thirds=lambda x: x.chunk(3, -1)
    )
    layers.linear = lambda x, w, b: F.linear(x, w.T, b)
    if fused_attention:
        layers.attention = F.scaled_dot_product_attention
    return layers


def jax_layers():
    import jax

    return _layers(
        jax.nn.softmax,
        layer_norm=lambda x, _, w, b: jax.nn.standardize(x, epsilon=1e-5) * w + b,
        gelu=lambda x: jax.nn.gelu(x, approximate=False),
        thirds=lambda x: jax.numpy.split(x, 3, -1),
    )
