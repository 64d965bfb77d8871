"""Six fusible workloads against torch.compile, jax.jit and one generated kernel per op."""

import statistics
import sys

import jax
import jax.numpy as jnp
import torch

import gkviz as gk
from tests.benchmarks.timing import interleaved, keep_freed_memory, print_table
from tests.benchmarks.workloads import adam, arguments, assert_agree, workloads


def jax_layer_norm(x, w, b):
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * w + b


def jax_gelu(x, b):
    return jax.nn.gelu(x + b, approximate=False)


IN_JAX = {
    "bias + GELU": jax_gelu,
    "bias + GELU backward": lambda g, *xs: jax.vjp(jax_gelu, *xs)[1](g),
    "LayerNorm": jax_layer_norm,
    "LayerNorm backward": lambda g, *xs: jax.vjp(jax_layer_norm, *xs)[1](g),
    "softmax": jax.nn.softmax,
    "Adam": adam(jnp),
}


def measure(name, functions, shapes):
    arrays = arguments(name, shapes)
    graph = gk.trace(functions[0], *arrays)
    fused, unfused = gk.fuse(graph), gk.fuse(graph, merge=False)
    torch.compiler.reset()
    compiled, tensors = torch.compile(functions[1], dynamic=False), list(map(torch.tensor, arrays))
    jitted, on_jax = jax.jit(IN_JAX[name]), list(map(jnp.array, arrays))
    contenders = {
        "gkviz": lambda: fused(*arrays),
        "torch": lambda: compiled(*tensors),
        "jax": lambda: jax.block_until_ready(jitted(*on_jax)),
        "unfused": lambda: unfused(*arrays),
    }
    for run in contenders.values():
        assert_agree(run(), fused(*arrays))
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
