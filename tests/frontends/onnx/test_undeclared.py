"""The dtypes of unknown ops' results."""

import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnxruntime import quantization

import gkviz as gk
from gkviz.ir.opaque import why_opaque
from tests.frontends.onnx.checks import assert_as_in_onnxruntime, normal, parse


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = [{"x": normal(1, 2, 4, 4)}]

    def get_next(self):
        return self.left.pop() if self.left else None


@pytest.mark.parametrize("kind", [quantization.QuantType.QUInt8, quantization.QuantType.QInt8])
def test_a_model_quantised_into_operators_has_onnxruntimes_dtypes(tmp_path, monkeypatch, kind):
    model = parse("""m (float[1, 2, 4, 4] x) => (float[1, 3] y) {
        c = Conv(x, w)
        a = Add(c, x)
        s = Sigmoid(a)
        m = Mul(a, s)
        p = MaxPool<kernel_shape = [2, 2]>(m)
        d = Conv(p, w)
        j = Concat<axis = 1>(d, p)
        g = GlobalAveragePool(j)
        f = Flatten(g)
        h = Gemm(f, v)
        y = Softmax(h)
    }""")
    for name, shape in {"w": (2, 2, 1, 1), "v": (4, 3)}.items():
        model.graph.initializer.append(numpy_helper.from_array(normal(*shape), name))
    path, form = tmp_path / "q.onnx", quantization.QuantFormat.QOperator
    quantization.quantize_static(
        model, path, Samples(), quant_format=form, activation_type=kind, weight_type=kind
    )
    model = onnx.load(path)
    del model.graph.value_info[:]
    assert not assert_as_in_onnxruntime(model, normal(1, 2, 4, 4), fused=True).opaque_nodes
    monkeypatch.setitem(sys.modules, "onnxruntime", None)  # as if it were not installed
    graph = gk.from_onnx(model)
    assert all(node.op.startswith("com.microsoft::Q") for node in graph.opaque_nodes)
    assert "com.microsoft::QLinearAdd" in [node.op for node in graph.opaque_nodes]
    names = [name for node in model.graph.node for name in node.output if name != "y"]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    wanted = session.run(names, Samples().get_next())
    assert [graph[name].dtype for name in names] == [array.dtype for array in wanted]


def magic(nodes):
    inputs = "float[3] x, uint8[3] q, float scale, uint8 zero"
    return gk.from_onnx(parse(f"m ({inputs}) => (float[] y) {{ h = my.Magic(x) {nodes} }}"))


@pytest.mark.parametrize(
    ("nodes", "dtype", "is_guess"),
    [
        ("y = Cast<to = 1>(h)", "float32", True),
        ("y = Relu(h)", "float32", False),
        ("y = Gather(x, h)", "int64", True),
        ("y = Where(h, x, x)", "bool", False),
        ("y = DequantizeLinear(h, scale, zero)", "uint8", False),
        ("t = Transpose(h) j = Concat<axis = 0>(t, q) y = Cast<to = 1>(j)", "uint8", False),
    ],
)
def test_its_readers_tell_an_unknown_ops_dtype(nodes, dtype, is_guess):
    graph = magic(nodes)
    assert graph["h"].dtype == np.dtype(dtype)
    assert graph["h"].note.startswith("Assumed") == is_guess
    assert [node.op for node in graph.opaque_nodes] == ["my::Magic"]


def test_a_node_is_not_blamed_for_a_wrong_guess():
    graph = magic("later = Cast<to = 7>(x) s = Add(h, later) y = Cast<to = 1>(s)")
    why = why_opaque(graph.producers[graph["s"]])
    assert why == "It reads a value whose dtype neither the model nor ONNX gives."
