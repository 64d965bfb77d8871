"""Comparing an imported module with PyTorch itself."""

import copy

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import gkviz as gk
from gkviz.ir.control import with_regions
from gkviz.ir.verify import verify


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *x):
        return self.function(*x)


def leaves(result):
    return [leaf for leaf in tree_leaves(result) if leaf is not None]


def assert_close(found, wanted, tolerance=1e-4, name=""):
    wanted = wanted.numpy(force=True)
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), name
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1) if wanted.dtype.kind in "fc" else 0
    np.testing.assert_allclose(found, wanted, tolerance, tolerance * scale / 10, err_msg=name)


def check(module, *args, graph=None, fused=True, **kwargs):
    """Outputs, and the gradients of parameters and float inputs, against PyTorch's."""
    graph = verify(graph or gk.from_torch(module, *args, **kwargs))
    opaque = [node for _, part in with_regions(graph) for node in part.opaque_nodes]
    assert not opaque, [(node.op, node.attrs["_why"]) for node in opaque]
    assert list(graph.parameters) == [name for name, _ in module.named_parameters()]
    module = copy.deepcopy(module)
    inputs = [x for x in leaves((args, kwargs)) if torch.is_tensor(x)]
    tensors = dict(zip((value.name for value in graph.inputs), inputs, strict=True))
    tensors = {name: x for name, x in tensors.items() if x.requires_grad}
    tensors |= {name: p for name, p in module.named_parameters() if p.requires_grad}
    wanted = leaves(module(*args, **kwargs))
    for found, want in zip(leaves(graph(*args, **kwargs)), wanted, strict=True):
        assert_close(found, want)
    seeded = torch.Generator().manual_seed(1)
    cotangents = [
        torch.randn(y.shape, dtype=y.dtype, generator=seeded) if y.requires_grad else None
        for y in wanted
    ]
    terms = [
        (y * g.conj()).real.sum() for y, g in zip(wanted, cotangents, strict=True) if g is not None
    ]
    if not terms:
        return graph
    gradients = torch.autograd.grad(sum(terms), list(tensors.values()), materialize_grads=True)
    # None stands for zeros only where the inputs tell their shape.
    cotangents = [
        torch.zeros_like(y) if g is None and graph.defined_sizes else g
        for y, g in zip(wanted, cotangents, strict=True)
    ]
    step = gk.vjp(graph, wrt=list(tensors))
    for run in (step, gk.fuse(step)) if fused else (step,):
        outputs, found = run(*args, **kwargs, cotangent=graph.structure.build(cotangents))
        for y, want in zip(leaves(outputs), wanted, strict=True):
            assert_close(y, want)
        for name, want in zip(tensors, gradients, strict=True):
            assert_close(found[name], want, 1e-3, name)
    return graph


def reloaded(graph, folder):
    graph.save(folder / "graph.gkviz")
    return gk.load(folder / "graph.gkviz")
