"""Six fusible workloads, each in gkviz and in PyTorch."""

import numpy as np
import torch
import torch.nn.functional as F

import gkviz as gk
from gkviz.arrays.backends import to_host
from tests.ops.harness import leaves


def adam(xp):
    def update(p, g, m, v):
        m = 0.9 * m + 0.1 * g
        v = 0.999 * v + 0.001 * (g * g)
        return p - 0.001 * m / (xp.sqrt(v) + 1e-8), m, v

    return update


def backward(ours, in_torch):
    """Functions from a cotangent and the inputs to the gradients, with no forward result."""
    return [
        lambda g, *xs: list(gk.vjp(gk.trace(ours, *xs))(*xs, g)[1].values()),
        lambda g, *xs: torch.func.vjp(in_torch, *xs)[1](g),
    ]


GELU = [lambda x, b: gk.gelu(x + b), lambda x, b: F.gelu(x + b)]
NORM = [
    lambda x, w, b: gk.layer_norm(x, x.shape[-1:], w, b),
    lambda x, w, b: F.layer_norm(x, x.shape[-1:], w, b),
]
SOFTMAX = [gk.softmax, lambda x: F.softmax(x, -1)]


def workloads(rows, columns):
    """Each has a function per framework, and the shapes of its arguments."""
    full, row = (rows, columns), (columns,)
    return {
        "bias + GELU": (GELU, [full, row]),
        "bias + GELU backward": (backward(*GELU), [full, full, row]),
        "LayerNorm": (NORM, [full, row, row]),
        "LayerNorm backward": (backward(*NORM), [full, full, row, row]),
        "softmax": (SOFTMAX, [(2 * rows, columns // 2)]),
        "Adam": ([adam(gk), adam(torch)], [full] * 4),
    }


def arguments(name, shapes):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype("float32") for shape in shapes]
    arrays[-1] = np.abs(arrays[-1]) if name == "Adam" else arrays[-1]
    return arrays


def assert_agree(results, expected):
    for got, want in zip(leaves(results), map(to_host, leaves(expected)), strict=True):
        np.testing.assert_allclose(to_host(got), want, rtol=1e-3, atol=1e-4 * np.abs(want).max())
