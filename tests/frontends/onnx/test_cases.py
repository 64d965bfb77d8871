"""The node cases and the light models that come with the onnx package."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import gkviz as gk
from gkviz.ir.verify import verify
from tests.frontends.onnx.cases import all_cases, is_core, verdict

LIGHT = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))
# Spelled out op by op, these add 1 to a number too small to change it, and expect its digits back.
ABSORBED = r"test_logsoftmax_small_log_probability_.*_expanded(_ver18)?"
# This expects a softmax that rounds each step to float16, where gkviz rounds once.
STEPWISE = "test_attention_4d_causal_fp16_expanded"


@pytest.fixture(scope="module")
def cases():
    return all_cases()


def test_each_node_case_passes_or_is_refused(cases):
    verdicts = {case.name: verdict(case) for case in cases}
    absorbed = [case for case in cases if re.fullmatch(ABSORBED, case.name)]
    rounded = {name for name, found in verdicts.items() if found == "rounded"}
    assert rounded <= {STEPWISE, *(case.name for case in absorbed)}
    for case in absorbed:  # ONNX's own evaluator misses them in the same way
        (x,), (want,) = case.data_sets[0]
        (got,) = ReferenceEvaluator(case.model).run(None, {"x": x})
        assert not np.allclose(got, want, case.rtol, case.atol)
    counts = Counter(verdicts[case.name] for case in cases if is_core(case))
    assert counts.total() > 1800
    assert counts["passed"] > 0.95 * counts.total()


def test_a_case_of_each_op_passes_fused(cases):
    single = (case for case in cases if len(case.model.graph.node) == 1)
    for case in {case.model.graph.node[0].op_type: case for case in single}.values():
        assert (verdict(case, fused=True) == "refused") == (verdict(case) == "refused"), case.name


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
