import numpy as np
import pytest
import torch

import gkviz as gk
from gkviz.debug.comparing import divergence
from tests.models import transformer_loss, transformer_params

X = np.random.default_rng(0).normal(size=(8, 16)).astype("float32")


def compared(a, b, *args, **options):
    return gk.compare(gk.trace(a, *args), gk.trace(b, *args), *args, **options)


def network(activation):
    def model(x):
        z = x * 2 + 1
        h = activation(z)
        return (h * h).sum(axis=1)

    return model


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_a_training_step_agrees_with_its_plan(dtype):
    params = {name: w.astype(dtype) for name, w in transformer_params().items()}
    x = X.reshape(2, 4, 16).astype(dtype)
    step = gk.grad(gk.trace(transformer_loss, params, x))
    finding = gk.compare(step, gk.fuse(step), params, x=x)
    assert finding.ok, finding


def test_a_result_that_is_all_rounding_error_agrees_but_a_tiny_one_is_judged():
    step = gk.grad(gk.trace(lambda x: gk.layer_norm(x, (16,)).mean(), X))
    assert gk.compare(step, gk.fuse(step), X)
    assert not compared(lambda x: x * 1e-9, lambda x: x * 2e-9, X)


def test_random_graphs_share_one_key():
    graph = gk.trace(lambda x: gk.dropout(x, 0.5), X)
    assert gk.compare(graph, gk.fuse(graph), X)


@pytest.mark.parametrize("budget", [1, 1 << 20])
@pytest.mark.parametrize("prepare", [lambda graph: graph, gk.fuse])
def test_the_first_differing_value_is_named(prepare, budget, monkeypatch):
    monkeypatch.setattr(divergence, "_KEPT_BYTES", budget)
    a, b = gk.trace(network(gk.tanh), X), prepare(gk.trace(network(gk.sin), X))
    finding = gk.compare(a, b, X)
    assert (finding.ok, finding.thing, finding.node.name) == (False, b, "h")
    z = (X * 2 + 1)[finding.index]
    numbers = finding.title.rstrip(".").split(" is ")[-1].split(" against ")
    assert list(map(float, numbers)) == pytest.approx([np.tanh(z), np.sin(z)], rel=1e-5)


def test_the_first_differing_element_is_named():
    bump = np.zeros_like(X)
    bump[5, 7] = 0.1
    finding = compared(network(lambda z: z + 0 * bump), network(lambda z: z + bump), X)
    assert (finding.node.name, finding.index) == ("h", (5, 7))


def test_made_up_names_that_shift_mislead_nobody():
    def a(x):
        return gk.tanh((x + 1) + 2) + 3

    def b(y):
        return gk.sin(((y + 0) + 1) + 2) + 3

    assert compared(a, b, X).node.op == "sin"


def test_namesakes_that_differ_are_no_fault_if_what_follows_agrees():
    def a(x, end=gk.tanh):
        h = x * 2
        y = h * 4
        return end(y)

    def b(x, end=gk.tanh):
        h = x * 4
        y = h * 2
        return end(y)

    assert compared(a, b, X)
    assert compared(a, lambda x: b(x, gk.sin), X).node.op == "sin"


def test_types_and_counts_of_results():
    assert "float32[8] in the first and float32[16]" in repr(
        compared(lambda x: x.sum(1), lambda x: x.sum(0), X)
    )
    assert compared(lambda x: -x, lambda x: -x.astype("float64"), X).node is not None
    assert not compared(lambda x: x, lambda x: (x, x), X)
    assert compared(lambda x: {"a": x, "b": -x}, lambda x: {"b": -x, "a": x}, X)


def test_non_finite_and_whole_numbers():
    x = np.float32([-1, 0, 1])
    assert compared(gk.log, lambda x: gk.log(x * 1), x)
    assert compared(gk.log, lambda x: gk.log(abs(x)), x).index == (0,)
    assert compared(lambda x: 1 / x, lambda x: -1 / -x * gk.where(x == 0, -1, 1), x).index == (1,)
    assert not compared(lambda n: n, lambda n: n + 1, np.array([2**60]))


