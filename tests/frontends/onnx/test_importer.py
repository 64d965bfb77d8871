import numpy as np
import onnx
import pytest

import gkviz as gk
from gkviz.ir.verify import verify
from tests.frontends.onnx.checks import LINEAR, assert_as_in_onnxruntime, normal, parse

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
    graph = assert_as_in_onnxruntime(parse(SHAPE_CHAIN, opset=11), normal(2, 5, 6))
    assert graph["y"].shape == ("2*N*T", 3)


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


def test_nodes_out_of_order_are_sorted():
    model = parse("m (float[2] x) => (float[2] y) { y = Neg(a) a = Abs(x) }")
    assert gk.from_onnx(model)(np.float32([1, -2]))[0].tolist() == [-1, -2]


DECIDED = """m (float[2, 3, 4] x, int64[2] shape, int64[1] axes) => (float[?] y) {
    flat = Reshape(x, shape)
    squares = Mul(flat, flat)
    y = ReduceSum<keepdims = 0>(squares, axes)
}"""


@pytest.mark.parametrize(("shape", "axis"), [([6, 4], 0), ([0, -1], 1)])
def test_an_input_that_decides_a_shape_waits_for_the_call(tmp_path, shape, axis):
    given = normal(2, 3, 4), np.array(shape), np.array([axis])
    graph = assert_as_in_onnxruntime(parse(DECIDED), *given, fused=True)
    assert (graph["y"].shape, graph["y"].dtype) == (None, "float32")
    step, ones = gk.vjp(graph, wrt=["x"]), np.ones_like(graph(*given)[0])
    step.save(tmp_path / "step.gkviz")
    for run in (step, gk.fuse(step), gk.load(tmp_path / "step.gkviz")):
        np.testing.assert_allclose(run(*given, (ones,))[1]["x"], 2 * given[0], strict=True)


def test_a_shape_that_does_not_fit_blames_its_node():
    with pytest.raises(gk.GkvizError, match="Reshape node flat"):
        gk.from_onnx(parse(DECIDED))(normal(2, 3, 4), np.array([5, 5]), np.array([0]))


def test_names_of_sizes_are_only_names():
    model = parse("""
        m (float["batch size", past] cache, float["batch size", "past + 1"] mask, float["?", -1] z)
        => (float[?, ?] y) { y = Concat<axis = 1>(cache, mask) }""")
    for length in (4, 9):
        graph = assert_as_in_onnxruntime(model, normal(2, 3), normal(2, length), normal(1, 5))
    assert graph["z"].shape == (None, None)
    assert graph.bind(**{"batch size": 2, "past": 3, "past + 1": 4})["y"].shape == (2, 7)


def test_a_name_that_looks_like_arithmetic_is_bracketed_inside_a_size():
    model = parse('m (float["past + 1"] x) => (float[?] y) { y = Concat<axis = 0>(x, x) }')
    graph = gk.from_onnx(model)
    assert [str(graph[name].shape[0]) for name in "xy"] == ["past + 1", "2*(past + 1)"]


FUNCTIONS = """
m (float[N] x) => (float[N] y) { [first] a = my.Twice<slope = 0.5>(x) [second] y = my.Leaky(a) }
<domain: "my", opset_import: ["" : 18, "my" : 1]>
Twice <slope> (x) => (y) { h = my.Leaky<slope: float = @slope>(x) y = Add(h, h) }
<domain: "my", opset_import: ["" : 18]>
Leaky <slope: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }
"""


def test_local_functions_are_inlined_as_scopes():
    graph = verify(gk.from_onnx(parse(FUNCTIONS, 18)))
    assert graph(np.float32([-8, 1]))[0].tolist() == [-2, 2]
    assert [node.scope for node in graph.nodes] == [("first", "Leaky"), ("first",), ("second",)]


