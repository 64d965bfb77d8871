"""What ONNX's node cases leave out, against ONNX Runtime: older opsets, and its own fused ops."""

import numpy as np
import pytest

import gkviz as gk
from tests.frontends.onnx.checks import assert_as_in_onnxruntime, normal, one_node, parse

X, IMAGE, KERNEL, ROW = normal(2, 3, 4), normal(1, 2, 5, 6), normal(3, 2, 3, 3), normal(4)
SCALES, BYTES = np.float32([1, 1, 2, 1.5]), (40 * IMAGE + 128).astype("uint8")
STEPS = normal(4, 2, 3)
MS = "com.microsoft::"


def row(op, opset, *operands, outputs=("y",), **attrs):
    model = one_node(op, opset, operands, attrs, outputs)
    return pytest.param(model, operands[0], id=f"{op}-{opset}")


def recurrent(op, gates, **attrs):
    weights = normal(2, 5 * gates, 3), normal(2, 5 * gates, 5), normal(2, 10 * gates)
    attrs |= {"hidden_size": 5, "direction": "bidirectional"}
    return row(op, 7, STEPS, *weights, np.int32([4, 2]), outputs=("y", "h"), **attrs)


OLDER = [
    *(row(op, 11, X) for op in ("Softmax", "LogSoftmax", "Hardmax")),
    row("Softmax", 7, X, axis=0),
    row("Clip", 7, X, min=-0.5, max=0.25),
    row("Clip", 7, X, max=0.25),
    row("Clip", 11, X, None, np.float32(0.5)),
    row("Slice", 9, X, starts=[1, -3], ends=[100, -1], axes=[1, 2]),
    row("Pad", 7, X, pads=[0, 1, 2, 0, -1, 1], value=1.5),
    row("Pad", 7, IMAGE, pads=[0, 0, 2, 1, 0, 0, 1, 3], mode="reflect"),
    row("Split", 11, X, outputs=("a", "b"), split=[1, 3], axis=-1),
    row("Split", 13, X, outputs=("a", "b"), axis=2),
    row("Squeeze", 11, X[:1, :, :1], axes=[-1]),
    row("Unsqueeze", 11, X, axes=[4, 0]),
    row("ReduceSum", 11, X, axes=[0, -1], keepdims=0),
    row("ReduceMax", 13, X, axes=[1]),
    row("ReduceL2", 7, X),
    row("TopK", 9, X, outputs=("y", "i"), k=2, axis=1),
    row("Dropout", 7, X, ratio=0.5),
    row("Dropout", 10, X, ratio=0.5),
    row("STFT", 17, normal(2, 12), np.int64(2), ROW, np.int64(4)),
    row("Upsample", 7, IMAGE, scales=SCALES.tolist()),
    row("Upsample", 9, IMAGE, SCALES, mode="linear"),
    row("Resize", 10, IMAGE, np.float32([1, 1, 0.6, 1.5])),
    row("Resize", 10, IMAGE, np.float32([1, 1, 0.6, 1.5]), mode="linear"),
    row("Resize", 11, IMAGE, np.float32([]), SCALES, mode="cubic"),
    row("Scatter", 9, X[0], np.array([[2, 0, 1, 1]]), normal(1, 4)),
    row("BatchNormalization", 7, X, *[1 + X[0] ** 2] * 4, spatial=0),
    row("GridSample", 16, IMAGE, normal(1, 3, 4, 2), mode="bicubic"),
    row("DFT", 17, X[..., None], onesided=1),
    row("Gemm", 7, X[0], normal(3, 5), normal(1, 5), transA=1, alpha=0.5, beta=2.0),
    row("Gemm", 9, X[0], normal(5, 4), normal(3, 1), transB=1),
    recurrent("RNN", 1),
    recurrent("GRU", 3),
    recurrent("LSTM", 4),
    row(
        "QLinearConv",
        10,
        *(BYTES, np.float32(0.02), np.uint8(128)),
        *((30 * KERNEL).astype("int8"), np.float32([0.01, 0.02, 0.03]), np.zeros(3, "int8")),
        *(np.float32(0.07), np.uint8(100), np.int32([900, -50, 0])),
    ),
]
FUSED = [
    row(f"{MS}Gelu", 13, X),
    row(f"{MS}BiasGelu", 13, X, ROW),
    row(f"{MS}FastGelu", 13, X),
    row(f"{MS}FastGelu", 13, X, ROW),
    row(f"{MS}QuickGelu", 13, X),
    row(f"{MS}FusedMatMul", 13, X, normal(2, 5, 4), transB=1, alpha=0.5),
    row(f"{MS}FusedMatMul", 13, X, normal(3, 2, 5), transA=1, transBatchA=1),
    row(f"{MS}FusedGemm", 13, X[0], normal(4, 4), ROW, activation="Tanh"),
    row(f"{MS}FusedGemm", 13, X[0], normal(4, 4), activation="LeakyRelu", activation_alpha=0.3),
    row(f"{MS}FusedConv", 13, IMAGE, KERNEL, normal(3), normal(1, 3, 3, 4), activation="Relu"),
    row(f"{MS}FusedConv", 13, IMAGE, KERNEL, activation="Clip", activation_params=[0.0, 2.0]),
    row(f"{MS}SkipLayerNormalization", 13, X, X**2, ROW, -ROW, ROW**2, outputs=("y", "", "", "s")),
    row(f"{MS}SkipSimplifiedLayerNormalization", 13, X, X**2, ROW, outputs=("y", "", "", "s")),
    row("SimplifiedLayerNormalization", 13, X, ROW, epsilon=0.1),
    row("LayerNormalization", 11, X, ROW, -ROW),
]


@pytest.mark.parametrize(("model", "x"), OLDER + FUSED)
def test_as_in_onnxruntime(model, x):
    graph = assert_as_in_onnxruntime(model, x)
    read = {*graph.readers, *graph.outputs}
    assert all(read.intersection(node.outputs) for node in graph.nodes)
    model.graph.input[0].type.tensor_type.ClearField("shape")
    if len(graph.outputs) == 1:
        assert_as_in_onnxruntime(model, x)


def test_a_fused_op_in_a_form_that_gkviz_lacks_is_opaque():
    model = one_node(f"{MS}FusedConv", 13, [IMAGE, KERNEL], {"activation": "Novel"})
    with pytest.raises(gk.GkvizError, match=r"(?s)opaque ops com.microsoft::FusedConv.*Novel"):
        gk.from_onnx(model)(IMAGE)


def test_a_newer_opset_keeps_the_ops_that_are_known():
    model = parse("m (float[2] x) => (float[2] y) { a = Relu(x) y = Novel(a) }", opset=99)
    assert [node.op for node in gk.from_onnx(model).opaque_nodes] == ["Novel"]
