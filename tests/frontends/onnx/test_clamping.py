"""Slices of named sizes, against ONNX Runtime."""

import itertools
import random

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_array_equal

import gkviz as gk
from tests.frontends.onnx.checks import assert_as_in_onnxruntime, normal, parse
from tests.saved.checks import reopened

END = 2**63 - 1
COMPUTED = {"K": "Identity(K)", "-K": "Neg(K)", "K-T": "Sub(K, T)", "T-1": "Sub(T, one)"}


def sliced(start, end, step=1, then="Neg(part)", x="T"):
    """`x[start:end:step]`, in a model that has a second input `z` of size K."""
    start, end = (COMPUTED.get(b, f"Constant<value_ints = [{b}]>()") for b in (start, end))
    return parse(f"""m (float[{x}] x, float[K] z) => (float[?] y)
        <int64[1] one = {{1}}, int64[1] axes = {{0}}, int64[1] steps = {{{step}}}> {{
            T = Shape(x)
            K = Shape(z)
            start = {start}
            end = {end}
            part = Slice(x, start, end, axes, steps)
            y = {then}
        }}""")


@pytest.mark.parametrize("step", [1, 3, -1, -2])
def test_every_bound_is_clamped(step):
    bounds = [0, 1, 5, -1, -3, -END, *COMPUTED]
    # Going backward, ONNX Runtime reads an end of END as -END. ONNX does not.
    pairs = list(itertools.product([*bounds, END], bounds + [END] * (step > 0)))
    for start, end in random.Random(step).sample(pairs, 40):
        model = sliced(start, end, step)
        graph = gk.from_onnx(model)
        session = onnxruntime.InferenceSession(model.SerializeToString())
        for t, k in [(0, 2), (1, 0), (2, 7), (4, 1), (7, 4)]:
            given = {"x": normal(t), "z": normal(k)}
            assert_array_equal(graph(**given)[0], session.run(None, given)[0], strict=True)


@pytest.mark.parametrize(
    ("start", "end", "step", "size"),
    [
        (1, 512, 1, "max(0, min(512, T)-1)"),
        (-8, -1, 1, "max(0, min(8, T)-1)"),
        (0, 4, 1, "min(4, T)"),
        (-4, END, 1, "min(4, T)"),
        (1, 999_999_999, 1, "max(0, T-1)"),
        (1, END, 2, "T//2"),
        (-1, -END, -1, "T"),
        (5, 1, -1, "max(0, min(6, T)-2)"),
    ],
)
def test_fused_differentiated_bound_and_saved(tmp_path, start, end, step, size):
    model = sliced(start, end, step)
    graph = reopened(gk.from_onnx(model), tmp_path)
    assert str(graph["y"].shape[0]) == size
    for t in (0, 3, 9):
        x, z, taken = normal(t), normal(1), range(t)[start:end:step]
        assert_as_in_onnxruntime(model, x, z, fused=True)
        assert graph.bind(T=t)["y"].shape == (len(taken),)
        g, want = normal(len(taken)), np.zeros(t, "float32")
        want[list(taken)] = -g
        for backward in (gk.vjp(graph), gk.fuse(gk.vjp(graph))):
            assert_array_equal(backward(x, z, (g,))[1]["x"], want)


@pytest.mark.parametrize("table", ["T", "8"])
@pytest.mark.parametrize("then", ["Add(part, z)", "Reshape(part, K)"])
def test_a_clamp_that_the_model_has_no_use_for_is_left_out(table, then):
    graph = assert_as_in_onnxruntime(sliced(0, "K", 1, then, table), normal(8), normal(5))
    assert graph["part"].shape == graph["y"].shape == ("K",)
    with pytest.raises(gk.GkvizError, match=f"Slice needs K <= {table}"):
        graph(normal(8), normal(9))


def test_a_table_that_is_only_cut_stays_clamped():
    graph = assert_as_in_onnxruntime(sliced(0, "K", x="8"), normal(8), normal(9), fused=True)
    assert graph["y"].shape == ("min(8, K)",)


def test_a_first_row_that_is_stretched_has_size_1():
    graph = assert_as_in_onnxruntime(sliced(0, 1, 1, "Sub(x, part)"), normal(3), normal(1))
    assert graph["part"].shape == (1,) and len(gk.fuse(graph).kernels) == 1


def test_the_size_of_a_slice_of_slices_stays_short():
    nodes = " ".join(f"x{i + 1} = Slice(x{i}, one, last)" for i in range(40))
    bounds = "int64[1] one = {1}, int64[1] last = {-1}"
    model = parse(f"m (float[T] x0) => (float[?] x40) <{bounds}> {{ {nodes} }}")
    for t in (50, 83):
        assert assert_as_in_onnxruntime(model, normal(t))["x40"].shape == ("max(0, T-80)",)
