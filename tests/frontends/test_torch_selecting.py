"""PyTorch's ops whose sizes the data defines, and what is computed from their results."""

import pytest
import torch

import gkviz as gk
from tests.frontends.torch_checks import Calls, assert_close, check, leaves, reloaded

X = torch.randn(6, 3, generator=torch.Generator().manual_seed(0))
INPUTS = [x.clone().requires_grad_() for x in (X, X[:4].abs(), -X[:2].abs(), X[3:5] - 0.3)]


def written(x):
    y, mask = x.clone(), x > 0
    y[mask] = x[mask].exp()
    y[x < -1] += 2 * x[x < -1]
    return y, x.masked_scatter(mask, x[mask].sin())


def sized(x):
    kept = x[x[:, 0] > 0]
    n = kept.shape[0]
    torch._check(n <= 100)
    scaled = kept.sum(0) / (n + 1), kept.reshape(3 * n).cumsum(0), kept.T @ kept
    return scaled, torch.arange(n) * kept[:, 1], torch.cat([kept, x]), kept.new_ones(n, 2)


def clamped(x):
    y = x[x > 0]
    n = y.shape[0]
    return (
        y[:4],
        y[1:] - y[:-1],
        y[-3:],
        y[1::2],
        x[:n],
        y[: n - 3],
        y[2:5] + torch.ones_like(y[2:5]),
    )


def distinct(x):
    k = x.detach().round()
    both = {"return_inverse": True, "return_counts": True}
    every = [
        f(k, dim=dim, **both)
        for f in (torch.unique, torch.unique_consecutive)
        for dim in (None, 0, 1)
    ]
    return every, k.long().unique() + 1, k.unique(sorted=False).sum(), k.sqrt().unique().isnan()


# fmt: off
CASES = {
    "masks": lambda x: [
        x[x > 0].sin(), x[x[:, 0] > 0, 1:], x[:, x[0] > 0], x.masked_select(x[0] > 0),
        x[0].masked_select(x > 0), x[x > 0] * x.exp()[x > 0],
        x[x > 0][x[x > 0] > 1],
    ],
    "positions": lambda x: [
        (x > 0).nonzero(), x.relu().argwhere(), x[torch.where(x > 0)], x.sum().relu().nonzero(),
        x.relu().nonzero(as_tuple=True), torch.where(x.sum() > 0),
    ],
    "written": written, "sized": sized, "clamped": clamped, "distinct": distinct,
}
# fmt: on


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, tmp_path):
    module = Calls(CASES[name])
    graph = gk.from_torch(module, gk.spec(("T", 3)))
    for x in INPUTS:
        check(module, x, graph=graph)
    torch.export.save(torch.export.export(module, (X,)), tmp_path / "model.pt2")
    for x in (X, -X.abs()):
        wanted = leaves(module(x))
        for loaded in (gk.load(tmp_path / "model.pt2"), reloaded(graph, tmp_path)):
            for found, want in zip(leaves(gk.fuse(loaded)(x)), wanted, strict=True):
                assert_close(found, want)


def test_what_follows_keeps_its_size_and_fuses():
    module = Calls(lambda x: (x[x > 0] * x.exp()[x > 0] + 1).tanh())
    graph = gk.from_torch(module, X)
    assert graph.outputs[0].shape == ("n",)
    assert [node.op for node in gk.fuse(graph).kernels[-1].nodes][-3:] == ["mul", "add", "tanh"]


@pytest.mark.parametrize(
    "function", [torch.zeros, torch.arange, lambda n: torch.ones(9)[:n], lambda n: torch.eye(n)]
)
def test_a_size_from_item(function):
    module = Calls(lambda x: function((x > 0).sum().item()) + 1)
    graph = check(module, X[:2].detach())
    check(module, -X[:2].detach(), graph=graph)
