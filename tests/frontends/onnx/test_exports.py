"""What PyTorch's two exporters write, against the module itself."""

import inspect
import warnings

import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import gkviz as gk
from gkviz.ir.verify import verify
from tests.frontends.torch_checks import assert_close


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.GroupNorm(2, 8), nn.SiLU())
        self.norm = nn.LayerNorm(8)
        self.mix = nn.Conv1d(8, 8, 3, groups=2)
        self.head = nn.Linear(8, 5)
        self.register_buffer("prior", torch.rand(5))

    def forward(self, x):
        h = nn.functional.interpolate(self.stem(x), scale_factor=2, mode="bilinear")
        h = self.norm(nn.functional.max_pool2d(h, 3).flatten(2).transpose(1, 2))
        heads = h.reshape(h.shape[0], -1, 2, 4).transpose(1, 2)
        heads = nn.functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        h = self.mix(heads.transpose(2, 3).flatten(1, 2))
        return (self.head(nn.functional.gelu(h).pow(2).mean(2)) * self.prior).log_softmax(1)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 3, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(6, 2, batch_first=True)

    def forward(self, x):
        return self.gru(self.lstm(x)[0])[0]


def exported(path, kind, shape, sizes, dynamo):
    torch.manual_seed(0)
    module = kind().eval()
    for parameter in module.parameters():  # exporters merge equal ones
        nn.init.normal_(parameter, std=0.4)
    options = {"dynamic_shapes": [sizes]}
    if not dynamo:  # which keeps source lines only when verbose
        options = {"dynamic_axes": {"x": sizes}, "do_constant_folding": False, "verbose": True}
    with warnings.catch_warnings(action="ignore"):
        example = (torch.randn(shape),)
        torch.onnx.export(module, example, path, dynamo=dynamo, input_names=["x"], **options)
    return module, verify(gk.load(path))


@pytest.fixture(scope="module", params=[True, False], ids=["dynamo", "torchscript"])
def net(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "net.onnx"
    return *exported(path, Net, (2, 3, 6, 6), {0: "B"}, request.param), path


def assert_gradients(module, graph, x):
    tensors = {"x": x.requires_grad_(), **dict(module.named_parameters())}
    tensors = {name: tensor for name, tensor in tensors.items() if name in graph}
    y = module(x)
    cotangent = torch.randn_like(y)
    wanted = torch.autograd.grad(y, list(tensors.values()), cotangent)
    step = gk.vjp(graph, wrt=list(tensors))
    for run in (step, gk.fuse(step)):
        (got,), grads = run(x, (cotangent,))
        assert_close(got, y)
        for name, want in zip(tensors, wanted, strict=True):
            assert_close(grads[name], want, 1e-3, name)
    return set(tensors)


def test_outputs_and_gradients_at_another_batch_size(net):
    module, graph, _ = net
    assert graph.outputs[0].shape == ("B", 5)
    checked = assert_gradients(module, graph, torch.randn(3, 3, 6, 6))
    assert {"x", "stem.0.weight", "norm.bias", "mix.weight", "head.weight"} <= checked
    assert all(array.size > 1 for array in graph.parameters.values())  # the exponent is not one


def test_a_buffer_is_no_parameter_where_the_exporter_says_which_are(net):
    _, graph, path = net
    assert ("prior" in graph.parameters) == (not onnx.load(path).graph.metadata_props)


def test_scopes_and_source_lines(net):
    _, graph, _ = net
    (conv,), (mix,) = ([n for n in graph.nodes if n.op == op] for op in ("conv2d", "conv1d"))
    assert (conv.scope[0], len(conv.scope), mix.scope) == ("stem", 2, ("mix",))
    lines, first = inspect.getsourcelines(Net.forward)
    assert mix.source.file == __file__
    assert "self.mix(" in lines[mix.source.line - first]


def test_what_onnxruntime_makes_of_it_still_runs(net):
    module, _, path = net
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path.with_name("optimized.onnx"))
    onnxruntime.InferenceSession(path, options)
    graph = verify(gk.load(path.with_name("optimized.onnx")))
    assert "head.weight" in assert_gradients(module, graph, torch.randn(3, 3, 6, 6))


def test_recurrent_layers_at_another_length(tmp_path):
    module, graph = exported(tmp_path / "m.onnx", Recurrent, (2, 5, 4), {0: "B", 1: "T"}, False)
    assert graph.outputs[0].shape == ("B", "T", 2)
    assert len(assert_gradients(module, graph, torch.randn(3, 7, 4))) == 13


def test_a_padding_computed_from_a_named_size_leaves_shapes_known(tmp_path):
    class ToWholeWindows(nn.Module):
        def forward(self, x):
            return nn.functional.pad(x, (0, x.shape[1], 1, 0))

    path, options = tmp_path / "pad.onnx", {"input_names": ["x"], "dynamic_axes": {"x": {1: "T"}}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(ToWholeWindows(), (torch.ones(2, 3),), path, dynamo=False, **options)
    graph, x = gk.load(path), torch.rand(2, 5)
    assert str(graph.outputs[0].shape) == "(3, 2*T)"
    assert_close(graph(x)[0], ToWholeWindows()(x))
