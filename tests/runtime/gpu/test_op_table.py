"""Every row of the op table on CuPy, op by op and fused: its value, and its gradient."""

import pytest

import gkviz as gk
from tests.ops import harness
from tests.ops.harness import assert_matches, checks_for, is_inexact, leaves, weights_like
from tests.ops.test_coverage import MODULES
from tests.runtime.gpu.checks import KEY, arrays_in, check_all, on_gpu

FAMILIES = {
    module.__name__.rpartition("test_")[2]: [case for case in module.CASES if case.oracle]
    for module in MODULES
    if hasattr(module, "CASES")
}


def with_gradient(case, inputs):
    graph = gk.trace(case.fn, *inputs)
    if not (case.gradient and any(map(is_inexact, case.inputs))):
        return graph, inputs
    cotangents = graph.structure.build(weights_like(leaves(graph(*inputs)), seed=100))
    return gk.vjp(graph), [*inputs, cotangents]


@pytest.mark.parametrize("family", FAMILIES)
def test_op_table(cupy, family):
    cases = FAMILIES[family]
    tolerance = max(case.tolerance for case in cases)
    check_all(cupy, [with_gradient(case, case.inputs) for case in cases], tolerance)


@pytest.mark.parametrize("family", FAMILIES)
def test_other_dtypes_empty_arrays_scalars_and_nan_op_by_op(cupy, family, monkeypatch):
    def check_on(case, inputs, want=None):
        graph = gk.trace(case.fn, *inputs)
        want = arrays_in(graph(*inputs, key=KEY))
        assert_matches(on_gpu(cupy, graph, inputs), want, case.tolerance)

    monkeypatch.setattr(harness, "check_on", check_on)
    monkeypatch.setattr(harness, "expected", lambda case, inputs: [])  # NumPy is the oracle here
    variants = harness.check_dtypes, harness.check_empty, harness.check_scalar
    for case in FAMILIES[family]:
        for check in checks_for(case):
            if check in (*variants, harness.check_non_finite):
                check(case)
