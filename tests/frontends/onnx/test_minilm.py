"""A real model: Xenova/all-MiniLM-L6-v2, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest

import gkviz as gk
from gkviz.ir.verify import verify
from tests.models import minilm_path


@pytest.fixture(scope="module")
def graph():
    return verify(gk.load(minilm_path()))


def inputs(batch, length):
    rng = np.random.default_rng(length)
    mask = np.ones((batch, length), "int64")
    mask[0, -2:] = 0
    return {
        "input_ids": rng.integers(0, 30522, (batch, length)),
        "attention_mask": mask,
        "token_type_ids": rng.integers(0, 2, (batch, length)),
    }


def test_every_value_has_a_full_shape(graph):
    sizes = {size for value in graph.values.values() for size in value.shape}
    assert {str(s) for s in sizes if not isinstance(s, int)} == {"batch_size", "sequence_length"}
    softmax = graph["/encoder/layer.5/attention/self/Softmax_output_0"]
    assert softmax.shape == ("batch_size", 12, "sequence_length", "sequence_length")
    assert graph.producers[softmax].scope == ("encoder", "layer.5", "attention", "self")


@pytest.mark.parametrize("shape", [(1, 7), (3, 20)])
def test_outputs_match_onnxruntime(graph, shape):
    session = onnxruntime.InferenceSession(minilm_path())
    (want,) = session.run(None, inputs(*shape))
    for runnable in (graph, gk.fuse(graph)):
        (got,) = runnable(**inputs(*shape))
        np.testing.assert_allclose(got, want, atol=1e-4, rtol=0, strict=True)


def test_the_backward_graph_predicts_a_small_step(graph):
    given, rng = inputs(2, 6), np.random.default_rng(0)
    cotangent = rng.normal(size=(2, 6, 384)).astype("float32")
    _, grads = verify(gk.vjp(graph))(*given.values(), cotangent)
    assert grads.keys() == graph.parameters.keys()
    norm = np.sqrt(sum(np.sum(g.astype("float64") ** 2) for g in grads.values()))

    def moved(distance):
        step = {n: graph.parameters[n] + np.float32(distance / norm) * g for n, g in grads.items()}
        return np.sum(graph.with_parameters(step)(**given)[0] * cotangent, dtype="float64")

    assert (moved(1e-3) - moved(-1e-3)) / 2e-3 == pytest.approx(norm, rel=1e-2)


def test_a_sequence_longer_than_the_positions_is_refused(graph):
    with pytest.raises(gk.GkvizError, match=r"(?s)sequence_length <= 512.*/embeddings/Slice"):
        graph(**inputs(1, 513))
