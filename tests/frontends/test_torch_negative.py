"""Every option that may be negative means what it does in PyTorch."""

import pytest
import torch
import torch.nn.functional as F

from tests.frontends.torch_checks import Calls, check

ROWS, BACK = torch.tensor([2, 0, 1]), torch.tensor([-1, 0, -2])
BAGS, STARTS = torch.tensor([[0, 2], [1, 2], [2, 2]]), torch.tensor([0, 2])
PLACES = torch.tensor([[[1, 0], [2, 1]], [[0, 1], [1, 2]]])
aten = torch.ops.aten


# fmt: off
def indices(x):
    table = x[0].T[:3]
    return [
        *(F.embedding_bag(BAGS, table, mode=mode, padding_idx=padding)
          for mode, padding in [("sum", -1), ("mean", -2), ("max", -3)]),
        torch.embedding_bag(table, ROWS, STARTS, False, 0, False, None, False, -1)[0],
        aten._embedding_bag(table, ROWS, STARTS, False, 0, False, None, False, -1)[0],
        F.embedding(ROWS, table, padding_idx=-1), torch.embedding(table, ROWS, -2),
        F.cross_entropy(table, BACK.clamp(min=-1), ignore_index=-1),
        x[BACK], x.take(BACK), x.put(BACK, x[0, 0, :3]), x.index_fill(1, BACK, 2),
        x.index_put((BACK,), x.sin()), x.index_put((BACK, BACK), x[0, :3], True),
        x.select(1, -2), x.narrow(1, -3, 2), x[:, -9:-1:2], *x.tensor_split([-3, -1], 1),
        x.select_scatter(x[0].sin(), 0, -2), x.slice_scatter(x[:, :2].sin(), 1, -3, -1),
        x.slice_scatter(x[:, :2].sin(), 1, -9, -1, 2),
    ]


def amounts(x):
    return [
        x.roll((-1, -7), (0, -1)), x.roll(-2), x.tril(-1), x.triu(-9), x.rot90(-1, (-1, -3)),
        x.diagonal(-1, -1, -2), x[0].diag_embed(-1, -1, -3), x[0].diag(-2),
        x.diagonal_scatter(x[:, 0, :3].sin(), -1, -2, -1), (x * 99).round(decimals=-1),
        *(F.pad(x, (-1, 2, 1, -2), mode) for mode in ("constant", "reflect", "replicate")),
        F.pad(x, (-1, 2), "circular"), x.unflatten(-2, (-1, 2)), x.expand(2, -1, -1, -1),
        x.norm(-1, -1), x.norm(-torch.inf), x.var(-1, correction=-1), torch.arange(5, -4, -2),
        x.add(x.sin(), alpha=-2), F.leaky_relu(x, -0.5), F.softplus(x, -2), F.celu(x, -2),
        x.remainder(-0.7), x.fmod(-0.7), x.pow(-2), torch.randint(-3, -2, (2,)),
    ]


def axes(x, dim=-2):
    part = x[:2, :2, :2].sin()
    return [
        x.sum(dim), x.mean((dim, -3)), x.amax(dim), *x.min(dim), x.argmax(dim), x.prod(dim),
        *torch.var_mean(x, dim), x.logsumexp(dim), x.count_nonzero(dim), (x > 0).all(dim),
        *x.aminmax(dim=dim), x.cumsum(dim), x.cumprod(dim), *x.cummin(dim), *x.sort(dim),
        *x.topk(2, dim), *x.kthvalue(2, dim), *x.median(dim), x.diff(dim=dim), x.softmax(dim),
        x.log_softmax(dim), F.glu(x, dim), F.normalize(x, dim=dim), x.flip(dim),
        F.cosine_similarity(x, x.sin(), dim), torch.cat([x, x.sin()], dim),
        torch.stack([x, x.sin()], dim), *x.split(3, dim), *x.split([1, 3], dim), *x.chunk(2, dim),
        *x.unbind(dim), x.unfold(dim, 2, 2), x.movedim(dim, -3), x.permute(-1, dim, 0),
        x.transpose(dim, -3), x.flatten(-3, dim), x.unsqueeze(dim), x[:, :1].squeeze(dim),
        x.repeat_interleave(2, dim), x.index_select(dim, ROWS), x.gather(dim, PLACES),
        x.take_along_dim(PLACES[:1, :, :1], dim), x.scatter(dim, PLACES, part),
        x.scatter_add(dim, PLACES, part), x.scatter_reduce(dim, PLACES, part, "amin"),
        x.index_add(dim, ROWS, x[:, :3]), x.index_copy(dim, ROWS, x[:, 1:]),
        x.select_scatter(x[:, 0].sin(), dim, 1), x.slice_scatter(x[:, :2].sin(), dim, 1, 3),
        torch.linalg.cross(x[:, :3], x[:, 1:], dim=dim), torch.tensordot(x, x, ([dim], [-2])),
    ]
# fmt: on


@pytest.mark.parametrize("function", [indices, amounts, axes])
def test_negative_options(function):
    x = torch.randn(3, 4, 5, generator=torch.Generator().manual_seed(0), requires_grad=True)
    check(Calls(function), x, fused=function is indices)


def test_a_search_follows_its_sorter():
    edges = torch.tensor([[1.0, -1.0, 0.0], [0.5, 2.0, -3.0]])
    module = Calls(lambda x: torch.searchsorted(edges, x, sorter=edges.argsort()))
    check(module, torch.tensor([[-0.5, 0.5, 3.0], [0.0, 1.0, -4.0]]))
