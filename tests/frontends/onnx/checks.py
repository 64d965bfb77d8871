"""Writing small ONNX models, and comparing them with ONNX Runtime."""

import numpy as np
import onnx.parser
import onnxruntime
from onnx import helper, numpy_helper

import gkviz as gk
from gkviz.ir.verify import verify

LINEAR = (
    "model (float[N, 2] x, float[2] w) => (float[N, 2] y) <float[2] w = {2, 3}> { y = Mul(x, w) }"
)


def parse(text, opset=13):
    opsets = f'"" : {opset}, "com.microsoft" : 1, "my" : 1'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> {text}")


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def one_node(op, opset, operands, attrs, outputs=("y",)):
    """A model whose first operand is its input, and whose others are stored."""
    domain, _, op = op.rpartition("::")
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    x, *stored = (
        numpy_helper.from_array(np.asarray(x), name)
        for x, name in zip(operands, names, strict=True)
        if name
    )
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, domain=domain, **attrs)],
        "model",
        [helper.make_tensor_value_info(x.name, x.data_type, x.dims)],
        [helper.make_empty_tensor_value_info(name) for name in outputs if name],
        stored,
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def assert_as_in_onnxruntime(model, *inputs, fused=False, atol=1e-5):
    graph = verify(gk.from_onnx(model))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    wanted = session.run(None, {v.name: x for v, x in zip(graph.inputs, inputs, strict=True)})
    for runnable in (graph, gk.fuse(graph)) if fused else (graph,):
        for got, want in zip(runnable(*inputs), wanted, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=atol, strict=True)
    return graph


def ways_to_run(graph, folder):
    """The graph and its plan, as they are and after saving."""
    verify(graph).save(folder / "graph.gkviz")
    loaded = verify(gk.load(folder / "graph.gkviz"))
    return graph, gk.fuse(graph), loaded, gk.fuse(loaded)


def assert_agrees(model, feeds, folder):
    """Each way to run the model gives what ONNX Runtime does, on each tuple of inputs."""
    graph, session = gk.from_onnx(model), onnxruntime.InferenceSession(model.SerializeToString())
    runs = ways_to_run(graph, folder)
    for inputs in feeds:
        wanted = session.run(None, {v.name: x for v, x in zip(graph.inputs, inputs, strict=True)})
        for run in runs:
            for got, want in zip(run(*inputs), wanted, strict=True):
                np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)
    return graph
