"""Imported models and their gradient graphs come back whole, and still match their oracles."""

import numpy as np
import onnx.parser
import onnxruntime
import torch
import transformers as hf

import gkviz as gk
from tests.frontends.torch_checks import assert_close, check
from tests.models import minilm_path
from tests.saved.checks import reopened

IDS = np.array([[1, 7, 3, 2], [4, 4, 9, 2]])


def test_minilm(tmp_path):
    feeds = {"input_ids": IDS, "attention_mask": IDS * 0 + 1, "token_type_ids": IDS * 0}
    (wanted,) = onnxruntime.InferenceSession(minilm_path()).run(None, feeds)
    graph = gk.load(minilm_path())
    np.testing.assert_allclose(reopened(graph, tmp_path)(**feeds)[0], wanted, atol=1e-4)
    reopened(gk.vjp(graph), tmp_path)


def test_an_onnx_branch(tmp_path):
    text = """<ir_version: 9, opset_import: ["" : 18]>
    choice (float[N] x, bool flag) => (float[N] y) {
        y = If(flag) <then_branch = a () => (float[N] p) { p = Neg(x) },
                      else_branch = b () => (float[N] q) { q = Abs(x) }>
    }"""
    loaded = reopened(gk.from_onnx(onnx.parser.parse_model(text)), tmp_path)
    x = np.float32([1, -2])
    assert [loaded(x, np.array(flag))[0].tolist() for flag in (True, False)] == [[-1, 2], [1, 2]]


def test_a_recurrent_module(tmp_path):
    module, x = torch.nn.LSTM(4, 3, bidirectional=True), torch.ones(5, 2, 4)
    check(module, x, graph=reopened(gk.from_torch(module, x), tmp_path), fused=False)


def test_llama_with_its_gradients_and_its_cache(tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 4}
    model = hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=10, num_hidden_layers=1, **sizes))
    ids = torch.from_numpy(IDS)
    graph = gk.from_torch(model, ids, labels=ids.clone())
    output, gradients = reopened(gk.grad(graph), tmp_path, stand_ins=True)(ids, labels=ids)
    wanted = model(ids, labels=ids)
    wanted.loss.backward()
    assert_close(output.logits, wanted.logits)
    for name, parameter in model.named_parameters():
        assert_close(gradients[name], parameter.grad, 1e-3, name)
    (cache,), (wanted_cache,) = (y.to_tuple()[2:] for y in (output, wanted))
    assert_close(cache.layers[0].keys, wanted_cache.layers[0].keys)


def test_a_module_on_the_meta_device(tmp_path):
    with torch.device("meta"):
        graph = gk.from_torch(torch.nn.Linear(10**5, 10**5), torch.ones(2, 10**5))
    assert reopened(gk.vjp(graph), tmp_path).parameters["weight"] == gk.spec((10**5, 10**5))
    assert (tmp_path / "graph.gkviz").stat().st_size < 10_000
