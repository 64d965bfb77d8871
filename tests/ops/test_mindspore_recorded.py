"""MindSpore's ops against MindSpore itself.

The results in mindspore_cases.json were computed by MindSpore (Huawei, Apache License 2.0). Each
case's `source` gives the version and the mode.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import gkviz as gk
from gkviz.expander.tables import TABLES, WITHOUT_EXPANDER
from tests.ops.harness import assert_all_stages, assert_matches, leaves

RECORDED = json.loads(Path(__file__).with_name("mindspore_cases.json").read_text())
UNRECORDED = {"AdamApplyOneWithDecay", "FastGeluGrad", "Relu", "StandardNormal"}
KEY = gk.key(0)


def array(tensor):
    return np.array(tensor["data"], tensor["dtype"]).reshape(tensor["shape"])


def prepared(case):
    """The op as a function of its tensors, and those. Axes and shapes are captured arrays."""
    given = list(map(array, case["inputs"]))
    attrs = case["attrs"] | ({"key": KEY} if case["op"] == "Dropout" else {})

    def call(*tensors):
        rest = iter(tensors)
        args = [x if x.dtype == np.int64 else next(rest) for x in given]
        return gk.op(f"mindspore::{case['op']}")(*args, **attrs)

    return call, [x for x in given if x.dtype != np.int64]


def wanted(case, call, tensors):
    want = list(map(array, case["outputs"]))
    if case["op"] == "ApplyMomentum":
        want.append(array(case["updated_inputs"]["1"]))
    if case["op"] == "Dropout":  # the masks differ, so only the formula carries over
        np.testing.assert_allclose(want[0], tensors[0] * want[1] / case["attrs"]["keep_prob"])
        mask = call(*tensors)[1]
        want = [tensors[0] * mask / np.float32(case["attrs"]["keep_prob"]), mask]
    return want


@pytest.mark.parametrize("case", RECORDED, ids=lambda case: case["op"])
def test_recorded_case(case):
    call, tensors = prepared(case)
    want = wanted(case, call, tensors)
    tolerance = 1e-4 if "rtol 1e-4" in case.get("note", "") else 2e-5
    assert_matches(call(*tensors), want, tolerance)
    graph = gk.trace(call, *tensors)
    assert [node.op for node in graph.nodes] == [f"mindspore::{case['op']}"]
    assert_all_stages(graph, tensors, want, tolerance)
    assert not any(node.body for node in gk.expand(graph).nodes)

    expanded = gk.expand(graph, gk.Policy("AKG", "ascend", only=[case["op"]]))
    declines = {*WITHOUT_EXPANDER, "ArgMaxWithValue", "ArgMinWithValue", "BatchMatMul"}
    assert any(node.body for node in expanded.nodes) == (case["op"] in declines)
    assert_matches(leaves(expanded(*tensors)), want, tolerance)


def test_the_tables_and_the_disable_list_hold_69_names():
    in_tables = {row.op for rows in TABLES.values() for row in rows}
    assert (len(in_tables), len(RECORDED)) == (64, 65)
    assert in_tables | set(WITHOUT_EXPANDER) == {case["op"] for case in RECORDED} | UNRECORDED
