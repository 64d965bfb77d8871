"""ONNX's own node cases."""

from tests.frontends.onnx_cases import all_cases, check


def test_the_cases_of_common_ops_pass():
    names = ("test_gemm", "test_conv_", "test_reduce_", "test_reshape", "test_slice")
    cases = [case for case in all_cases() if case.name.startswith(names)]
    assert len(cases) > 100
    assert [case.name for case in cases if check(case)] == []
