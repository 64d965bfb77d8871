"""A file saved by a release opens, whole, in every later one.

Each check runs on a kept file and on one saved today. Expected values are NumPy's or by hand.
"""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import gkviz as gk
from gkviz.arrays.dtypes import CATEGORIES
from gkviz.ir.verify import verify
from tests.ops import harness
from tests.saved import every_op, programs, promised

KEPT = Path(__file__).with_name("version_1")
X = np.array([[0.5, -1.0, 2.0], [0.25, 0.0, -0.75]])


@pytest.fixture(params=["kept", "saved today", "saved twice"])
def opened(request, tmp_path):
    def open_graph(name):
        path = KEPT / f"{name}.gkviz"
        if request.param != "kept":
            graph = gk.load(path) if request.param == "saved twice" else getattr(programs, name)()
            graph.save(path := tmp_path / "again.gkviz")
        return verify(gk.load(path))

    return open_graph


def layer_by_torch():
    w = (torch.arange(6.0, dtype=torch.float64).reshape(3, 2) / 10).requires_grad_()
    h = torch.tanh(torch.tensor(X) @ w + torch.tensor([1.0, -1.0]))
    loss = (torch.log(h.exp() + np.exp(0.5)) * h.softmax(-1)[:, :1]).sum()
    return loss.item(), torch.autograd.grad(loss, w)[0].numpy()


def test_layer(opened):
    graph, (loss, w_grad) = opened("layer"), layer_by_torch()
    assert_allclose(graph(X), loss)
    assert_allclose(gk.fuse(gk.grad(graph))(X)[1]["w"], w_grad)
    assert graph.bind(**{"batch size": 2})["h"].shape == (2, 2)
    assert graph["same"] is graph["h"]
    node = graph.producers[graph["h"]]
    assert node.scope == ("hidden", 'скоп "1"/\n\ud800')
    assert node.source.text.startswith("h = gk.tanh(")


def test_step(opened):
    graph, (loss, w_grad) = opened("step"), layer_by_torch()
    found, gradients = graph(X, np.array(2.0))
    assert_allclose(found, loss)
    assert_allclose(gradients["w"], 2 * w_grad)
    assert (graph.gradients["w"], len(graph.cotangents)) == ("w_grad", 1)
    assert graph.producers[graph["h_recompute"]].origin.reason == "It was named."
    verdicts = {d.node.op: (d.expanded, d.rule) for d in graph.decisions}
    assert verdicts["softmax"] == (False, "disable")
    assert verdicts["logaddexp"] == (True, "table")
    lineages = {tuple(link.op for link in node.lineage()[1:]) for node in graph.nodes}
    assert ("logaddexp",) in lineages and any(len(lineage) > 1 for lineage in lineages)


def test_sizes(opened):
    graph = opened("sizes")
    flat, added, joined, count = graph(X, X[:1], X[0])
    assert_allclose(flat, X.ravel()[::2] / np.sqrt(3))
    assert_array_equal(added, X + X[:1])
    assert (joined.shape, count) == ((6,), 7)
    assert [y.shape for y in graph.bind(B=5, N=1, T=3).outputs] == [(8,), (5, 3), (None,), ()]
    with pytest.raises(gk.GkvizError, match="B broadcasts with N"):
        graph(X, np.ones((3, 3)), X[0])


def test_nests(opened):
    graph, (a, b) = opened("nests"), X[:, :2]
    options = (1, 1.0, True, 2j, b"\0", range(3), np.float16(2), ..., np.tanh)
    for params in ({"w": [a, b]}, {"w": [a, b], "options": options}):
        result = graph(params, programs.Pair(b, b))
        assert list(result) == ["pair", 3, "word"]
        assert (type(result["pair"]).__name__, result[3], result["word"]) == ("Pair", None, "fixed")
        assert_array_equal(result["pair"].high[0], -(a * b + b * b))
    with pytest.raises(gk.GkvizError, match=r"options\.8 was fixed to"):
        graph({"w": [a, b], "options": (*options[:-1], np.sin)}, (b, b))


def test_numbers(opened):
    graph = opened("numbers")
    stored, (zero, nan, tiny, turned, minus_zero, large), empty = graph(np.array(3.0))
    assert len(stored) == 19
    for name, array in zip(graph.parameters, stored, strict=False):
        assert str(array.dtype) == name
        last = {"b": 1, "i": 0, "u": 0}.get(name[0], 0.5) if name != "bfloat16" else 0.5
        assert array.astype(complex).tolist() == [[0, 1], [1, last]]
    assert np.signbit([zero, minus_zero]).all() and zero == minus_zero == 0 and np.isnan(nan)
    assert (tiny, turned, int(large), empty.shape) == (1e-320, 3 - 6j, 2**63 + 1, (0, 2))


OWN_LOSS = np.tanh(X * 0.5 + 0.25).sum() / 6 + X.sum() + (np.sin(X) * X).sum()
OWN_GRADIENT = (10 * 0.5 + X.sum() + np.sin(X)) + (3 * X * np.sin(X) + np.sin(X))


