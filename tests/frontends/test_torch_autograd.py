"""What a program tells autograd: its own backward, hooks, checkpoints, and gradients it takes."""

import numpy as np
import pytest
import torch
import transformers as hf
from torch import nn
from torch.autograd import Function, grad
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

import gkviz as gk
from tests.frontends.torch_checks import Calls, assert_close, check, reloaded

X = torch.randn(4, 3, generator=torch.Generator().manual_seed(0)).requires_grad_()


class StraightThrough(Function):
    forward = staticmethod(lambda context, x: x.round())
    backward = staticmethod(lambda context, g: g)


class Reversed(Function):
    @staticmethod
    def forward(context, x, strength):
        context.strength = strength
        return x.view_as(x)

    @staticmethod
    def backward(context, g):
        return -context.strength * g, None


class Saves(Function):
    @staticmethod
    def forward(context, a, b):
        inner = (a * b).tanh()
        y = inner.exp()
        context.save_for_backward(a, inner, y)
        context.mask = b > 0
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context, g):
        a, inner, y = context.saved_tensors
        for_b = g.clone()
        for_b[context.mask] = 0
        return (inner.sub_(1) * y * g if context.needs_input_grad[0] else None), for_b * a


class Several(Function):
    @staticmethod
    def forward(x, power=2):
        return x**power, x.argmax(1), "text", x.sum(0), x.abs()

    @staticmethod
    def setup_context(context, inputs, outputs):
        context.save_for_backward(inputs[0])
        context.mark_non_differentiable(outputs[4])

    @staticmethod
    def backward(context, g, _, __, h, ___):
        return g * context.saved_tensors[0] + 3 * h, None


class InPlace(Function):
    @staticmethod
    def forward(context, x):
        context.mark_dirty(x)
        return x.mul_(3)

    backward = staticmethod(lambda context, g: 7 * g)


class Branches(Function):
    forward = staticmethod(lambda context, x: x.sin() if x.abs().sum() > 0 else x.cos())
    backward = staticmethod(lambda context, g: StraightThrough.apply(4 * g))


class Cube(Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x, y := x**3)
        return y

    backward = staticmethod(lambda context, g: g * torch.atan2(*context.saved_tensors))


