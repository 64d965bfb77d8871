"""Sizes that data defines flow through what follows them."""

import numpy as np
import pytest

import gkviz as gk
from tests.frontends.onnx.checks import assert_agrees, normal, parse

MASKED = """m (float[N, 3] x) => (y, column, ones) <float zero = {0}, int64[1] first = {0},
    int64[1] rest = {-1}, int64[1] one = {1}> {
    mask = Greater(x, zero) found = NonZero(mask) places = Transpose(found)
    picked = GatherND(x, places) e = Exp(picked) changed = Neg(e)
    shape = Shape(places) count = Gather(shape, first) target = Concat<axis = 0>(count, one)
    column = Reshape(changed, target) flat = Reshape(column, rest) ones = ConstantOfShape(count)
    y = ScatterND(x, places, flat) }"""


def test_what_follows_a_nonzero_keeps_its_shapes(tmp_path):
    x = normal(4, 3)
    graph = assert_agrees(parse(MASKED), [(x,), (abs(x),), (-abs(x),)], tmp_path)
    assert [graph[name].shape for name in ("found", "column", "ones", "y")] == [
        (2, "n"),
        ("n", 1),
        ("n",),
        ("N", 3),
    ]
    fused = [{node.op for node in kernel.nodes} for kernel in gk.fuse(graph).kernels]
    assert any({"exp", "neg"} <= ops for ops in fused)
    for given in (x, -abs(x)):
        _, column, ones = graph(given)
        _, grads = gk.vjp(graph, wrt=["x"])(given, (np.ones_like(x), column * 0, ones))
        np.testing.assert_allclose(grads["x"], np.where(given > 0, -np.exp(given), 1), rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("y = Compress<axis = 1>(x, keep)", ("N", "n")),
        ("y = Compress(x, keep)", ("n",)),
        ("y = Compress<axis = -1>(x, fixed)", ("N", 2)),
        ("y, a, b, c = Unique<axis = 0, sorted = 0>(x)", ("n", 3)),
        ("a, b, y = Unique<sorted = 0>(x)", ("3*N",)),
        ("y = NonZero(fixed)", (1, 2)),
        ("r = Reshape(x, shape) y = NonZero(r)", None),
        ("r = Reshape(x, shape) y, a = Unique<sorted = 0>(r)", None),
        ("r = Reshape(x, shape) y = Compress<axis = 0>(r, keep)", None),
    ],
)
def test_selections_have_sizes(tmp_path, text, shape):
    model = parse(f"""m (float[N, 3] x, bool[2] keep, int64[2] shape) => (y)
        <bool[3] fixed = {{1, 0, 1}}> {{ {text} }}""")
    x = np.float32([[3, 0, 1], [0, 2, 2], [3, 0, 1]])
    feeds = [(x, np.array(keep), np.array([-1, 1])) for keep in ([False, True], [False, False])]
    assert assert_agrees(model, feeds, tmp_path)["y"].shape == shape
