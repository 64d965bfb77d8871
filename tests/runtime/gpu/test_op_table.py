"""Every row of the op table on CuPy, op by op and fused: its value, and its gradient."""

import pytest

import gkviz as gk
from tests.ops.harness import is_inexact, leaves, weights_like
from tests.ops.test_coverage import MODULES
from tests.runtime.gpu.checks import check_all

FAMILIES = {m.__name__.rpartition("test_")[2]: m.CASES for m in MODULES if hasattr(m, "CASES")}


def with_gradient(case, inputs):
    graph = gk.trace(case.fn, *inputs)
    if not (case.gradient and any(map(is_inexact, case.inputs))):
        return graph, inputs
    cotangents = graph.structure.build(weights_like(leaves(graph(*inputs)), seed=100))
    return gk.vjp(graph), [*inputs, cotangents]


@pytest.mark.parametrize("family", FAMILIES)
def test_op_table(cupy, family):
    cases = [case for case in FAMILIES[family] if case.oracle]  # the others have no results
    tolerance = max(case.tolerance for case in cases)
    check_all(cupy, [with_gradient(case, case.inputs) for case in cases], tolerance)
