"""A node that is copied from an earlier, alike one is what its converter would have made."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import gkviz as gk
from gkviz.frontends.onnx import importer
from gkviz.frontends.onnx.repeats import Conversion
from tests.benchmarks.first_picture import transformer


def model_of(nodes, **stored):
    outputs = [helper.make_empty_tensor_value_info(node.output[0]) for node in nodes]
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["N", 4]) for name in "xy"]
    arrays = [numpy_helper.from_array(np.array(x), name) for name, x in stored.items()]
    graph = helper.make_graph(nodes, "g", inputs, outputs, arrays)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def thrice(op, *operands, **attrs):
    name = f"{op}{operands}{attrs}"
    return [helper.make_node(op, operands, [f"{name}{i}"], **attrs) for i in range(3)]


def nearly_alike():
    nodes = [*thrice("Sub", "x", "x"), *thrice("Sub", "x", "y"), *thrice("Sub", "y", "x")]
    nodes += [*thrice("Softmax", "x", axis=0), *thrice("Softmax", "x", axis=1)]
    nodes += [*thrice("Reshape", "x", "wide"), *thrice("Reshape", "x", "narrow")]
    nodes += [*thrice("Gather", "x", "first", axis=1), *thrice("Gather", "y", "same", axis=1)]
    nodes += [*thrice("Resize", "x", "", "double"), *thrice("Resize", "x", "", "triple")]
    scales = {"double": np.float32([1, 2]), "triple": np.float32([1, 3])}
    return model_of(nodes, wide=[-1, 4], narrow=[-1, 2], first=[0, 2], same=[0, 2], **scales)


def described(graph):
    nodes = [(n.name, n.scope, n.source, [y.note for y in n.outputs]) for n in graph.nodes]
    return str(graph), nodes, graph.constraints, list(graph.parameters), list(graph.values)


@pytest.mark.parametrize("make", [nearly_alike, lambda: transformer(100)])
def test_the_graph_is_the_one_that_converting_each_node_gives(make, monkeypatch):
    copies, again = [], Conversion.again
    monkeypatch.setattr(Conversion, "again", lambda *given: copies.append(1) or again(*given))
    quick = gk.from_onnx(make())
    assert len(copies) >= 8
    monkeypatch.setattr(importer, "likeness", lambda node, operands: None)
    assert described(quick) == described(gk.from_onnx(make()))


def test_nearly_alike_nodes_give_what_onnx_runtime_gives():
    model = nearly_alike()
    x, y = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x, "y": y})
    for ours, theirs in zip(gk.from_onnx(model)(x, y), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def test_draws_and_sizes_that_data_defines_are_not_shared():
    draws = thrice("RandomUniformLike", "x")
    found = [helper.make_node("NonZero", draw.output, [f"in {draw.output[0]}"]) for draw in draws]
    graph = gk.from_onnx(model_of(draws + found))
    x = np.ones((3, 4), "float32")
    assert len({draw.tobytes() for draw in graph(x, x, key=gk.key(0))[:3]}) == 3
    assert len({value.type.sizes for value in graph.outputs[3:]}) == 3
