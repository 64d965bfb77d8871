"""Ops that gkviz lacks, which PyTorch runs and differentiates for it."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import gkviz as gk
from tests.frontends.torch_checks import Calls, assert_close, check, reloaded


def randn(*shape, **options):
    seeded = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=seeded, **options).requires_grad_()


def foreign(graph):
    return [node.op for node in graph.nodes if node.definition.foreign]


@torch.library.custom_op("gkviz_foreign::powers", mutates_args=())
def powers(xs: list[torch.Tensor], n: int, scale: float) -> list[torch.Tensor]:
    return [scale * x**n for x in xs]


def _keep(ctx, inputs, output):
    xs, ctx.n, ctx.scale = inputs
    ctx.save_for_backward(*xs)


def _doubled_slopes(ctx, gs):
    """Twice the true gradient, which tells that it is this function that ran."""
    pairs = zip(gs, ctx.saved_tensors, strict=True)
    return [2 * g * ctx.scale * ctx.n * x ** (ctx.n - 1) for g, x in pairs], None, None


powers.register_fake(lambda xs, n, scale: list(map(torch.empty_like, xs)))
powers.register_autograd(_doubled_slopes, setup_context=_keep)


@torch.library.custom_op("gkviz_foreign::strides", mutates_args=())
def strides(x: torch.Tensor) -> torch.Tensor:
    return torch.tensor(x.stride())


@torch.library.custom_op("gkviz_foreign::double_", mutates_args=("x",))
def double_(x: torch.Tensor) -> None:
    x.mul_(2)


@torch.library.custom_op("gkviz_foreign::noisy", mutates_args=())
def noisy(x: torch.Tensor) -> torch.Tensor:
    return x * torch.rand_like(x)


strides.register_fake(lambda x: x.new_empty(x.ndim, dtype=torch.int64))
noisy.register_fake(torch.empty_like)


def doubled(x):
    y = x.detach() + 1
    double_(y)
    return y * x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: powers([x, x[0].exp()], 3, 0.5),
        lambda x: torch.linalg.eigh(x @ x.T),
        lambda x: torch.linalg.svd(x, full_matrices=False),
        lambda x: torch.linalg.qr(x),
        lambda x: torch.linalg.lu_factor(x),
        lambda x: torch.linalg.matrix_exp(torch.complex(x[:3], x[1:])),
        lambda x: x.repeat_interleave((x > 0).sum(1), 0).tanh(),
        lambda x: torch.ones((x > 0).sum().item(), 3) * x[0],
        lambda x: (strides(x), strides(x.T)),
        doubled,
    ],
)
def test_values_and_gradients_are_pytorchs(function):
    assert foreign(check(Calls(function), randn(4, 3), fused=False))


@pytest.mark.filterwarnings("ignore:index_reduce")
def test_ties_and_kinks_are_pytorchs():
    def ties(x):
        labels, rows = torch.tensor([0, 1, 2]), torch.tensor([0, 0, 2])
        return (
            x.sort(), x.T.sort(0, descending=True), x.argsort(), x.topk(3), x.kthvalue(7),
            x.topk(20, largest=False, sorted=False), x.median(1), torch.cdist(x, -x, np.inf),
            F.pdist(x, np.inf), F.multi_margin_loss(x, labels), x.angle(),
            F.multilabel_margin_loss(x[:, :3], labels.expand(3, 3) - rows),
            torch.special.xlog1py(x, x.abs() + 1), x.index_fill(0, rows, x[0, 0]),
            x.flip(1).index_reduce(0, rows, x, "amax", include_self=False),
            x.index_reduce(0, rows, x.flip(0), "prod"), torch.normal(x, 0.0),
            F.embedding_bag(labels, x, rows, mode="max"),
            x.as_strided_scatter(x[0, :4], (4,), (3,)),
            F.gaussian_nll_loss(x, x + 0.1, x.abs() + 0.5, eps=1),
        )  # fmt: skip

    check(Calls(ties), randn(3, 40).round().detach().requires_grad_(), fused=False)


def test_kinks_and_edges_need_no_foreign_call(tmp_path):
    def edges(x):
        labels, y = torch.tensor([1, 0, 2]), x.clone().mul_(2)  # a write has it traced again
        return (
            torch.cdist(x, y, np.inf), F.pdist(x, np.inf), x.logit(0.25),
            F.multi_margin_loss(x, labels),
            F.multi_margin_loss(x[0], labels[0], 2, 0.75, x[1].detach()),
            F.multilabel_margin_loss(x, torch.tensor([[1, -1, 0, 0], [0, 2, -1, 1], [3, 2, 1, 0]])),
            x.logit(), torch.special.xlog1py(x, x.abs()),
        )  # fmt: skip

    x = torch.tensor([[0, 1, 0.25, -1], [2, 1, 0.25, 0.75], [1, 0, 0.5, -1]], requires_grad=True)
    parts = [lambda x, i=i: edges(x)[i] for i in range(8)]  # apart, so that no NaN hides another
    for module in map(Calls, [*parts, torch.special.entr]):
        check(module, x, graph=reloaded(gk.from_torch(module, x), tmp_path), fused=False)


def test_a_margin_loss_refuses_a_negative_target():
    x = torch.ones(1, 3)
    graph = gk.from_torch(F.multi_margin_loss, x, torch.tensor([0]))
    with pytest.raises(gk.GkvizError, match="-1"):
        graph(x, torch.tensor([-1]))


def test_a_saved_graph_sorts_without_pytorch(tmp_path):
    module, x = Calls(lambda x: (x.topk(2), x.sort(0), x.kthvalue(2))), randn(3, 5)
    graph = gk.from_torch(module, gk.spec(("B", 5)))
    assert foreign(graph) == ["aten::topk", "aten::sort", "aten::kthvalue"]
    check(module, x, graph=graph)
    assert not foreign(check(module, x, graph=reloaded(graph, tmp_path), fused=False))
    assert not reloaded(gk.vjp(graph), tmp_path).opaque_nodes


def test_sizes_are_operands():
    module = Calls(lambda x: powers([x], x.shape[0] - 1, 0.5)[0].sin())
    graph = gk.from_torch(module, gk.spec(("B", 3)))
    assert foreign(graph) == ["gkviz_foreign::powers"]
    check(module, randn(3, 3), graph=graph)
    check(module, randn(4, 3), graph=graph, fused=False)


def test_a_float_of_sizes_is_fixed_by_pytorch_and_checked():
    graph = gk.from_torch(Calls(lambda x: powers([x], 2, 1 / x.shape[0])), gk.spec(("B",)))
    with pytest.raises(gk.GkvizError, match="PyTorch assumed"):
        graph(randn(3))


def test_bfloat16():
    module, x = Calls(lambda x: powers([x], 2, 3.0)[0].sum()), randn(5, dtype=torch.bfloat16)
    y, gradients = gk.grad(gk.from_torch(module, x), wrt=["x.0"])(x)
    assert y.dtype.name == "bfloat16"
    (wanted,) = torch.autograd.grad(module(x), x)
    assert_close(gradients["x.0"].astype("float32"), wanted.float(), 0)


def test_gradients_of_any_order():
    module, x = Calls(lambda x: torch.linalg.matrix_exp(x).sum()), randn(2, 2, dtype=torch.float64)
    function, wanted = gk.from_torch(module, x), module(x)
    for _ in range(3):
        step = gk.grad(function, wrt=function.inputs[0].name)
        function = gk.trace(lambda x, step=step: (next(iter(step(x)[1].values())) ** 2).sum(), x)
        wanted = (torch.autograd.grad(wanted, x, create_graph=True)[0] ** 2).sum()
        assert_close(function(x), wanted, 1e-10)


def test_a_random_op_follows_the_key_and_leaves_the_users_generator_alone():
    x = randn(50).detach().abs().requires_grad_()
    graph = gk.from_torch(Calls(lambda x: torch._standard_gamma(x).sum()), x)
    state = torch.get_rng_state()
    y, gradients = gk.grad(graph, wrt=["x.0"])(x, key=gk.key(1))
    assert y == graph(x, key=gk.key(1)) != graph(x, key=gk.key(2))
    assert torch.equal(torch.get_rng_state(), state)
    assert np.all(gradients["x.0"] >= 0) and gradients["x.0"].any()


def test_a_random_op_that_does_not_say_so_is_refused():
    graph, state = gk.from_torch(Calls(noisy), randn(3)), torch.get_rng_state()
    with pytest.raises(gk.GkvizError, match="nondeterministic_seeded"):
        graph(randn(3))
    assert torch.equal(torch.get_rng_state(), state)


def test_the_callers_modes_change_nothing():
    module, x = Calls(lambda x: torch.linalg.matrix_exp(x).sum()), randn(3, 3)
    step = gk.grad(gk.from_torch(module, x), wrt=["x.0"])
    with torch.inference_mode(), torch.autocast("cpu"):
        _, gradients = step(x)
    assert_close(gradients["x.0"], torch.autograd.grad(module(x), x)[0])


def test_pytorchs_errors_have_the_users_line():
    class Factor(torch.nn.Module):
        def forward(self, x):
            return torch.linalg.cholesky(x)

    graph = gk.from_torch(Factor(), torch.eye(2))
    with pytest.raises(gk.GkvizError, match=r"(?s)not positive-definite.*linalg.cholesky\(x\)"):
        graph(-torch.eye(2))
