"""Nodes that ONNX Runtime or the reference evaluator runs, against whole models in ONNX Runtime."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import gkviz as gk
from gkviz.frontends.onnx.runtimes import RuntimeCall
from gkviz.ir.opaque import why_opaque
from gkviz.ir.verify import verify
from tests.frontends.onnx.checks import assert_as_in_onnxruntime, normal, one_node, parse

ROIS = np.float32([[0, 0, 3, 3], [1, 0.5, 2, 3]]), np.array([0, 0])
YES, NO = np.array(True), np.array(False)


@pytest.fixture(params=["ONNX Runtime", "ONNX's reference evaluator"])
def library(request, monkeypatch):
    if request.param != "ONNX Runtime":
        monkeypatch.setitem(sys.modules, "onnxruntime", None)  # the oracle has imported it already
    return request.param


def foreign(graph):
    assert not graph.opaque_nodes
    return {
        node.op: node.definition.foreign.library for node in graph.nodes if node.definition.foreign
    }


ALIGNED = """m (float[1, 2, H, 4] x, float[R, 4] rois, int64[R] batch) => (float[7, ?, ?, ?] y) {
    e = Exp(x)
    pooled = RoiAlign<output_height = 2, output_width = 3>(e, rois, batch)
    y = Mul(pooled, pooled)
}"""


@pytest.mark.parametrize("opset", [10, 16])  # a default differs between them
def test_an_op_without_a_converter_runs_and_keeps_its_sizes(library, opset):
    given = normal(1, 2, 4, 4), *ROIS
    graph = assert_as_in_onnxruntime(parse(ALIGNED, opset), *given, fused=True)
    assert foreign(graph) == {"RoiAlign": library}
    assert graph["y"].shape == ("R", 2, 2, 3)
    np.testing.assert_array_equal(graph.bind(R=2, H=4)(*given)[0], graph(*given)[0])


def test_a_gradient_through_one_names_it_and_one_after_it_does_not():
    text = """m (float[1, 2, 4, 4] x, float[2, 4] rois, int64[2] batch, float w) => (y) {
        pooled = RoiAlign(x, rois, batch) scaled = Mul(pooled, w)
        y = ReduceSum<keepdims = 0>(scaled) }"""
    graph = gk.from_onnx(parse(text, 16))
    with pytest.raises(gk.GkvizError, match=r"(?s)RoiAlign.*ONNX Runtime has no gradient"):
        gk.grad(graph, wrt=["x"])
    (y,), grads = gk.grad(graph, wrt=["w"])(normal(1, 2, 4, 4), *ROIS, np.float32(2))
    np.testing.assert_allclose(grads["w"], y / 2, rtol=1e-6)


def test_neither_importing_nor_fusing_nor_a_saved_file_runs_one(monkeypatch, tmp_path):
    monkeypatch.setattr(RuntimeCall, "__call__", lambda *_: pytest.fail("it ran"))
    text = """m () => (y) <int64 a = {4}, int64 b = {16}, int64 c = {8000}> {
        low = Constant<value_float = 0.0>() high = Constant<value_float = 4000.0>()
        y = MelWeightMatrix(a, b, c, low, high) }"""
    graph = gk.from_onnx(parse(text, 17))
    assert len(gk.fuse(graph).kernels) == len(foreign(graph)) == 1
    graph.save(tmp_path / "m.gkviz")
    with pytest.raises(gk.GkvizError, match="a saved file runs no foreign call"):
        gk.load(tmp_path / "m.gkviz")()


def test_what_a_converter_refuses_at_the_call_is_foreign_until_it_is_saved(library, tmp_path):
    text = """m (int32[1, 4] x, int64[2] sizes) => (y) {
        y = Resize<mode = "linear">(x, "", "", sizes) }"""
    graph, given = gk.from_onnx(parse(text)), (np.int32([[0, 8, 16, 24]]), np.array([1, 2]))
    for run in (graph, gk.fuse(graph)):
        np.testing.assert_array_equal(run(*given)[0], np.int32([[4, 20]]), strict=True)
    graph.save(tmp_path / "m.gkviz")
    with pytest.raises(gk.GkvizError, match="how interpolated integers are rounded"):
        gk.load(tmp_path / "m.gkviz")(*given)


def test_a_size_that_the_data_defines_and_an_output_that_is_left_out():
    text = """m (float[N] x) => (float[N] y, int64[N] counts) {
        values, places, counts = com.microsoft.Unique(x) y = Exp(values) }"""
    graph = assert_as_in_onnxruntime(parse(text), np.float32([2, 1, 2, 3]), fused=True)
    assert (graph["y"].shape, graph["places"].shape) == (("n",), ("N",))
    x, w = normal(3, 1, 2), normal(1, 8, 2)
    attrs = {"hidden_size": 2, "clip": 0.5}
    model = one_node("LSTM", 14, [x, w, w + 1, None, None, normal(1, 1, 2)], attrs, ["", "h"])
    assert foreign(assert_as_in_onnxruntime(model, x)) == {"LSTM": "ONNX Runtime"}


def test_a_contrib_op_has_onnxruntimes_types_and_is_opaque_without_it(monkeypatch):
    text = """m (float[B, T, 8] q, float[B, 1, P, 8] k, int32[B] last, int32 total)
        => (y, keys, values) {
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(
            q, q, q, k, k, last, total) }"""
    given = normal(1, 1, 8), normal(1, 1, 3, 8), np.int32([3]), np.array(4, "int32")
    assert assert_as_in_onnxruntime(parse(text), *given, fused=True)["y"].shape == ("B", "T", 8)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(gk.GkvizError, match="pip install onnxruntime"):
        gk.from_onnx(parse(text))(*given)


def test_an_operand_of_unknown_rank_and_an_error_that_names_the_node(library):
    text = (
        """m (float[4] x, int64[K] shape) => (y) { r = Reshape(x, shape) y = BitCast<to = 6>(r) }"""
    )
    (y,) = gk.fuse(gk.from_onnx(parse(text, 26)))(normal(4), np.array([2, 1, 2]))
    np.testing.assert_array_equal(y, normal(4).view("int32").reshape(2, 1, 2), strict=True)
    text = "m (float[4] x, int64 i) => (y) { parts = SplitToSequence(x) y = SequenceAt(parts, i) }"
    with pytest.raises(gk.GkvizError, match=rf"(?s){library} fails on it.*SequenceAt node y"):
        gk.from_onnx(parse(text))(normal(4), np.array(9))


PASSED_ON = {
    "sequence": """parts = SplitToSequence<axis = 1>(x) same = Identity(parts)
        fewer = SequenceErase(same) y = ConcatFromSequence<axis = 0>(fewer)""",
    "optional": "some = Optional(x) y = OptionalGetElement(some)",
    "nothing": """none = Optional<type = float[2]>() has = OptionalHasElement(none)
        n = Neg(x) y = Where(has, x, n)""",
    "strings": "words = Cast<to = 8>(x) turned = Transpose(words) y = Cast<to = 1>(turned)",
    "branch": """s = If(c) <then_branch = a () => (p) { p = SequenceConstruct(x) },
            else_branch = b () => (q) { t = Transpose(x) q = SequenceConstruct(t, t) }>
        y = ConcatFromSequence<axis = 0>(s)""",
    "loop": """first = SequenceConstruct(x)
        all = Loop(trips, c, first) <body = g (int64 i, bool go, s) => (bool on, t) {
            on = Identity(go)
            last = ConcatFromSequence<axis = 0>(s) e = Sin(last) t = SequenceInsert(s, e) }>
        y = ConcatFromSequence<axis = 0>(all)""",
    "inserted": """n = Neg(x) one = SequenceConstruct(x) end = SequenceLength(one)
        two = SequenceInsert(one, n, end) y = ConcatFromSequence<axis = 0>(two)""",
}


@pytest.mark.parametrize("case", PASSED_ON)
def test_other_types_pass_between_calls_and_stop_no_gradient_silently(library, case):
    head = "m (float[N, 3] x, bool c) => (y) <int64 trips = {2}, bool yes = {1}>"
    model, x = parse(f"{head} {{ {PASSED_ON[case]} }}", 18), np.float32([[1, 2, 3], [4, 5.5, 6]])
    for flag in (YES, NO):
        graph = assert_as_in_onnxruntime(model, x, flag, fused=True)
    assert set(foreign(graph).values()) == {library}
    if case != "nothing":
        with pytest.raises(gk.GkvizError, match="it is a foreign call"):
            gk.vjp(graph, wrt=["x"])


def test_a_loop_that_stacks_strings_is_one_call_which_the_reference_would_get_wrong(monkeypatch):
    model = parse("""m (float[2, 3] x, int64 trips, bool c) => (y) {
        words = Loop(trips, c) <body = g (int64 i, bool go) => (bool on, string[?, ?] w) {
            on = Identity(go) e = Floor(x) w = Cast<to = 8>(e) }>
        y = Cast<to = 1>(words) }""")
    graph = assert_as_in_onnxruntime(model, normal(2, 3), np.array(4), YES, fused=True)
    assert (list(foreign(graph)), graph["y"].shape) == (["Loop", "Cast"], ("n", 2, 3))
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert [node.op for node in gk.from_onnx(model).opaque_nodes] == ["Loop"]


def test_a_subgraph_that_captures_values_and_calls_a_function():
    model = parse(
        """m (float[3, 2] x, float[2] w) => (y) { y = my.Rows<slope = 0.5>(x, w) }
        <domain: "my", opset_import: ["" : 18, "my" : 1]> Rows <slope> (x, w) => (y) {
            rows = SplitToSequence(x)
            mapped = SequenceMap(rows) <body = g (float[1, 2] row) => (float[1, 2] z) {
                h = Mul(row, w) z = my.Leaky<slope: float = @slope>(h) }>
            y = ConcatFromSequence<axis = 0>(mapped) }
        <domain: "my", opset_import: ["" : 18]>
        Leaky <slope> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }""",
        18,
    )
    graph, x, w = verify(gk.from_onnx(model)), normal(3, 2), normal(2)
    np.testing.assert_allclose(graph(x, w)[0], np.maximum(x * w, x * w / 2))


@pytest.mark.parametrize("place", ["small", "large", "external"])
def test_weights_of_four_bits(library, tmp_path, place):
    rows = 3 if place == "small" else 2**18 + 1
    weights = np.random.default_rng(0).integers(-8, 8, (rows, 3))
    model = parse("m (float scale) => (y) { y = DequantizeLinear(w, scale) }", 21)
    model.graph.initializer.append(numpy_helper.from_array(weights.astype(ml_dtypes.int4), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=place == "external")
    graph, scale = gk.load(tmp_path / "m.onnx"), np.float32(0.5)
    assert foreign(graph) == {"DequantizeLinear": library}
    np.testing.assert_array_equal(graph(scale)[0], weights / 2)
    with pytest.raises(gk.GkvizError, match="stands in for int4"):
        graph.with_parameters({"w": np.full((rows, 3), 9, "int8")})(scale)


def test_four_bits_between_two_calls_and_stored_strings(library):
    text = """m (float[N] x, int64[2] i) => (y, z)
        <float s = {0.5}, string[3] words = {"1", "2.5", "7"}> {
        q = QuantizeLinear<output_dtype = 22>(x, s) y = DequantizeLinear(q, s)
        picked = Gather(words, i) z = Cast<to = 1>(picked) }"""
    graph = gk.from_onnx(parse(text, 21))
    assert (graph["q"].shape, graph["y"].shape, graph["z"].shape) == (("N",), ("N",), (2,))
    y, z = gk.fuse(graph)(np.float32([-9, 1.1, 9]), np.array([2, 1]))
    assert (y.tolist(), z.tolist()) == ([-4, 1, 3.5], [7, 2.5])


def test_random_ones_draw_from_the_key():
    text = """m (float[N, 4] x, bool training) => (y, z, classes) <float ratio = {0.25}> {
        y = Dropout(x, ratio, training) z = Dropout(x, ratio, training)
        classes = Multinomial<sample_size = 2>(x) }"""
    graph, x = gk.from_onnx(parse(text)), np.ones((1000, 4), "float32")
    first, again, other = (graph(x, YES, key=gk.key(seed)) for seed in (0, 0, 1))
    for a, b, c in zip(first, again, other, strict=True):
        assert np.array_equal(a, b)
        assert not np.array_equal(a, c)
    y, z, classes = first
    assert not np.array_equal(y, z)
    np.testing.assert_allclose(
        [(y == 0).mean(), y.mean(), classes.mean()], [0.25, 1, 1.5], atol=0.1
    )
    np.testing.assert_array_equal(graph(x, NO)[0], x)


def test_no_call_loads_what_a_model_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "keys.bin").write_bytes(np.int64([1, 2]).tobytes())
    keys = onnx.TensorProto(dims=[2], data_type=onnx.TensorProto.INT64)
    keys.data_location = keys.EXTERNAL
    keys.external_data.add(key="location", value="keys.bin")
    encoder = {"keys_tensor": keys, "values_int64s": [3, 4]}
    models = [
        one_node("ai.onnx.ml::LabelEncoder", 18, [np.int64([1])], encoder),
        one_node(
            "com.microsoft::EPContext",
            18,
            [normal(2)],
            {"ep_cache_context": "keys.bin", "embed_mode": 0},
        ),
        parse(f"""m (float[2] x) => (y) {{ s = Cast<to = 8>(x)
            t = StringNormalizer<locale = "{tmp_path}">(s) y = Cast<to = 1>(t) }}"""),
    ]
    models[0].opset_import.append(helper.make_opsetid("ai.onnx.ml", 4))
    for model in models:
        (node,) = gk.from_onnx(model).opaque_nodes
        assert "may not load the files or code that a model names" in why_opaque(node)


def test_onnxruntime_is_loaded_only_for_a_foreign_call_and_with_its_telemetry_off():
    script = """if True:
        import os, sys, onnx.parser, gkviz as gk
        head = '<ir_version: 10, opset_import: ["" : 18, "my" : 1]> m (float[2] x) => (y) '
        for op in ("Relu", "my.Magic", "Multinomial"):
            gk.from_onnx(onnx.parser.parse_model(head + "{ y = %s(x) }" % op))
            print("onnxruntime" in sys.modules, os.environ.get("ORT_DISABLE_TELEMETRY"))"""
    env = {name: value for name, value in os.environ.items() if not name.startswith("ORT_")}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=env)
    assert done.stdout.splitlines() == ["False None", "False None", "True 1"], done.stderr


def test_a_matrix_of_four_bits_and_a_classifier():
    packed = np.random.default_rng(0).integers(0, 256, (3, 1, 16), "uint8")
    x, attrs = normal(2, 32), {"K": 32, "N": 3, "bits": 4, "block_size": 32}
    model = one_node("com.microsoft::MatMulNBits", 21, [x, packed, normal(3)], attrs)
    assert assert_as_in_onnxruntime(model, x, fused=True)["y"].shape == (2, 3)
    attrs = {"coefficients": normal(96), "intercepts": normal(3), "classlabels_ints": [5, 6, 7]}
    model = one_node("ai.onnx.ml::LinearClassifier", 21, [x], attrs, ["label", "scores"])
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    assert "LinearClassifier" in gk.explore(assert_as_in_onnxruntime(model, x)).to_svg()
