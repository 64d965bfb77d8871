"""Six fusible workloads against torch.compile, jax.jit and one generated kernel per op."""

import statistics
import sys

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F

import gkviz as gk
from tests.benchmarks.timing import interleaved, keep_freed_memory, print_table


def adam(xp):
    def update(p, g, m, v):
        m = 0.9 * m + 0.1 * g
        v = 0.999 * v + 0.001 * (g * g)
        return p - 0.001 * m / (xp.sqrt(v) + 1e-8), m, v

    return update


def jax_layer_norm(x, w, b):
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * w + b


def backward(ours, in_torch, in_jax):
    """Functions from a cotangent and the inputs to the gradients, with no forward result."""
    return [
        lambda g, *xs: list(gk.vjp(gk.trace(ours, *xs))(*xs, g)[1].values()),
        lambda g, *xs: torch.func.vjp(in_torch, *xs)[1](g),
        lambda g, *xs: jax.vjp(in_jax, *xs)[1](g),
    ]


GELU = [
    lambda x, b: gk.gelu(x + b),
    lambda x, b: F.gelu(x + b),
    lambda x, b: jax.nn.gelu(x + b, approximate=False),
]
NORM = [
    lambda x, w, b: gk.layer_norm(x, x.shape[-1:], w, b),
    lambda x, w, b: F.layer_norm(x, x.shape[-1:], w, b),
    jax_layer_norm,
]
SOFTMAX = [gk.softmax, lambda x: F.softmax(x, -1), jax.nn.softmax]


def workloads(rows, columns):
    """Each has a function per framework, and the shapes of its arguments."""
    full, row = (rows, columns), (columns,)
    return {
        "bias + GELU": (GELU, [full, row]),
        "bias + GELU backward": (backward(*GELU), [full, full, row]),
        "LayerNorm": (NORM, [full, row, row]),
        "LayerNorm backward": (backward(*NORM), [full, full, row, row]),
        "softmax": (SOFTMAX, [(2 * rows, columns // 2)]),
        "Adam": ([adam(gk), adam(torch), adam(jnp)], [full] * 4),
    }


def as_list(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def measure(name, functions, shapes):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype("float32") for shape in shapes]
    arrays[-1] = np.abs(arrays[-1]) if name == "Adam" else arrays[-1]
    graph = gk.trace(functions[0], *arrays)
    fused, unfused = gk.fuse(graph), gk.fuse(graph, merge=False)
    torch.compiler.reset()
    compiled, tensors = torch.compile(functions[1], dynamic=False), list(map(torch.tensor, arrays))
    jitted, on_jax = jax.jit(functions[2]), list(map(jnp.array, arrays))
    contenders = {
        "gkviz": lambda: fused(*arrays),
        "torch": lambda: compiled(*tensors),
        "jax": lambda: jax.block_until_ready(jitted(*on_jax)),
        "unfused": lambda: unfused(*arrays),
    }
    for run in contenders.values():
        for got, want in zip(as_list(run()), as_list(fused(*arrays)), strict=True):
            np.testing.assert_allclose(
                np.asarray(got), want, rtol=1e-3, atol=1e-4 * np.abs(want).max()
            )
    return interleaved(contenders)


def main(sizes):
    keep_freed_memory()
    rows, ratios = [], []
    for size in sizes:
        for name, workload in workloads(*size).items():
            times = measure(name, *workload)
            relative = {peer: seconds / times["gkviz"] for peer, seconds in times.items()}
            ratios.append(min(relative["torch"], relative["jax"]))
            cells = [f"{relative[peer]:.2f}" for peer in ("torch", "jax", "unfused")]
            rows.append(
                [name, "×".join(map(str, workload[1][0])), f"{times['gkviz'] * 1e3:.2f}", *cells]
            )
    print_table(
        ["Workload", "Size", "gkviz, ms", "torch.compile", "jax.jit", "Kernel per op"], rows
    )
    mean = statistics.geometric_mean(ratios)
    print(f"\nAgainst the faster peer: geometric mean {mean:.2f}, lowest {min(ratios):.2f}.")


if __name__ == "__main__":
    main([(1000, 770), (20000, 250)] if "--other-sizes" in sys.argv else [(4096, 1024)])