class Recomputes(Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(context, g):
        with torch.enable_grad():
            x = context.saved_tensors[0].detach().requires_grad_()
            return grad(x.cos(), x, g)


class InPlaceWithSetup(InPlace):
    forward = staticmethod(lambda x: x.mul_(3))
    setup_context = staticmethod(lambda context, inputs, output: context.mark_dirty(*inputs))


def written(x):
    y, z = x + 1, x - 1
    return InPlace.apply(y) + y, InPlaceWithSetup.apply(z).add_(1) * z


def asks_what_requires_grad(x):
    power, *_, constant = Several.apply(x)
    return power * (2 + constant.requires_grad)


def without_grad(x):
    with torch.no_grad():
        scale = StraightThrough.apply(3 * x)
    return scale * Reversed.apply(x, 2) * x


def hooked(x):
    y, z = x.sin(), x.cos()
    y.register_hook(lambda g: g.clamp(-0.1, 0.1) * z)
    total = y * z
    z.register_hook(lambda g: None)
    return total + y


def swaps_data(x):
    y, z = x.sin(), x.cos()
    y.data = y.data.sign()
    z.data.clamp_(0.2, 0.5)
    w = x + 1
    alias = w.detach()
    alias[0] = x[1]
    w += 1
    return y * z * (w + alias) * x.data


def is_its_own_cast(x):
    y = x.sin()
    earlier = y.exp()
    with torch.no_grad():
        scale = y.float().contiguous().abs()
    return grad((earlier * y.float() * scale).sum(), y, create_graph=True)[0] * y


def second_order(x):
    (slope,) = grad(Cube.apply(x).sum(), x, create_graph=True)
    return slope


FUNCTIONS = {
    "looked up before": StraightThrough.apply,
    "a number": lambda x: Reversed.apply(x.sin(), 0.5) * x,
    "saved": lambda x: Saves.apply(x, x.flip(0)) + Saves.apply(x, x),
    "several": lambda x: [y for y in Several.apply(x, 3) if torch.is_tensor(y)],
    "some unused": lambda x: Several.apply(x)[3],
    "in place": written,
    "without grad": without_grad,
    "asks what requires grad": asks_what_requires_grad,
    "a branch": Branches.apply,
    "in a cond": lambda x: torch.cond(
        x.sum() < 99, lambda: Reversed.apply(x + 1, 2), lambda: -x, ()
    ),
    "autograd inside": Recomputes.apply,
    "twice": second_order,
    "its own cast": is_its_own_cast,
    "hooks": hooked,
    "data": swaps_data,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_gradient_is_pytorchs(name):
    check(Calls(FUNCTIONS[name]), X, fused=name == "saved")


def test_a_function_is_one_node_at_any_size_and_is_saved(tmp_path):
    module = Calls(lambda x: Saves.apply(x, x.flip(0)))
    graph = reloaded(gk.from_torch(module, gk.spec(("B", 3))), tmp_path)
    assert [node.op for node in graph.nodes] == ["slice", "Saves"]
    check(module, X, graph=graph, fused=False)


class Peeks(Function):
    forward = staticmethod(lambda context, x: 2 * x)
    backward = staticmethod(lambda context, g: g if g.sum() > 0 else -g)


class InNumpy(Function):
    forward = staticmethod(lambda context, x, n: torch.from_numpy(np.tile(x.detach().numpy(), n)))
    backward = staticmethod(lambda context, g: (torch.from_numpy(g.numpy()[:, :3] ** 3), None))


class SetsUpInNumpy(Function):
    forward = staticmethod(lambda x: 2 * x)
    backward = staticmethod(lambda context, g: g * context.peak)

    @staticmethod
    def setup_context(context, inputs, output):
        context.peak = output.detach().numpy().max()


@pytest.mark.parametrize(
    "apply", [Peeks.apply, lambda x: InNumpy.apply(x.sin(), 2) * 2, SetsUpInNumpy.apply]
)
def test_a_function_that_cannot_be_traced_is_a_foreign_call(apply):
    graph = check(Calls(apply), X, fused=False)
    names = {"Peeks", "InNumpy", "SetsUpInNumpy"}
    assert {node.op for node in graph.nodes if node.definition.foreign} & names


def test_a_hook_that_cannot_be_followed_refuses_only_the_gradient():
    def clipped(x):
        y = 2 * x
        y[0] = 2 * x[0]
        y.register_hook(lambda g: g / float(g.norm()))
        return y

    graph = gk.from_torch(clipped, X)
    assert_close(graph(X), 2 * X)
    with pytest.raises(gk.GkvizError, match=r"(?s)hook.*backward cannot.*g / float"):
        gk.vjp(graph)


def test_a_parameters_hook_is_followed():
    module = nn.Linear(3, 2)
    module.weight.register_hook(lambda g: g * torch.tensor([1.0, 0.0, 2.0]))
    module(X.detach()).sum().backward()
    _, found = gk.vjp(gk.from_torch(module, X))(X, torch.ones(4, 2))
    assert_close(found["weight"], module.weight.grad)


def test_a_modules_backward_hook_refuses_the_gradient():
    module = nn.Linear(3, 2)
    module.register_full_backward_hook(lambda module, given, g: (2 * given[0],))
    graph = gk.from_torch(module, X)
    assert_close(graph(X), module(X))
    with pytest.raises(gk.GkvizError, match="backward hook"):
        gk.vjp(graph, wrt="input")


def late_hook(x):
    y = 2 * x
    z = y.sin()
    y.register_hook(torch.neg)
    return z


def steps(x):
    x.sum().backward()
    return x.grad


@pytest.mark.parametrize(
    ("function", "line"),
    [
        (late_hook, "register_hook"),
        (steps, r"sum\(\).backward"),
        (lambda x: x.sin().grad_fn.register_hook(print), "grad_fn"),
        (lambda x: torch.func.grad(torch.sum)(x), "func.grad"),
    ],
)
def test_refusals(function, line):
    with pytest.raises(gk.GkvizError, match=rf"test_torch_autograd.py, line \d+: .*{line}"):
        gk.from_torch(function, X)
    assert X.grad is None


class Physics(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1))

    def forward(self, x):
        earlier = x.cos()
        x.requires_grad_(True)
        u = self.net(x * earlier)
        (slope,) = grad(u, x, torch.ones_like(u), create_graph=True)
        (curve,) = grad(slope[:, 0].sum(), x, create_graph=True)
        return (curve[:, :1] + u).square().mean()


class Penalty(Physics):
    def forward(self, x):
        mixed = x.clone()
        score = (self.net(mixed) * x).sum()
        slope, unused = grad(score, [mixed, x.sin()], create_graph=True, allow_unused=True)
        (constant,) = grad(score, self.net[0].bias, retain_graph=True)
        assert unused is None
        return (slope.norm(dim=1) - 1).square().mean() + (constant * self.net[0].bias).sum()


def test_gradients_in_forward(tmp_path):
    torch.manual_seed(0)
    module, x = Physics(), X.detach().clone()
    graph = gk.from_torch(module, x)
    assert not x.requires_grad
    check(module, x, graph=reloaded(graph, tmp_path))
    check(Penalty(), X, fused=False)


def test_a_loop_that_tests_a_gradient():
    def descend(x):
        while (slope := grad(x.square().sum(), x, create_graph=True)[0]).norm() > 2:
            x = x - 0.25 * slope
        return x

    assert len(check(Calls(descend), X, fused=False).guards) > 1


class Blocks(nn.Module):
    def __init__(self, call):
        super().__init__()
        layers = [layer for _ in range(3) for layer in (nn.Linear(3, 3), nn.Tanh())]
        self.layers, self.call = nn.Sequential(*layers), call

    def forward(self, x):
        return self.call(self.layers, x).square().sum()


def activations(graph):
    return sum(value not in graph.weights for value in gk.grad(graph).saved)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("how", [checkpoint, lambda f, x, **k: checkpoint_sequential(f, 2, x, **k)])
def test_a_checkpoint_saves_less(how, reentrant):
    module = Blocks(lambda layers, x: how(layers, x, use_reentrant=reentrant))
    graph = gk.from_torch(module, X)
    module.call = lambda layers, x: layers(x)
    check(module, X, graph=graph, fused=False)
    assert activations(graph) < activations(gk.from_torch(module, X))


def test_a_reentrant_checkpoint_that_pytorch_would_not_differentiate_is_warned_of():
    module = Blocks(lambda layers, x: checkpoint(layers, x, use_reentrant=True))
    with pytest.warns(UserWarning, match="give its weights no gradients"):
        gk.from_torch(module, X.detach())


def test_hugging_faces_checkpoints():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    model = hf.LlamaModel(hf.LlamaConfig(**sizes, vocab_size=9, num_hidden_layers=1)).train()
    model.gradient_checkpointing_enable()
    graph = check(model, torch.tensor([[1, 5, 2]]), use_cache=False, fused=False)
    assert {node.scope[:2] for node in graph.nodes if node.recompute} == {("layers", "0")}
