"""A transformer block's loss and gradients against eager PyTorch, and its peak memory."""

import tracemalloc

import numpy as np
import torch

import gkviz as gk
from tests.benchmarks import block
from tests.benchmarks.timing import interleaved, keep_freed_memory, print_table


def fused_step(params, x):
    return gk.fuse(gk.grad(gk.trace(block.loss_function(block.gkviz_layers()), params, x), "p"))


def eager_step(params, x, fused_attention):
    loss, x = block.loss_function(block.torch_layers(fused_attention)), torch.tensor(x)
    tensors = {name: torch.tensor(array, requires_grad=True) for name, array in params.items()}
    return lambda: torch.autograd.grad(loss(tensors, x), list(tensors.values()))


def peak_over_predicted(params, x):
    """All that Python and NumPy allocate in the first call of a new plan, its arena included."""
    predicted = gk.profile(fused_step(params, x), params, x).peak_bytes
    plan = fused_step(params, x)
    tracemalloc.start()
    plan(params, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / predicted:.2f}"


def row(*size):
    params, x = block.arguments(*size)
    plan = fused_step(params, x)
    peers = {"same": eager_step(params, x, False), "sdpa": eager_step(params, x, True)}
    for got, want in zip(plan(params, x)[1].values(), peers["same"](), strict=True):
        np.testing.assert_allclose(got, want.numpy(), atol=1e-5)
    times = interleaved({"gkviz": lambda: plan(params, x), **peers})
    profile = gk.profile(plan, params, x)
    in_matmul = sum(r.seconds for r in profile.rows if r.what.startswith("matmul"))
    return [
        ", ".join(map(str, size)),
        f"{times['gkviz'] * 1e3:.1f}",
        *(f"{times[peer] / times['gkviz']:.2f}" for peer in peers),
        f"{in_matmul / profile.seconds:.0%}",
        peak_over_predicted(params, x),
    ]


if __name__ == "__main__":
    keep_freed_memory()
    header = [
        "Batch, length, width",
        "gkviz, ms",
        "torch eager",
        "With its fused attention",
        "Time in matmul",
        "Peak / predicted",
    ]
    print_table(header, [row(block.BATCH, block.LENGTH, block.WIDTH), row(4, 200, 320)])
