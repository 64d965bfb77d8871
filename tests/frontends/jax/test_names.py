"""Names, scopes, lines and composites, which come from the tracebacks that JAX records."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

import gkviz as gk
from tests.frontends.jax.checks import assert_close

X = np.random.default_rng(3).normal(size=(3, 3)).astype("float32")


def scopes(graph):
    return list(dict.fromkeys("/".join(node.scope) for node in graph.nodes if node.scope))


def attend(x):
    return jax.nn.softmax(x @ x.T)


def network(x):
    weights = attend(x)
    with jax.named_scope("mix"):
        h = jnp.einsum("ij,kj->ik", weights, x) + 1
    for _ in range(2):
        h = jax.nn.gelu(h)
    top, rest = jnp.split(h, [1])
    return jax.jit(lambda y: jax.nn.relu(y - top))(rest)


def test_a_call_of_jax_nn_is_one_node_and_values_have_the_users_names():
    graph = gk.from_jax(network, X)
    ops = "transpose matmul softmax einsum add gelu gelu slice slice sub relu"
    assert [node.op for node in graph.nodes] == ops.split()
    assert graph["weights"] is graph.nodes[2].outputs[0]
    assert [graph[name].shape for name in ("h", "top", "rest")] == [(3, 3), (1, 3), (2, 3)]
    assert scopes(graph) == ["mix"]
    assert graph.nodes[2].source.text == "return jax.nn.softmax(x @ x.T)"
    assert graph.nodes[-1].source.text.startswith("return jax.jit(")


def test_a_derivative_does_not_take_the_name_of_its_value():
    def loss(x):
        wave = jnp.sin(x)
        return wave.sum()

    assert "wave" not in gk.from_jax(jax.grad(loss), X)
    assert gk.from_jax(jax.value_and_grad(loss), X).nodes[0].outputs[0].name != "cos"


def test_a_loop_names_its_carries_and_results():
    def total(xs):
        def add(running, row):
            more = running + row
            return more, running

        last, before = jax.lax.scan(add, xs[0], xs)
        return before * last

    graph = gk.from_jax(total, X)
    (body,) = graph.nodes_by_name["last"].regions
    assert [value.name for value in (*body.inputs, *body.outputs)] == [
        "running",
        "row",
        "more",
        "running",
    ]
    assert graph["before"].shape == (3, 3)


class Block(nn.Module):
    @nn.compact
    def __call__(self, x):
        normed = nn.LayerNorm()(x)
        return self.project(normed)

    def project(self, x):
        return nn.Dense(3)(x)


class Stack(nn.Module):
    @nn.compact
    def __call__(self, x):
        for _ in range(2):
            x = Block()(x)
        return nn.Dense(1, name="head")(x)


def test_linen_modules_are_scopes():
    params = jax.eval_shape(Stack().init, jax.random.key(0), X)["params"]
    graph = gk.from_jax(lambda params, x: Stack().apply({"params": params}, x), params, X)
    layers = [f"Block_{i}/{layer}_0" for i in (0, 1) for layer in ("LayerNorm", "Dense")]
    assert scopes(graph) == [*layers, "head"]
    (product,) = graph.readers[graph["params.Block_0.Dense_0.kernel"]]
    assert (product.inputs[0].name, product.source.text) == ("normed", "return nn.Dense(3)(x)")


def test_other_layers_are_numbered_by_their_class():
    layer = nnx.Linear(3, 3, rngs=nnx.Rngs(0))
    model = nnx.Sequential(layer, nnx.Sequential(layer, layer), nnx.tanh, layer)
    graph = gk.from_jax(lambda x: model(x), X)
    inner = ["Sequential_0/Linear_0", "Sequential_0/Linear_1"]
    assert scopes(graph) == ["Linear_0", *inner, "Linear_1"]
    assert_close(graph(X), model(X))
