"""Small graphs that between them use every feature of the format.

The files in `version_1/` were saved from these, and are never written again.
"""

import collections
import dataclasses

import numpy as np
import onnx.parser
import torch

import gkviz as gk
from gkviz.arrays.dtypes import CATEGORIES
from gkviz.ir.active import current_builder
from gkviz.tracing.opaque import opaque
from gkviz.tracing.tensor import Tensor, type_of, value_of

W = np.arange(6.0).reshape(3, 2) / 10
Pair = collections.namedtuple("Pair", ["low", "high"])
ODD_NAME = 'скоп "1"/\n\ud800'


def parameter(name, held):
    type = gk.spec(held.shape, held.dtype, held.device)
    return Tensor(current_builder().parameter(name, type, held))


def layer():
    def model(x):
        with gk.scope("hidden"), gk.scope(ODD_NAME):
            h = gk.tanh(x @ parameter("w", W) + np.array([1.0, -1.0]))
        same = gk.reshape(h, h.shape)
        return gk.sum(gk.logaddexp(same, 0.5) * gk.softmax(h)[:, :1])

    return gk.trace(model, gk.spec(("batch size", 3), "float64"))


def step():
    """Gradients, cotangents, recomputation, decisions, and parents in two earlier graphs."""
    return gk.expand(gk.vjp(layer(), recompute=["h"]), gk.Policy(disable=["softmax"]))


def sizes():
    def model(x, y, z):
        b, t = x.shape
        flat = gk.reshape(x, (b * t,))[::2] * t**-0.5
        return flat, x + y, gk.concatenate([z, z]), b * t + 1

    shapes = [("B", "T"), ("N", "T"), (None,)]
    return gk.trace(model, *(gk.spec(shape, "float64") for shape in shapes))


def nests():
    def model(params, pair):
        total = params["w"][0] * pair.low + params["w"][1] * pair.high
        return {"pair": Pair(total, [-total]), 3: None, "word": "fixed"}

    x = gk.spec((2,), "float64")
    options = (1, 1.0, True, 2j, b"\0", range(3), np.float16(2), ..., np.tanh)
    return gk.trace(model, {"w": [x, x], "options": options}, Pair(x, x))


def numbers():
    def model(x):
        stored = [parameter(str(d), np.array([[0, 1], [1, 0.5]]).astype(d)) for d in CATEGORIES]
        odd = [x * -0.0, x + float("nan"), gk.clip(x, -np.inf, 1e-320), x * (1 - 2j)]
        odd += [gk.full((), -0.0, "float64"), gk.full((), 2**63 + 1, "uint64")]
        return stored, odd, parameter("empty", np.zeros((0, 2), "int8"))

    return gk.trace(model, gk.spec((), "float64"))


@gk.composite
def steep(x, shift, bias=None, *, scale=2.0, act=gk.tanh):
    """Its rule is not its derivative, so that a result shows which of the two was used."""
    return act(x * scale + shift) / x.shape[0], gk.sum(x)


@steep.gradient
def _(g, y, x, shift, bias, *, scale):
    return g[0] * 10 * scale + g[1] * y[1] + wave(x), None


@gk.composite
def wave(x):
    return gk.sin(x)


@wave.gradient
def _(g, y, x):
    return 3 * g * wave(x)


@gk.composite
def without_rule(x):
    return wave(x) * x


def own_ops():
    def model(x):
        a, total = steep(gk.reshape(x, (-1,)), 0.25, scale=0.5)
        return gk.sum(a) + total + gk.sum(without_rule(x))

    return gk.trace(model, gk.spec(("B", "T"), "float64"))


def own_ops_step():
    return gk.grad(own_ops())


def unknown_rank():
    def model(x):
        return gk.sum(wave(x[..., ::-1]) * np.flip(x, axis=0)) + gk.mean(x, dtype=np.float64)

    return gk.grad(gk.trace(model, gk.spec(None, "float64")))


@gk.composite
def noisy(x):
    return gk.dropout(x, 0.5)


def draws():
    return gk.vjp(gk.trace(lambda x: (gk.dropout(x, 0.5), noisy(x)), gk.spec((64,), "float64")))


def imported():
    """An opaque op, a parameter with no data, and another device."""

    def model(x):
        h = x * parameter("w", gk.spec((2,), "float32", "cuda:1"))
        shown = {"mode": "fast", "table": {"axes": [0, 1]}}
        node = opaque("vendor::Sort", [value_of(h), None], [type_of(h)], "It is made up.", shown)
        return Tensor(node.outputs[0])

    return gk.trace(model, gk.spec(("B", 2), "float32", "cuda:1"))


def waiting():
    """ONNX ops that wait for inputs to decide their shapes, and a size that a slice clamps."""
    text = """<ir_version: 9, opset_import: ["" : 18]>
    waiting (double[N, 3] x, int64[2] shape, int64[1] axes) => (double[] y, double[M, 3] head)
    <int64[1] zero = {0}, int64[1] two = {2}> {
        turned = Reshape(x, shape)
        halves = ConstantOfShape<value = double[1] {0.5}>(shape)
        scaled = Mul(turned, halves)
        y = ReduceSumSquare<keepdims = 0>(scaled, axes)
        head = Slice(x, zero, two)
    }"""
    return gk.vjp(gk.from_onnx(onnx.parser.parse_model(text)), wrt=["x"])


@dataclasses.dataclass
class Result:
    doubled: torch.Tensor
    label: str = "plain"


class Classes(torch.nn.Module):
    def forward(self, x):
        from transformers.modeling_outputs import CausalLMOutput

        return Result(x * 2), CausalLMOutput(logits=x + 1), torch.max(x, 0)


def classes():
    return gk.from_torch(Classes(), torch.ones(3))


PROGRAMS = [layer, step, sizes, nests, numbers, own_ops, own_ops_step, unknown_rank, draws]
PROGRAMS += [imported, waiting, classes]
