import types
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import gkviz as gk
from gkviz.ir.verify import verify
from gkviz.runtime.interpreter import Interpreter
from tests.models import HEADS, WIDTH, transformer_loss, transformer_params

X = np.ones((2, 3), "float32")


def torch_transformer_loss(p, x):
    B, T, D = x.shape
    qkv = F.layer_norm(x, (D,), p["g1"], p["b1"]) @ p["qkv"]
    q, k, v = (part.reshape(B, T, HEADS, -1).transpose(1, 2) for part in qkv.chunk(3, -1))
    mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    x = x + mixed.transpose(1, 2).reshape(B, T, D) @ p["out"]
    h = F.gelu(F.linear(F.layer_norm(x, (D,), p["g2"], p["b2"]), p["up"], p["up_bias"]))
    return (x + h @ p["down"]).square().mean()


@pytest.mark.parametrize(
    "stage", [lambda graph: graph, gk.expand, gk.fuse], ids=["ops", "expanded", "fused"]
)
def test_a_transformer_block_with_symbolic_sizes_matches_pytorch(stage):
    params = transformer_params()
    step = stage(gk.grad(gk.trace(transformer_loss, params, gk.spec(("B", "T", WIDTH)))))
    verify(getattr(step, "graph", step))
    for shape in [(2, 5), (3, 1), (1, 8)]:
        x = np.random.default_rng(1).normal(size=(*shape, WIDTH)).astype("float32")
        arrays = {f"params.{name}": array for name, array in params.items()} | {"x": x}
        tensors = {name: torch.tensor(array, requires_grad=True) for name, array in arrays.items()}
        want = torch_transformer_loss({n: tensors[f"params.{n}"] for n in params}, tensors["x"])
        want.backward()
        loss, grads = step(params, x)
        np.testing.assert_allclose(loss, want.item(), rtol=1e-5)
        assert grads.keys() == tensors.keys()
        for name, tensor in tensors.items():
            np.testing.assert_allclose(
                grads[name], tensor.grad.numpy(), rtol=1e-4, atol=1e-4, strict=True
            )


def test_values_are_freed_after_their_last_use_and_the_array_module_is_a_parameter():
    made, most_alive = [], 0

    def tanh(x):
        nonlocal most_alive
        most_alive = max(most_alive, sum(array() is not None for array in made))
        result = np.tanh(x)
        made.append(weakref.ref(result))
        return result

    def chain(x):
        for _ in range(20):
            x = gk.tanh(x)
        return x

    graph = gk.trace(chain, X)
    module = types.SimpleNamespace(asarray=np.asarray, tanh=tanh)
    Interpreter(module, {}, gk.key(0)).run(graph, {graph.inputs[0]: X}, ())
    assert (len(made), most_alive) == (20, 1)


def test_results_share_memory_with_nothing():
    def model(x):
        y = x + 1
        return x, x.T, y, y, y[0], gk.broadcast_to(x[0], (2, 3)), np.ones(3)

    results = gk.trace(model, X)(X)
    for i, result in enumerate(results):
        assert result.flags.writeable
        assert not any(np.shares_memory(result, other) for other in (X, *results[:i]))


def test_a_scalar_result_is_a_zero_dimensional_array():
    for result in (gk.sum(X), gk.trace(lambda x: x.sum(), X)(X), gk.exp(0.0)):
        assert (type(result), result.shape) == (np.ndarray, ())


def test_awkward_arrays_are_read_as_they_are():
    graph = gk.trace(lambda x: x * 2, X)
    frozen = np.broadcast_to(np.float32(1), (2, 3))
    for x in (frozen, np.asfortranarray(X), X.astype(">f4"), X.tolist(), torch.ones(2, 3)):
        np.testing.assert_array_equal(graph(x), X * 2, strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f(X), "called without y"),
        (lambda f: f(X, X, X), "takes 2 arguments"),
        (lambda f: f(X, x=X), "x was given twice"),
        (lambda f: f(X, X, z=X), "no input or parameter called 'z'"),
        (lambda f: f(X.astype("float64"), X), r"x must be float32\[B, 3\], but is float64\[2, 3\]"),
        (lambda f: f(X[0], X), r"but is float32\[3\]"),
        (lambda f: f(X.T, X), r"but is float32\[3, 2\]"),
        (lambda f: f(X, X[:1]), "B is 2 in x"),
        (lambda f: f(X, "text"), "y must be .* not an array of numbers"),
        (lambda f: f(X, None), "y must be .* not an array of numbers"),
        (lambda f: f(X, gk.spec((2, 3))), "a spec has no data"),
        (lambda f: f(X, X, backend="tpu"), "'tpu' is not available"),
        (lambda f: f(X, X, key=3), "key=3 is not a key"),
    ],
)
def test_a_wrong_call_is_refused_with_the_line(call, message):
    graph = gk.trace(lambda x, y: x + y, gk.spec(("B", 3)), gk.spec(("B", 3)))
    for runnable in (graph, gk.fuse(graph)):
        with pytest.raises(gk.GkvizError, match=f"(?s){message}.*test_interpreter.py, line"):
            call(runnable)


def test_an_unknown_rank_is_checked_when_it_becomes_known():
    graph = gk.trace(lambda x: gk.sum(x @ X, axis=-1), gk.spec(None))
    assert graph.outputs[0].shape is None
    assert graph(np.ones((5, 4, 2), "f")).shape == (5, 4)
    with pytest.raises(gk.GkvizError, match=r"(?s)matmul.*3 is not 2.*x @ X"):
        graph(X)
