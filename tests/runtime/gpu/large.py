"""Programs of a size to fill a GPU, one for each way of dealing out a kernel."""

import gkviz as gk

N, TALL, WIDE = 8192, (65536, 1024), (4096, 16384)


def batch_norm(x, w, b):
    centred = x - x.mean(0)
    return centred * gk.rsqrt((centred * centred).mean(0) + 1e-5) * w + b


def clipped(x):
    return x / gk.maximum(gk.sqrt((x * x).sum()), 1)


def layer_norm(x, w, b):
    return gk.layer_norm(x, x.shape[-1:], w, b)


def layer_norm_backward(g, x, w, b):
    return list(gk.vjp(gk.trace(layer_norm, x, w, b))(x, w, b, g)[1].values())


def _norm(shape, large=1):
    return [shape] * large + [shape[1:]] * 2


# A function, the shapes of its arguments, and their dtype.
PROGRAMS = {
    "x.sum()": (gk.sum, [(N, N)], "float32"),
    "x.sum(0)": (lambda x: x.sum(0), [TALL], "float32"),
    "x / x.sum()": (lambda x: x / x.sum(), [(N, N)], "float32"),
    "clipping by norm": (clipped, [(N, N)], "float32"),
    "x - x.mean(0)": (lambda x: x - x.mean(0), [(2**22, 16)], "float32"),
    "batch norm": (batch_norm, _norm(TALL), "float32"),
    "softmax of four rows": (gk.softmax, [(4, 128256)], "float32"),
    "softmax of odd rows": (gk.softmax, [(1024, 50257)], "float32"),
    "softmax of short rows": (gk.softmax, [(2**20, 64)], "float32"),
    "softmax in halves": (gk.softmax, [TALL], "float16"),
    "LayerNorm in halves": (layer_norm, _norm(TALL), "float16"),
    "wide LayerNorm": (layer_norm, _norm(WIDE), "float32"),
    "wide LayerNorm backward": (layer_norm_backward, _norm(WIDE, 2), "float32"),
    "x + y in halves": (lambda x, y: x + y, [(N, N)] * 2, "float16"),
    "x + y of odd size": (lambda x, y: x + y, [(N - 1, N - 1)] * 2, "float32"),
    "x + y.T": (lambda x, y: x + y.T, [(N, N)] * 2, "float32"),
    "x + y.T in halves": (lambda x, y: x + y.T, [(N, N)] * 2, "float16"),
}


def graph_of(fn, shapes, dtype):
    return gk.trace(fn, *(gk.spec(shape, dtype) for shape in shapes))
