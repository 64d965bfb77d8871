"""A small GPT-2 with its loss, written once for gkviz and PyTorch."""

import numpy as np

LAYERS, WIDTH, HEADS, VOCABULARY, BATCH, LENGTH = 4, 256, 4, 50257, 4, 256


def arguments(layers=LAYERS, width=WIDTH, vocabulary=VOCABULARY, batch=BATCH, length=LENGTH):
    """The parameters, and rows of token ids in which each is the target of the one before."""
    rng, D = np.random.default_rng(0), width
    shapes = {"tokens": (vocabulary, D), "places": (length, D), "ln": (D,), "ln_bias": (D,)}
    weights = {"ln1": (D,), "qkv": (3 * D, D), "out": (D, D)}
    weights |= {"ln2": (D,), "up": (4 * D, D), "down": (D, 4 * D)}
    for layer in range(layers):
        for name, shape in weights.items():
            shapes |= {f"{name}_{layer}": shape, f"{name}_{layer}_bias": shape[:1]}
    params = {name: 0.02 * rng.standard_normal(s, "float32") for name, s in shapes.items()}
    for name in params:
        params[name] += name.startswith("ln") and not name.endswith("bias")
    return params, rng.integers(vocabulary, size=(batch, length + 1))


def loss(F, p, ids):
    """`F` is `gkviz` or `torch.nn.functional`."""

    def norm(x, name):
        return F.layer_norm(x, x.shape[-1:], p[name], p[f"{name}_bias"])

    def linear(x, name):
        return F.linear(x, p[name], p[f"{name}_bias"])

    x = F.embedding(ids[:, :-1], p["tokens"]) + p["places"]
    B, T, D = x.shape
    for layer in range(sum(name.startswith("qkv") for name in p) // 2):
        qkv = linear(norm(x, f"ln1_{layer}"), f"qkv_{layer}")
        thirds = qkv.split(D, -1) if F.__name__ != "gkviz" else F.split(qkv, 3, -1)
        q, k, v = (part.reshape(B, T, HEADS, -1).swapaxes(1, 2) for part in thirds)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + linear(mixed.swapaxes(1, 2).reshape(B, T, D), f"out_{layer}")
        h = F.gelu(linear(norm(x, f"ln2_{layer}"), f"up_{layer}"), approximate="tanh")
        x = x + linear(h, f"down_{layer}")
    logits = F.linear(norm(x, "ln"), p["tokens"])
    return F.cross_entropy(logits.reshape(B * T, -1), ids[:, 1:].reshape(-1))