def test_unknown_ops_are_drawn_and_listed_in_one_error():
    model = parse("""m (float[N] x, bool c) => (float total) <float[N] y, float[N, 4] h> {
        y = my.Choice(c) <first = g () => (float[N] a) { a = Exp(x) }>
        h = my.Magic<level = 3>(y)
        r = Relu(h)
        u = my.Undeclared(r)
        total = ReduceSum<keepdims = 0>(u)
    }""")
    graph = verify(gk.from_onnx(model))
    assert [graph[name].shape for name in "yhru"] == [("N",), ("N", 4), ("N", 4), None]
    assert graph["x"] in graph.producers[graph["y"]].inputs  # its subgraph reads it
    assert graph.producers[graph["h"]].attrs["level"] == 3
    assert "my::Magic" in gk.explore(graph).to_svg()
    given = normal(2), np.array(True)
    for attempt in (lambda: graph(*given), lambda: gk.fuse(graph)(*given), lambda: gk.vjp(graph)):
        with pytest.raises(gk.GkvizError, match="my::Choice, my::Magic and my::Undeclared"):
            attempt()


def test_strings_and_sequences_do_not_block_the_picture():
    graph = gk.from_onnx(
        parse("""m (string[N] words, float[4] x) => (float[N] y, float[?] part) <int64 i = {0}> {
            y = Cast<to = 1>(words)
            parts = SplitToSequence(x)
            part = SequenceAt(parts, i)
        }""")
    )
    assert [node.op for node in graph.opaque_nodes] == ["input"]
    assert [node.op for node in graph.nodes[1:]] == ["Cast", "SplitToSequence", "SequenceAt"]
    assert graph["y"].shape == ("N",)
    assert "string" in graph["words"].note


def test_an_opset_before_7_is_refused_by_name():
    with pytest.raises(gk.GkvizError, match=r"(?s)opset 6.*version_converter"):
        gk.from_onnx(parse("m (float[2] x) => (float[2] y) { y = Add(x, x) }", 6))


def test_a_batch_norms_statistics_are_not_trained():
    text = """m (float[N, 2] x) => (float[N, 2] y)
        <float[2] s = {2, 3}, float[2] b = {4, 5}, float[2] mean = {1, 2}, float[2] var = {4, 9}> {
            same_mean = Identity(mean)
            h = BatchNormalization(x, s, b, mean, var)
            y = BatchNormalization(h, s, b, same_mean, s)
        }"""
    graph = assert_as_in_onnxruntime(parse(text), normal(3, 2), fused=True)
    assert list(graph.parameters) == ["s", "b"]
    assert graph["var"].shape == (2,)


LOG_SOFTMAX = """m (float[N, 2] x) => (float[N, 2] y{more}) {{
    peak = ReduceMax<axes = [1]>(x)
    shifted = Sub(x, peak)
    e = Exp(shifted)
    total = ReduceSum<axes = [{axis}]>(e)
    normalizer = Log(total)
    y = Sub(shifted, normalizer)
}}"""


def test_a_log_softmax_that_is_spelled_out_keeps_its_digits():
    model = parse(LOG_SOFTMAX.format(more="", axis=1), opset=11)
    graph = assert_as_in_onnxruntime(model, normal(3, 2), fused=True)
    (y,) = graph(np.float32([[5, -25]]))
    np.testing.assert_allclose(y, [[-np.log1p(np.exp(-30)), -30]], rtol=1e-6)
    assert graph["y"] is graph.outputs[0]


@pytest.mark.parametrize(("more", "axis"), [("", 0), (", float[N, 2] e", 1)])
def test_what_only_looks_like_a_log_softmax_stays_as_it_is(more, axis):
    model = parse(LOG_SOFTMAX.format(more=more, axis=axis), opset=11)
    assert len(assert_as_in_onnxruntime(model, normal(3, 2)).nodes) == 6


def test_random_ops_draw_from_the_key():
    model = parse(
        """m (double[N] x) => (double[N] a, float[200, 100] b) {
            a = RandomNormalLike<mean = 3.0, scale = 2.0>(x)
            b = RandomUniform<shape = [200, 100], low = -1.0, high = 5.0>()
        }"""
    )
    graph, x = gk.from_onnx(model), np.zeros(20_000)
    a, b = graph(x, key=gk.key(0))
    assert (a.dtype, b.dtype, b.shape) == ("float64", "float32", (200, 100))
    np.testing.assert_allclose([a.mean(), a.std(), b.min(), b.max()], [3, 2, -1, 5], atol=0.05)
    assert not np.array_equal(a, graph(x, key=gk.key(1))[0])
