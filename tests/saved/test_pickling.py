"""Pickling and copying graphs, plans and reports."""

import collections
import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import gkviz as gk
from gkviz.ir.verify import verify
from tests import models
from tests.saved import programs
from tests.saved.checks import facts

X = np.array([[0.5, -1.0, 2.0], [0.25, 0.0, -0.75]])


def pickled(thing):
    return pickle.loads(pickle.dumps(thing))


@pytest.mark.parametrize("make", [p for p in programs.PROGRAMS if p is not programs.classes])
def test_a_graph_and_its_plan_come_back_whole(make):
    graph = make()
    assert facts(verify(pickled(graph))) == facts(graph)
    plan = gk.fuse(graph)
    again = pickled(plan)
    assert str(again) == str(plan)
    assert list(map(repr, again.boundaries)) == list(map(repr, plan.boundaries))


@pytest.mark.parametrize(
    "options", [{"split": "h"}, {"merge": False}, {"policy": gk.Policy(disable=["sigmoid"])}]
)
def test_a_plan_keeps_its_options_after_it_has_run(options):
    arrays = models.two_layers_arrays()
    plan = gk.fuse(gk.grad(gk.trace(models.two_layers, *arrays)), **options)
    want, why = plan(*arrays), plan.explain("h", "a")
    again = pickled(plan)
    np.testing.assert_equal(again(*arrays), want)
    assert repr(again.explain("h", "a")) == repr(pickled(why)) == repr(why)
    assert again.options.policy == plan.options.policy
    assert pickled(plan.kernels[1]).source() == plan.kernels[1].source()


def test_another_process_gets_the_rules_and_the_weights_that_were_never_read(tmp_path):
    w, path = np.linspace(0, 1, 200_000), tmp_path / "m.gkviz"

    def model(x):
        return gk.sum(programs.wave(x * programs.parameter("w", w)))

    gk.trace(model, gk.spec((None,), "float64")).save(path)
    graph = gk.load(path)
    data = pickle.dumps(gk.fuse(graph))
    assert graph.parameters.unread() == ["w"] and len(data) < 1.1 * w.nbytes
    path.unlink()
    code = (
        "import pickle, sys; plan = pickle.load(sys.stdin.buffer); import gkviz as gk\n"
        "print(plan([1.0]), gk.grad(plan.original, wrt='x')([1.0])[1]['x'][0])"
    )
    out = subprocess.check_output([sys.executable, "-c", code], input=data)
    assert_allclose(list(map(float, out.split())), [np.sin(w).sum(), 3 * w @ np.sin(w)])


def test_a_class_stays_itself_if_pickle_can_find_it():
    local = collections.namedtuple("Local", "low high")
    assert type(pickled(gk.trace(lambda x: programs.Pair(x, -x), X))(X)) is programs.Pair
    assert_array_equal(pickled(gk.trace(lambda x: local(x, -x), X))(X).high, -X)


def test_reports_keep_their_nodes_in_their_graphs():
    graph = gk.trace(lambda x: gk.log(gk.softmax(x) * x), X)
    finding, diff = pickled(gk.find_nan(graph, X)), pickled(gk.diff(graph, gk.expand(graph)))
    assert finding.node.op == "log" and finding.node in finding.thing.nodes
    assert diff["softmax"].kind == "split" and diff["softmax"].before == diff.before.nodes[:1]


def test_what_is_immutable_is_its_own_copy():
    graph = programs.own_ops()
    plan = gk.fuse(graph)
    things = [graph, plan, plan.kernels[0], graph.nodes[0], graph.inputs[0]]
    assert copy.deepcopy(things) == list(map(copy.copy, things)) == things


@pytest.mark.parametrize("duplicate", [pickled, copy.copy, copy.deepcopy])
def test_policies_and_specs(duplicate):
    for thing in (gk.Policy("AKG", "gpu", enable=["Gelu"]), gk.spec(("B", None), "bfloat16")):
        assert duplicate(thing) == thing


def test_what_needs_its_python_is_refused_by_name():
    by_shape = gk.composite(lambda x: x / x.shape[-1], name="by_shape")
    with pytest.raises(gk.GkvizError, match=r"cannot pickle the Graph: by_shape needs the ranks"):
        pickle.dumps(gk.trace(by_shape, gk.spec(None)))


def test_an_imported_module():
    module, x = torch.nn.TransformerEncoderLayer(4, 2, 8).eval(), torch.randn(3, 2, 4)
    again = pickled(gk.fuse(gk.from_torch(module, x)))
    assert_allclose(again(x.numpy()), module(x).detach(), atol=1e-5)
