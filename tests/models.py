"""The models that several tests share."""

import numpy as np
import pytest

import gkviz as gk

WIDTH, HEADS = 16, 4


def small(x, w, b):
    with gk.scope("hidden"):
        z = x @ w + b
        h = gk.gelu(z)
    loss = gk.mean(h * h)
    return loss


def small_arguments():
    return gk.spec(("B", 3)), gk.spec((3, 4)), gk.spec((4,))


def baydin(x1, x2):
    v1 = np.log(x1)
    v2 = x1 * x2
    v3 = np.sin(x2)
    v4 = v1 + v2
    return v4 - v3


def two_layers(x, w1, b1, w2):
    z = x @ w1 + b1
    h = gk.tanh(z)
    a = h * gk.sigmoid(h)
    y = a @ w2
    loss = gk.mean(y**2)
    return loss


def two_layers_arrays():
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype("float32") for shape in [(2, 3), (3, 4), 4, (4, 1)]]


def residual(x, w1, b, w2):
    z = x @ w1 + b
    h = gk.gelu(z)
    n = gk.layer_norm(h, h.shape[-1:])
    m = n @ w2
    y = h + m
    return y


def residual_arguments():
    square = gk.spec((1024, 1024))
    return gk.spec((4096, 1024)), square, gk.spec((1024,)), square


def transformer_loss(params, x):
    """One causal pre-norm block."""
    B, T, D = x.shape
    with gk.scope("attention"):
        n = gk.layer_norm(x, (D,), params["g1"], params["b1"])
        q, k, v = (
            part.reshape(B, T, HEADS, -1).transpose(0, 2, 1, 3)
            for part in np.split(n @ params["qkv"], 3, axis=-1)
        )
        causal = gk.arange(T)[:, None] >= gk.arange(T)
        scores = np.where(causal, q @ k.mT / np.sqrt(D // HEADS), -np.inf)
        mixed = (gk.softmax(scores) @ v).transpose(0, 2, 1, 3).reshape(B, T, D)
        x = x + mixed @ params["out"]
    with gk.scope("mlp"):
        n = gk.layer_norm(x, (D,), params["g2"], params["b2"])
        h = gk.gelu(gk.linear(n, params["up"], params["up_bias"]))
        x = x + h @ params["down"]
    return gk.mean(x**2)


def transformer_params():
    rng, D = np.random.default_rng(0), WIDTH
    shapes = {"qkv": (D, 3 * D), "out": (D, D), "up": (4 * D, D), "down": (4 * D, D)}
    shapes |= {"up_bias": 4 * D, "g1": D, "b1": D, "g2": D, "b2": D}
    return {name: rng.normal(0, 0.4, shape).astype("float32") for name, shape in shapes.items()}


def minilm_path(variant="model"):
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{variant}.onnx")
    except Exception as error:
        pytest.skip(f"MiniLM cannot be downloaded from Hugging Face: {type(error).__name__}")
