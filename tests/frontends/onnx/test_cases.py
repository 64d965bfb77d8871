"""The node cases and the light models that come with the onnx package."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import gkviz as gk
from gkviz.frontends.onnx.reader import nested
from gkviz.ir.verify import verify
from tests.frontends.onnx.cases import all_cases, is_core, verdict

LIGHT = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))
# This expects a softmax that rounds each step to float16, where gkviz rounds once.
STEPWISE = "test_attention_4d_causal_fp16_expanded"


@pytest.fixture(scope="module")
def cases():
    return all_cases()


def test_each_node_case_passes_or_is_refused(cases):
    verdicts = {case.name: verdict(case) for case in cases}
    assert {name for name, found in verdicts.items() if found == "rounded"} <= {STEPWISE}
    counts = Counter(verdicts[case.name] for case in cases if is_core(case))
    assert counts.total() > 1800
    assert counts["passed"] > 0.95 * counts.total()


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
        assert verdict(case, fused=True) == verdict(case), case.name


def test_each_case_with_control_flow_passes_unless_it_needs_sequences(cases):
    controlled = {"If", "Loop", "Scan", "NonZero", "Compress", "Unique", "LinearAttention"}
    counts = Counter()
    for case in cases:
        ops = {node.op_type for node, _ in nested(case.model.graph.node, case.name)}
        if not ops.isdisjoint(controlled):
            wanted = "refused" if any(op.startswith("Sequence") for op in ops) else "passed"
            assert verdict(case) == verdict(case, fused=True) == wanted, case.name
            counts[wanted] += 1
    assert counts["passed"] > 100


def test_the_light_models_have_the_shapes_that_onnx_infers():
    assert len(LIGHT) == 9
    for path in LIGHT:
        graph = verify(gk.load(path))
        assert not graph.opaque_nodes
        assert all(isinstance(size, int) for v in graph.values.values() for size in v.shape)
        inferred = onnx.shape_inference.infer_shapes(onnx.load(path), data_prop=True).graph
        for info in (*inferred.value_info, *inferred.output):
            if dims := info.type.tensor_type.shape.dim:
                assert graph[info.name].shape == tuple(d.dim_value for d in dims), info.name


def test_a_light_model_gives_its_recorded_output():
    (path,) = (path for path in LIGHT if "squeezenet" in path.name)
    want = onnx.numpy_helper.to_array(onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb")))
    x = np.linspace(0, 1, 3 * 224 * 224, dtype="float32").reshape(1, 3, 224, 224)
    np.testing.assert_allclose(gk.load(path)(x)[0], want, rtol=1e-3, strict=True)
