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

# The stand-in compiles a family at once. CuPy compiles kernel by kernel, so cases are spread out.
by_family_or_case = pytest.mark.parametrize(
    ("cupy", "family", "part"),
    [pytest.param("stand-in", name, slice(None), id=f"stand-in-{name}") for name in FAMILIES]
    + [
        pytest.param("gpu", name, slice(i, i + 1), id=f"gpu-{name}-{i}", marks=pytest.mark.gpu)
        for name, cases in FAMILIES.items()
        for i in range(len(cases))
    ],
    indirect=["cupy"],
)


def with_gradient(case, inputs):
    graph = gk.trace(case.fn, *inputs)
    if not (case.gradient and any(map(is_inexact, case.inputs))):
        return graph, inputs
    cotangents = graph.structure.build(weights_like(leaves(graph(*inputs)), seed=100))
    return gk.vjp(graph), [*inputs, cotangents]


@by_family_or_case
def test_op_table(cupy, family, part):
    cases = FAMILIES[family][part]
    tolerance = max(case.tolerance for case in FAMILIES[family])
    check_all(cupy, [with_gradient(case, case.inputs) for case in cases], tolerance, replays=1)


@by_family_or_case
def test_other_dtypes_empty_arrays_scalars_and_nan_op_by_op(cupy, family, part, monkeypatch):
    def check_on(case, inputs, want=None):
        graph = gk.trace(case.fn, *inputs)
        want = arrays_in(graph(*inputs, key=KEY))
        assert_matches(on_gpu(cupy, graph, inputs), want, case.tolerance)

    monkeypatch.setattr(harness, "check_on", check_on)
    monkeypatch.setattr(harness, "expected", lambda case, inputs: [])  # NumPy is the oracle here
    variants = harness.check_dtypes, harness.check_empty, harness.check_scalar
    for case in FAMILIES[family][part]:
        for check in checks_for(case):
            if check in (*variants, harness.check_non_finite):
                check(case)
