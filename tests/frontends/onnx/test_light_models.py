"""The light models that come with the onnx package."""

from pathlib import Path

import numpy as np
import onnx

import gkviz as gk
from gkviz.ir.verify import verify

LIGHT = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))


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
