"""Small programs with branches and loops, for the tests of the views and for the screenshots."""

import numpy as np

import gkviz as gk


def rnn(w, xs):
    def step(h, x):
        z = h @ w + x
        new = gk.tanh(z)
        return new, new.sum()

    last, sums = gk.scan(step, xs[0], xs)
    return gk.mean(sums * sums) + last.sum()


def rnn_arrays(steps=6):
    rng = np.random.default_rng(0)
    return rng.normal(size=(3, 3)), rng.normal(size=(steps, 3))


def gru(wz, wr, wh, h0, xs):
    def step(h, x):
        z = gk.sigmoid(h @ wz + x)
        r = gk.sigmoid(h @ wr + x)
        c = gk.tanh((r * h) @ wh + x)
        new = h + z * (c - h)
        return new, new

    last, hs = gk.scan(step, h0, xs)
    loss = gk.mean(hs * hs) + last.sum()
    return loss


def gru_arrays(steps=100):
    rng = np.random.default_rng(0)
    shapes = [(4, 4), (4, 4), (4, 4), (2, 4), (steps, 2, 4)]
    return [rng.normal(size=shape).astype("float32") for shape in shapes]


def newton(a):
    def improve(x):
        step = (x * x - a) / (2 * x)
        is_far = step > 1
        move = gk.cond(is_far, lambda: step * 0.5, lambda: step)
        new = x - move
        return new

    root = gk.while_loop(lambda x: x * x - a > 1e-9, improve, a)
    return root


def onnx_if(layers=2):
    """A model whose layers are all inside an `If`."""
    from onnx import TensorProto, helper, numpy_helper

    def info(name, shape=(2, 4), dtype=TensorProto.FLOAT):
        return helper.make_tensor_value_info(name, dtype, shape)

    rng, weights = np.random.default_rng(0), []

    def branch(name, count):
        nodes, h = [], "x"
        for i in range(count):
            at = f"/{name}/layers.{i}"
            w = rng.normal(size=(4, 4)).astype("float32")
            weights.append(numpy_helper.from_array(w, f"{name}.layers.{i}.weight"))
            for op, more in [("MatMul", [weights[-1].name]), ("Relu", []), ("Add", ["x"])]:
                nodes.append(
                    helper.make_node(op, [h, *more], [f"{at}/{op}_output_0"], f"{at}/{op}")
                )
                h = nodes[-1].output[0]
        return helper.make_graph(nodes, name, [], [info(h)])

    branches = {"then_branch": branch("deep", layers), "else_branch": branch("shallow", 1)}
    choice = helper.make_node("If", ["use_deep"], ["y"], "/If", **branches)
    inputs = [info("x"), info("use_deep", (), TensorProto.BOOL)]
    graph = helper.make_graph([choice], "choice", inputs, [info("y")], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
