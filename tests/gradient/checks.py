"""What the gradient tests share."""

import numpy as np

import gkviz as gk
from gkviz.ir.verify import verify


def run(step, *inputs, **options):
    """The gradients by name, once op by op and fused are seen to agree."""
    plan = gk.fuse(verify(step))
    verify(plan.graph)
    plain, fused = step(*inputs, **options)[1], plan(*inputs, **options)[1]
    assert plain.keys() == fused.keys()
    for name, g in plain.items():
        assert (g.dtype, g.shape) == (fused[name].dtype, fused[name].shape)
        np.testing.assert_allclose(g.astype(float), fused[name].astype(float), 1e-5, 1e-6)
    return plain


def gradients(fn, *inputs, specs=None, **options):
    """The gradients of the sum of `fn`, in order."""
    graph = gk.trace(lambda *x: gk.sum(fn(*x)), *(specs or inputs))
    return list(run(gk.grad(graph, **options), *inputs).values())


def assert_close(got, want, tolerance=1e-9):
    for g, w in zip(got, want, strict=True):
        assert g.shape == np.shape(w)
        np.testing.assert_allclose(g.astype(float), w, tolerance, tolerance)


def backward_ops(step):
    return [node.op for node in step.nodes if node.stage == "backward"]


def saved(step):
    return {value.name for value in step.saved}
