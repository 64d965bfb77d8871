import numpy as np
import pytest
import torch

import gkviz as gk
from gkviz.errors import GradientError
from gkviz.ir.verify import verify
from tests.ops.harness import normal
from tests.transforms.checks import EXAMPLES, PROGRAMS, assert_close, differences, every_form, ops

X, W = EXAMPLES[0], normal(2, 3)
MODES = ["reverse", "forward"]


@pytest.mark.parametrize("name", PROGRAMS)
def test_both_modes_give_the_differences(name, tmp_path):
    graph = gk.trace(PROGRAMS[name], X)
    for mode in MODES:
        for runnable in every_form(gk.jacobian(graph, mode=mode), tmp_path):
            y, found = runnable(X)
            assert_close((y, found["x"]), (graph(X), differences(graph, X)))
    first = gk.jacobian(graph)
    want = differences(lambda x: first(x)[1]["x"], X)
    assert_close(gk.fuse(verify(gk.hessian(graph)))(X)[1]["x"]["x"], want, 1e-5)


def layer(x, w, unused):
    h = np.tanh(w @ x)
    return np.outer(h, x), h.argmax()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("sizes", [(3, 2), ("N", "M")])
def test_each_block_has_the_axes_of_the_output_and_then_of_the_input(mode, sizes):
    n, m = sizes
    graph = gk.trace(layer, *(gk.spec(shape, "float64") for shape in [(n,), (m, n), ()]))
    outputs, found = gk.jacobian(graph, ["x", "w", "unused", "h"], mode)(X, W, 1.0)
    assert_close(outputs, layer(X, W, 1.0))
    assert_close(found["x"], differences(lambda x: layer(x, W, 0)[0], X))
    assert_close(found["w"], differences(lambda w: layer(X, w, 0)[0], W))
    assert_close(found["h"], np.einsum("ik,j->ijk", np.eye(2), X))
    assert_close(found["unused"], np.zeros((2, 3)))


def test_a_hessian_has_the_blocks_of_pytorch():
    graph = gk.hessian(gk.trace(lambda x, w: np.tanh(w @ x).prod(), X, W))
    tensors = torch.tensor(X), torch.tensor(W)
    want = torch.autograd.functional.hessian(lambda x, w: torch.tanh(w @ x).prod(), tensors)
    found = graph(X, W)[1]
    assert_close(
        [found[a][b] for a in "xw" for b in "xw"], [h.numpy() for row in want for h in row]
    )


@pytest.mark.parametrize("mode", MODES)
def test_the_function_runs_once_and_the_sweep_is_no_loop(mode):
    graph = gk.jacobian(gk.trace(lambda x: np.tanh(W @ x), X), mode=mode)
    assert (ops(graph).count("tanh"), graph["tanh"].shape, graph.depth) == (1, (2,), 0)
    assert graph.outputs[1] is graph["x_jacobian"]


@pytest.mark.parametrize("mode", MODES)
def test_an_output_may_have_a_size_that_the_data_defines(mode):
    graph = gk.jacobian(gk.trace(lambda x: x[x > 0] ** 2, X), mode=mode)
    assert_close(graph(X)[1]["x"], np.diag(2 * X)[X > 0])


@pytest.mark.parametrize("mode", MODES)
def test_a_block_has_the_dtype_of_its_input(mode):
    x = X.astype("float32")
    found = gk.jacobian(gk.trace(lambda x, w: w @ x, x, W), mode=mode)(x, W)[1]
    assert [j.dtype.name for j in found.values()] == ["float32", "float64"]


@pytest.mark.parametrize("mode", MODES)
def test_one_too_large_is_refused_with_its_size(mode):
    x = np.ones(10**6, "float32")
    graph = gk.jacobian(gk.trace(lambda x: np.sin(x), x), mode=mode)
    for runnable in (graph, gk.fuse(graph)):
        with pytest.raises(
            gk.GkvizError, match=r"x_jacobian: float32\[1000000, 1000000\].* 3.64 TiB"
        ):
            runnable(x)


def test_bad_input_is_named():
    graph = gk.trace(lambda x, i: x * i, X, np.array(2))
    with pytest.raises(GradientError, match=r"no mode 'foward'[^$]*'forward'"):
        gk.jacobian(graph, mode="foward")
    for transform in (gk.jacobian, gk.hessian):
        with pytest.raises(GradientError, match=r"i: int64\[\] has no gradient"):
            transform(graph, "i")
        with pytest.raises(GradientError, match="not argmax: int64"):
            transform(gk.trace(np.argmax, X))


def test_a_hessian_for_an_inner_value_is_that_for_a_nudge_to_it():
    def f(x, nudge):
        h = np.tanh(W @ x) + nudge if nudge is not None else np.tanh(W @ x)
        return np.sin(h.prod() * x)

    want = gk.hessian(gk.trace(f, X, np.zeros(2)))(X, np.zeros(2))[1]
    found = verify(gk.hessian(gk.trace(f, X, None), ["x", "h"]))(X)[1]
    assert_close(
        [list(row.values()) for row in found.values()],
        [list(row.values()) for row in want.values()],
    )


def test_the_blocks_of_a_hessian_are_told_apart_whatever_their_names():
    found = gk.hessian(lambda a, a_a: a * a_a**2)(2.0, 3.0)[1]
    assert found == {"a": {"a": 0, "a_a": 6}, "a_a": {"a": 6, "a_a": 4}}


def test_a_jacobian_undoes_no_transpose_or_reshape():
    graph = gk.jacobian(gk.trace(lambda x: np.tanh(W @ x), X))
    assert ops(graph) == ["matmul", "tanh", "unit_vectors", "mul", "sub", "mul", "matmul"]
