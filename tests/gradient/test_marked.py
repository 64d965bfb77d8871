"""What an importer marks on a graph: checkpointed blocks and frozen parameters."""

import numpy as np
import pytest

import gkviz as gk
from gkviz.ir.active import current_builder
from gkviz.tracing.tensor import Tensor, example_type, value_of
from tests.ops.harness import assert_all_stages, gradients_of, normal

X, W = normal(4), {"w": normal(4, seed=1), "v": normal(4, seed=2)}


def model(x):
    builder = current_builder()
    for name, array in W.items():
        w = Tensor(builder.parameter(name, example_type(array), array, frozen=name == "w"))
        first = len(builder.nodes)
        x = np.sin(np.sin(x * w))
        builder.recompute_since(first, [value_of(x)])
    return x.sum()


def reopened(graph, folder):
    graph.save(folder / "model.gkviz")
    return gk.load(folder / "model.gkviz")


@pytest.mark.parametrize(
    "passed_on",
    [
        lambda graph, _: graph,
        lambda graph, _: gk.trace(lambda x: graph(x), X),
        lambda graph, _: gk.expand(graph.bind(B=4)).with_parameters({"w": W["w"]}),
        reopened,
    ],
)
def test_the_marks_last(passed_on, tmp_path):
    graph = passed_on(gk.trace(model, gk.spec("B", "float64")), tmp_path)
    step = gk.grad(graph)
    assert graph.trainable == step.trainable == ("v",)
    assert {value.name for value in step.saved} == {"x", "x_1", "v", "w"}
    a, h = X * W["w"], np.sin(np.sin(X * W["w"]))
    g = np.cos(np.sin(h * W["v"])) * np.cos(h * W["v"])
    want = [g * W["v"] * np.cos(np.sin(a)) * np.cos(a) * X, g * h]
    assert_all_stages(step, [X], want, pick=gradients_of)
