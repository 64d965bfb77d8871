"""The node cases that come with the onnx package: all of them op by op, and a slice fused."""

import numpy as np
import pytest
import torch

import gkviz as gk
from gkviz.frontends.onnx.reader import nested
from gkviz.ir.verify import verify
from tests.surveys import onnx_cases
from tests.surveys.onnx_cases import DRAWN, MATCH, is_on_tensors, run

# This expects a softmax that rounds each step to float16, where gkviz rounds once.
STEPWISE = "test_attention_4d_causal_fp16_expanded"


@pytest.fixture(scope="module")
def every_case():
    return onnx_cases.all_cases()


@pytest.fixture(scope="module")
def cases(every_case):
    return list(filter(is_on_tensors, every_case))


def test_the_cases_match_with_onnxruntime_and_without(cases):
    assert len(cases) > 2000
    with_it, without = onnx_cases.survey(cases)
    for results in (with_it, without):
        assert onnx_cases.meets_target(results)
        assert {name for name, r in results.items() if r.verdict not in (MATCH, DRAWN)} <= {
            STEPWISE
        }
        assert sum(not result.libraries for result in results.values()) > 0.96 * len(cases)
    assert with_it["test_deform_conv_with_mask_bias"].libraries == ("ONNX Runtime",)
    assert without["test_deform_conv_with_mask_bias"].libraries == ("ONNX's reference evaluator",)


def test_a_case_on_other_types_is_drawn_and_says_why_it_cannot_run(every_case):
    others = [case for case in every_case if not is_on_tensors(case)]
    assert len(others) > 100
    for case in others:
        graph = verify(gk.from_onnx(case.model))
        with pytest.raises(
            gk.GkvizError, match=r"The model (takes|returns) .*, and a graph cannot"
        ):
            graph(*(np.zeros((), value.dtype) for value in graph.inputs))


def test_the_case_that_is_missed_is_further_from_the_truth_than_gkviz(cases):
    (case,) = (case for case in cases if case.name == STEPWISE)
    inputs, (expected,) = case.data_sets[0]
    wide = (torch.tensor(x, dtype=torch.float64) for x in inputs)
    exact = torch.nn.functional.scaled_dot_product_attention(*wide, is_causal=True).numpy()
    (got,) = gk.from_onnx(case.model)(*inputs)
    assert np.abs(got / exact - 1).max() < np.abs(expected / exact - 1).max() < case.rtol


def test_a_case_of_each_op_passes_fused(cases):
    single = (case for case in cases if len(case.model.graph.node) == 1)
    for case in {case.model.graph.node[0].op_type: case for case in single}.values():
        assert run(case, fused=True).verdict in (MATCH, DRAWN), case.name


def test_each_case_with_control_flow_passes_fused(cases):
    controlled = {"If", "Loop", "Scan", "NonZero", "Compress", "Unique", "LinearAttention"}
    chosen = [
        case
        for case in cases
        if any(node.op_type in controlled for node, _ in nested(case.model.graph.node, case.name))
    ]
    assert len(chosen) > 100
    for case in chosen:
        assert run(case, fused=True) == onnx_cases.Result(MATCH), case.name
