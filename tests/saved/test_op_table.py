"""The op table, saved and opened again, against PyTorch. A sample, unless GKVIZ_ALL_OPS is set."""

import os

import pytest

import gkviz as gk
from tests.ops import harness
from tests.ops.test_coverage import CASES
from tests.saved.checks import reopened

SAMPLE = [case for case in CASES if case.oracle][:: 1 if os.environ.get("GKVIZ_ALL_OPS") else 24]


def graphs_of(case):
    yield gk.trace(case.fn, *case.inputs)
    if case.symbolic and case.inputs:
        yield harness.symbolic_graph(case)
    if case.unknown_rank and case.inputs:
        yield gk.trace(case.fn, gk.spec(None, case.inputs[0].dtype), *case.inputs[1:])


@pytest.mark.parametrize("case", SAMPLE, ids=str)
def test_op(case, tmp_path):
    want = harness.expected(case, case.inputs)
    has_gradient = case.gradient and any(map(harness.is_inexact, case.inputs))
    for graph in graphs_of(case):
        harness.assert_matches(reopened(graph, tmp_path)(*case.inputs), want, case.tolerance)
        if has_gradient:
            _, cotangents, gradients = harness.torch_gradients(case)
            step = reopened(gk.vjp(graph), tmp_path)
            step = step.bind(**{name: int(name[1:]) for name in step.size_names})
            _, found = step(*case.inputs, graph.structure.build(cotangents))
            harness.assert_matches(list(found.values()), gradients, case.tolerance)
