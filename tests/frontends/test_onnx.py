import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import gkviz as gk
from gkviz.ir.verify import verify


def parse(text, opset=13):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> {text}')


SHAPE_CHAIN = """
model (float[N, T, 6] x) => (float[?, ?] y, int64[2] target, float[N, T, 6] s) {
    shape = Shape(x)
    zero = Constant<value = int64 {0}>()
    one = Constant<value = int64 {1}>()
    two = Constant<value = int64[1] {2}>()
    n = Gather(shape, zero)
    t = Gather(shape, one)
    rows = Mul(n, t)
    listed = Unsqueeze<axes = [0]>(rows)
    end = Constant<value = int64[1] {9223372036854775807}>()
    last = Slice(shape, two, end)
    half = Div(last, two)
    twice = Mul(listed, two)
    target = Concat<axis = 0>(twice, half)
    y = Reshape(x, target)
    s = Softmax<axis = 1>(x)
}"""


def test_shape_arithmetic_folds_and_old_softmax_flattens():
    model = parse(SHAPE_CHAIN, opset=11)
    graph = verify(gk.from_onnx(model))
    assert graph["y"].shape == ("2*N*T", 3)
    x = np.random.default_rng(0).normal(size=(2, 5, 6)).astype("float32")
    wanted = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    for got, want in zip(graph(x), wanted, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-6, strict=True)


LINEAR = (
    "model (float[N, 2] x, float[2] w) => (float[N, 2] y) <float[2] w = {2, 3}> { y = Mul(x, w) }"
)


def test_weights_are_parameters_that_can_be_replaced(tmp_path):
    path = tmp_path / "my model.ONNX"
    onnx.save(parse(LINEAR), path, format="protobuf")
    graph, x, w = gk.load(path), np.ones((1, 2), "f"), np.array([5, 7], "f")
    assert [value.name for value in graph.inputs] == ["x"]
    assert graph(x)[0].tolist() == [[2, 3]]
    assert graph.run({"x": x, "w": w})[0].tolist() == [[5, 7]]
    assert graph.with_parameters({"w": w})(x)[0].tolist() == [[5, 7]]
    assert graph.parameters["w"].tolist() == [2, 3]
    with pytest.raises(gk.GkvizError, match=r"w must be float32\[2\]"):
        graph.with_parameters({"w": x})
    _, grads = gk.grad(gk.trace(lambda x: graph(x)[0].sum(), x))(x * 4)
    assert {name: g.tolist() for name, g in grads.items()} == {"w": [4, 4]}


def test_repeated_and_clashing_node_names_stay_apart():
    model = parse("model (float[2] x) => (float[2] c) { a = Exp(x) b = Neg(a) c = Identity(b) }")
    model.graph.node[0].name = model.graph.node[1].name = "c"
    graph = verify(gk.from_onnx(model))
    assert graph["c"] is graph["b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m (float[2] x) => (float[2] y) { y = Exp(a) a = Exp(y) }", "has a cycle"),
        (
            "m (float[2] x, float[3] z) => (float[2] y) { y = Add(x, z) }",
            "(?s)2 and 3 do not broadcast.*Add node y",
        ),
        ("m (float[2] x) => (float[2] y) { y = Exp<mode = 1>(x) }", "no attribute mode"),
    ],
)
def test_a_model_that_cannot_be_imported_says_why(text, message):
    with pytest.raises(gk.GkvizError, match=message):
        gk.from_onnx(parse(text))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("missing.onnx", None, "no such file"),
        ("empty.onnx", b"", "is empty"),
        ("page.onnx", b"<!doctype html><html>", "an HTML page"),
        ("cut.onnx", parse(LINEAR).SerializeToString()[:40], "truncated"),
        ("model.h5", b"x", "is text"),
    ],
)
def test_a_bad_file_says_why(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(gk.GkvizError, match=message):
        gk.load(tmp_path / name)
