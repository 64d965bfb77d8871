"""Forward mode against its own function, and two composed transformations against jax.jit."""

import statistics
import subprocess
import sys
import time
from functools import partial

import numpy as np

import gkviz as gk
from gkviz.base.trees import flatten
from tests.benchmarks import block
from tests.benchmarks.timing import interleaved, keep_freed_memory, print_table
from tests.benchmarks.workloads import SOFTMAX

WIDTH, BATCH = 512, 128


def arguments():
    rng = np.random.default_rng(0)

    def normal(*shape, scale=1.0):
        return (scale * rng.normal(size=shape)).astype(np.float32)

    def layers():
        weights = {name: normal(WIDTH, WIDTH, scale=WIDTH**-0.5) for name in ("w1", "w2")}
        return weights | {name: normal(WIDTH, scale=0.1) for name in ("b1", "b2")}

    return layers(), normal(BATCH, WIDTH), normal(BATCH, WIDTH), layers()


def loss(p, x, y, tanh=np.tanh):
    h = tanh(x @ p["w1"] + p["b1"])
    return ((h @ p["w2"] + p["b2"] - y) ** 2).mean()


def ours(p, x, y, v):
    def per_example():
        graph = gk.vmap(gk.grad(gk.trace(loss, p, x[0], y[0]), "p"), {"x": 0, "y": 0})
        plan = gk.fuse(graph)
        return lambda: plan(p, x, y)[1]

    def hessian_vector():
        direction = {f"p.{name}": array for name, array in v.items()}
        forward = gk.jvp(gk.grad(gk.trace(loss, p, x, y), "p"), "p")
        plan = gk.fuse(gk.trace(lambda *given: forward(*given)[1][1], p, x, y, direction))
        return lambda: plan(p, x, y, direction)

    return {"Per-example gradients": per_example, "Hessian-vector product": hessian_vector}


def theirs(*arrays):
    import jax

    p, x, y, v = jax.device_put(arrays)
    gradient = jax.grad(partial(loss, tanh=jax.numpy.tanh))

    def jitted(f, *given):
        step = jax.jit(f)
        return lambda: jax.block_until_ready(step(*given))

    def product(p, x, y, v):
        return jax.jvp(lambda p: gradient(p, x, y), (p,), (v,))[1]

    return {
        "Per-example gradients": partial(jitted, jax.vmap(gradient, (None, 0, 0)), p, x, y),
        "Hessian-vector product": partial(jitted, product, p, x, y, v),
    }


def first_result(side, name):
    """Seconds from the function to its first result, in a process that has loaded its compiler."""
    given = arguments()
    make = {"gkviz": ours, "jax": theirs}[side](*given)[name]
    if side == "gkviz":
        gk.fuse(gk.grad(gk.trace(lambda x: (x * x).sum(), given[1][0])))(given[1][0])
    else:
        import jax

        jax.block_until_ready(jax.jit(jax.grad(lambda x: (x * x).sum()))(given[1][0]))
    # A virtual machine may take a second to get 256 MiB from its host, whoever asks first.
    np.ones(1 << 30, np.uint8)
    start = time.perf_counter()
    make()()
    return time.perf_counter() - start


def against_jax():
    given = arguments()
    for (name, make), make_theirs in zip(
        ours(*given).items(), theirs(*given).values(), strict=True
    ):
        runs = {"gkviz": make(), "jax": make_theirs()}
        got, want = (run() for run in runs.values())
        for key, array in want.items():
            np.testing.assert_allclose(got[f"p.{key}"], array, atol=1e-5)
        del got, want
        times, firsts = interleaved(runs, rounds=5), {side: [] for side in runs}
        for _ in range(5):
            for side, samples in firsts.items():
                command = [sys.executable, "-m", __spec__.name, side, name]
                samples.append(float(subprocess.check_output(command)))
        first = {side: statistics.median(samples) for side, samples in firsts.items()}
        yield [
            name,
            *(
                f
                for t in (times, first)
                for f in (f"{t['gkviz'] * 1e3:.1f}", f"{t['jax'] / t['gkviz']:.2f}")
            ),
        ]


def jvp_costs():
    """Every float input has a tangent, so each product becomes three."""
    p, x, y, _ = arguments()
    large = np.random.default_rng(0).standard_normal((4096, 1024), np.float32)
    programs = {
        "The two-layer network": (loss, p, x, y),
        "A transformer block": (block.loss_function(block.gkviz_layers()), *block.arguments()),
        "`log(a) + a*b - sin(b)`": (lambda a, b: np.log(a) + a * b - np.sin(b), abs(large), large),
        "Softmax": (SOFTMAX[0], large),
        "LayerNorm": (lambda x, w, b: gk.layer_norm(x, (1024,), w, b), large, large[0], large[1]),
    }
    for name, (f, *given) in programs.items():
        graph = gk.trace(f, *given)
        arrays, _ = flatten(given, lambda part: isinstance(part, np.ndarray))
        tangents = {v.name: x.copy() for v, x in zip(graph.inputs, arrays, strict=True)}
        plans = {"f": partial(gk.fuse(graph), *given)}
        plans["jvp"] = partial(gk.fuse(gk.jvp(graph)), *given, tangents)
        times = interleaved(plans)
        yield [name, f"{times['f'] * 1e3:.2f}", f"{times['jvp'] / times['f']:.2f}"]


def main():
    keep_freed_memory()
    print_table(["Function", "ms", "Its `jvp`, in times that"], list(jvp_costs()))
    print()
    print_table(
        ["Work", "gkviz, ms", "jax.jit", "First result, ms", "jax.jit"], list(against_jax())
    )


if __name__ == "__main__":
    print(first_result(*sys.argv[1:])) if sys.argv[1:] else main()