def test_a_large_mask_does_not_widen_the_tolerance():
    assert not compared(*(lambda x, k=k: gk.where(x > 0, x * k, -1e9) for k in (1.0, 1.1)), X)


def test_tolerances():
    exact, rounded = network(lambda z: z), network(lambda z: z.astype("float16").astype("float32"))
    assert not compared(exact, rounded, X)
    assert compared(exact, rounded, X, rtol=1e-2)
    assert compared(exact, rounded, X, atol=1)
    with pytest.raises(gk.GkvizError, match="not a tolerance"):
        compared(exact, exact, X, rtol=-1)


def test_a_differing_parameter_is_named():
    from onnx import TensorProto, helper, numpy_helper

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, X.shape) for name in "xy")
    nodes = [helper.make_node("Tanh", ["x"], ["t"]), helper.make_node("Mul", ["t", "w"], ["y"])]
    graph = helper.make_graph(nodes, "scaled", [x], [y], [numpy_helper.from_array(X[0], "w")])
    a = gk.from_onnx(helper.make_model(graph))
    spoiled = X[0].copy()
    spoiled[3] = np.nan
    b = a.with_parameters({"w": spoiled})
    for finding in (gk.compare(a, b, X), gk.find_nan(b, X)):
        assert finding.title.startswith("The parameter w")
        assert (finding.node.op, finding.index) == ("mul", (3,))


def test_back_ends_are_checked():
    graph = gk.trace(gk.tanh, X)
    assert gk.compare(graph, graph, X, backend=("numpy", "numpy"))
    for backend in [("numpy", "jax"), ("numpy",)]:
        with pytest.raises(gk.GkvizError, match="backend="):
            gk.compare(graph, graph, X, backend=backend)


@pytest.mark.parametrize("given", [X, torch.from_numpy(X)], ids=["array", "tensor"])
def test_two_precisions_are_compared_by_value_once_a_tolerance_is_given(given):
    def model(x):
        h = x * 4
        e = gk.exp(h)
        return e.sum()

    wide, half = (gk.trace(model, X.astype(dtype)) for dtype in ("float32", "float16"))
    assert "give rtol= or atol=" in repr(gk.compare(wide, half, given))
    assert gk.compare(wide, half, given / 4, rtol=1e-2)
    finding = gk.compare(wide, half, given * 2, rtol=5e-2)
    assert (finding.node.name, np.exp(8.0 * X[finding.index]) > 65504) == ("e", True)


def test_an_input_called_key_is_not_the_random_key():
    graph = gk.trace(lambda query, key: gk.dropout(query @ key.T, 0.0), X, X)
    inlined = gk.trace(lambda q, k: graph(q, key=k), X, X)
    for result in (graph(X, key=X), gk.fuse(graph)(query=X, key=X), inlined(X, X)):
        np.testing.assert_allclose(result, X @ X.T, atol=1e-5)
    assert gk.find_nan(graph, X, key=X) and gk.gradcheck(graph, X, key=X)
    assert gk.compare(graph, gk.fuse(graph), X, key=X) and gk.profile(graph, X, key=X).rows
    with pytest.raises(gk.GkvizError, match="is not a key"):
        graph(X, X, key=X)


def test_results_that_agree_only_by_being_nan_get_no_tick():
    x = np.float32([4, -1, -2])
    graph = gk.trace(gk.sqrt, x)
    finding = gk.compare(graph, gk.fuse(graph), x)
    assert finding.ok
    assert "sqrt[1] and others (2 of 3 elements)" in dict(finding.facts)["Not checked"]
    assert "✓" not in finding._repr_html_()
    assert "✓" in gk.compare(graph, gk.fuse(graph), abs(x))._repr_html_()
