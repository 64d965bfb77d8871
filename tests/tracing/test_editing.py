"""`graph.edit`, against NumPy and against PyTorch's hooks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gkviz as gk
from gkviz.errors import DTypeError, ShapeError, TraceError
from gkviz.ir.verify import verify

rng = np.random.default_rng(0)
X, W = rng.normal(size=(5, 4)), rng.normal(size=(4, 4))


def program(x, w, change=lambda h: h):
    h = np.tanh(x @ w)
    h = change(h)
    loss = (h * h + h).sum()
    return loss, h


GRAPH = gk.trace(program, gk.spec(("B", 4), "float64"), W)


def silence(h):
    h[:, 3] = 0
    return h


def shift(h):
    h += W[0]
    return np.maximum(h, 0)


@pytest.mark.parametrize("fn", [silence, shift, np.exp, np.zeros_like, lambda h: h, lambda _: X])
def test_all_readers_get_the_edit(fn, tmp_path):
    edited, (loss, h) = verify(GRAPH.edit({"h": fn})), program(X, W, fn)
    edited.save(tmp_path / "edited.gkviz")
    for each in (edited, gk.fuse(edited), gk.load(tmp_path / "edited.gkviz")):
        assert_allclose(each(X, W)[0], loss)
        assert_allclose(each(X, W)[1], h)
    assert_allclose(edited.extract(["h"])(X, W)[0], h)
    assert_allclose(GRAPH(X, W)[0], program(X, W)[0])


def test_inputs_numbers_and_edits_of_edits():
    edited = verify(GRAPH.edit({"x": silence, "w": lambda _: 2}).edit({"x": np.abs, "h": np.exp}))
    x = X.copy()
    assert_allclose(edited(x, w=W)[1], np.exp(np.tanh(silence(abs(X)) @ np.full((4, 4), 2.0))))
    assert (x == X).all()
    assert_allclose(edited.extract("h_unedited")(X, W)[0], np.log(edited(X, W)[1]))


def test_a_patch_holds_the_graph_to_its_size():
    with pytest.raises(ShapeError, match="the edit needs B == 5"):
        GRAPH.edit({"h": lambda _: X})(X[:2], W)


def test_gradients_stopped_and_clipped():
    assert not gk.grad(GRAPH.edit({"h": gk.stop_gradient}))(X, W)[1]["w"].any()
    h = np.tanh(X @ W)
    clipped = verify(gk.grad(GRAPH).edit({"h_grad": lambda g: np.clip(g, -0.5, 0.5)}))
    assert_allclose(clipped(X, W)[1]["w"], X.T @ (np.clip(2 * h + 1, -0.5, 0.5) * (1 - h * h)))


def test_recomputation_does_not_undo_an_edit():
    plain, again = (gk.grad(GRAPH, None, how).edit({"h": silence}) for how in ("none", ["h"]))
    assert_allclose(verify(again)(X, W)[1]["w"], plain(X, W)[1]["w"])


def test_an_edit_in_a_loop_holds_in_each_iteration():
    def rnn(xs, change=lambda z: z):
        def step(h, x):
            z = h + x
            z = change(z)
            return np.tanh(z), z

        h, zs = gk.scan(step, np.zeros(4), xs)
        return h, zs

    edited = verify(gk.trace(rnn, X).edit({"h/body/z": lambda z: z * W[0]}))
    assert_allclose(edited(X)[1], rnn(X, lambda z: z * W[0])[1])
    noisy = verify(gk.trace(rnn, X).edit({"z": lambda z: gk.dropout(z * 0 + 1, 0.5)}))
    assert len({tuple(row) for row in noisy(X, key=gk.key(0))[1]}) > 1


def test_diff_and_compare_point_at_the_edit():
    edited = GRAPH.edit({"h": silence})
    assert "5 kept and 1 added.\n  added h (set_slice)" in str(gk.diff(GRAPH, edited))
    report = str(gk.compare(GRAPH, edited, X, W))
    assert report.startswith("h differs first")
    assert "h[:, 3] = 0" in report
    for name, blamed in [("matmul", "matmul"), ("w", "w_edited")]:  # nobody chose these names
        assert gk.compare(GRAPH, GRAPH.edit({name: silence}), X, W).node.name == blamed


@pytest.mark.parametrize(
    ("edits", "error", "message"),
    [
        ({"h": lambda h: h[:, :2]}, ShapeError, r"h: float64\[B, 4\] gives a float64\[B, 2\]"),
        ({"h": np.sum}, ShapeError, "Keep the shape"),
        ({"h": lambda h: h > 0}, DTypeError, r"astype\('float64'\)"),
        ({"h": lambda h: None}, TraceError, "returned None"),
        ({"h": lambda h: h @ X}, ShapeError, r"h: float64\[B, 4\]"),
        ({"h": X}, gk.GkvizError, "must be a function"),
        ({"los": abs}, gk.GkvizError, "Did you mean 'loss'"),
    ],
)
def test_bad_edits(edits, error, message):
    with pytest.raises(error, match=message):
        GRAPH.edit(edits)