def test_own_ops(opened):
    graph = opened("own_ops")
    inlined = gk.trace(lambda x: graph(x[:, 1:]), gk.spec(("T", "B"), "float64"))
    assert_allclose(gk.grad(inlined)(np.hstack([X[:, :1], X]))[1]["x"][:, 1:], OWN_GRADIENT)
    for forward in (graph, graph.bind(B=2), graph.bind(B=2, T=3)):
        for stage in (verify, gk.expand, gk.fuse):
            assert_allclose(stage(forward)(X), OWN_LOSS)
            assert_allclose(stage(gk.grad(forward))(X)[1]["x"], OWN_GRADIENT)
    assert "steep(reshape, 0.25, scale=0.5)" in str(graph)
    assert not gk.gradcheck(graph, X).ok


def test_own_ops_step(opened):
    graph = opened("own_ops_step")
    for runnable in (graph, gk.fuse(graph.bind(T=3))):
        assert_allclose(runnable(X)[1]["x"], OWN_GRADIENT)
    again = gk.grad(gk.trace(lambda x: gk.sum(graph(x)[1]["x"]), X))
    # By the rules, the derivative of wave(x) is 3 * wave(x), and steep's second result has its own.
    through_total = 6 * X.sum() + np.sin(X)
    assert_allclose(again(X)[1]["x"], through_total + (3 + 3 + 9 * X + 3) * np.sin(X))


def test_unknown_rank(opened):
    graph = opened("unknown_rank")
    for x in (X, X[0], X.reshape(2, 1, 3)):
        loss, gradients = graph(x)
        turned = np.sin(x[..., ::-1])
        assert_allclose(loss, (turned * x[::-1]).sum() + x.mean())
        want = (3 * x[::-1] * turned)[..., ::-1] + turned[::-1] + 1 / x.size
        assert_allclose(gradients["x"], want)


def test_draws(opened):
    x, ones = np.ones(64), np.ones(64)
    (a, b), gradients = opened("draws")(x, (ones, 10 * ones), key=gk.key(7))
    assert set(a) == set(b) == {0, 2} and (a != b).any()
    assert_array_equal(gradients["x"], a + 10 * b)
    assert_array_equal((a, b), programs.draws()(x, (ones, ones), key=gk.key(7))[0])


def test_imported(opened):
    graph = opened("imported")
    assert graph.parameters["w"] == gk.spec((2,), "float32", "cuda:1")
    (node,) = graph.opaque_nodes
    assert (node.op, node.absent, node.attrs["table"]) == ("vendor::Sort", (1,), {"axes": [0, 1]})
    assert repr(graph.bind(B=4).outputs[0].type) == "float32[4, 2] on cuda:1"
    with pytest.raises(gk.GkvizError, match="It is made up"):
        gk.vjp(graph)


def test_waiting(opened):
    graph = opened("waiting")
    for runnable in (graph, gk.fuse(graph)):
        (y, head), gradients = runnable(X, np.array([3, 2]), np.array([1]), (np.ones(3), X))
        assert_allclose(y, (X.reshape(3, 2) ** 2).sum(axis=1) / 4)
        assert_array_equal(head, X)
        assert_allclose(gradients["x"], X / 2 + X)
    assert [graph.bind(N=n)["head"].shape for n in (1, 5)] == [(1, 3), (2, 3)]


def test_classes(opened):
    result, output, best = opened("classes")(np.float32([1, 5, 2]))
    assert (type(result).__name__, result.label) == ("Result", "plain")
    assert result.doubled.tolist() == [2, 10, 4]
    assert output.logits is output["logits"] is output[0] and output.loss is None
    assert (output.logits.tolist(), best.values, best.indices) == ([2, 6, 3], 5, 1)


@pytest.mark.parametrize("file", every_op.kept_files(), ids=lambda file: file.parent.name)
def test_ops_still_mean_what_they_meant(file):
    for label, (now, then) in gk.load(file)().items():
        try:
            harness.assert_matches(now, then, 1e-7)
        except AssertionError as error:
            raise AssertionError(label) from error


def test_the_layout_is_as_documented():
    with zipfile.ZipFile(KEPT / "layer.gkviz") as archive:
        manifest = json.loads(archive.read("gkviz.json"))
        records = manifest["records"]
        (parameter,) = records[manifest["graph"]]["parameters"]
        raw = archive.read(records[parameter["array"]]["member"])
    assert (manifest["format"], manifest["version"]) == ("gkviz", 1)
    assert np.frombuffer(raw, "<f8").tolist() == [0, 0.1, 0.2, 0.3, 0.4, 0.5]


def test_every_program_has_a_kept_file_and_a_check():
    names = {program.__name__ for program in programs.PROGRAMS}
    assert names <= {path.stem for path in KEPT.glob("*.gkviz")}
    assert {f"test_{name}" for name in names} <= globals().keys()
    assert set(map(str, CATEGORIES)) >= gk.load(KEPT / "numbers.gkviz").parameters.keys() - {
        "empty"
    }


def test_no_name_that_a_file_may_hold_is_removed_or_changed():
    then, now = promised.kept(), promised.current()
    assert [name for name in then if not promised.still_fits(then[name], now.get(name))] == []
    assert sorted(now.keys() - then.keys()) == [], "run `make docs`"


def test_only_optional_parts_may_be_added_to_an_op():
    then = ["x", "w", "*axis"]
    assert promised.still_fits(then, ["x", "w", "bias=", "*axis=", "*eps="])
    for now in (None, ["w", "x", "*axis"], ["x", "w", "*dim"], ["x", "w", "*axis", "*eps"]):
        assert not promised.still_fits(then, now)
