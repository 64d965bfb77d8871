"""The sizes and the ties of Resize, against ONNX Runtime."""

import random

import numpy as np
import pytest
import torch

import gkviz as gk
from tests.frontends.onnx.checks import assert_as_in_onnxruntime, normal, one_node
from tests.saved.checks import reopened

TRANSFORMATIONS = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric"
ROUNDINGS = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]


def resize(x, named, scales=None, sizes=None, **attrs):
    target = [np.float32([1, 1, *scales])] if scales else [None, np.int64([1, 1, *sizes])]
    model = one_node("Resize", 19, [x, None, *target], attrs)
    for axis, name in zip(model.graph.input[0].type.tensor_type.shape.dim[2:], named, strict=False):
        axis.dim_param = name
    return model


@pytest.mark.parametrize("named", ["", "HW"])
def test_a_float32_scale_gives_the_size_that_it_was_meant_to(named, tmp_path):
    x = normal(1, 1, 100, 100)
    model = resize(x, named, (0.7, 1.3), mode="linear")
    graph = reopened(assert_as_in_onnxruntime(model, x, fused=True), tmp_path)
    want = torch.nn.functional.interpolate(torch.tensor(x), None, (0.7, 1.3), "bilinear")
    assert want.shape == (1, 1, 70, 130)
    np.testing.assert_allclose(graph(x)[0], want, atol=1e-4)
    assert np.isclose(gk.vjp(graph)(x, (np.ones(want.shape, "f"),))[1]["x0"].sum(), 70 * 130)


@pytest.mark.parametrize("transformation", TRANSFORMATIONS.split())
@pytest.mark.parametrize("named", ["", "HW"])
def test_sizes_and_ties_are_onnxruntimes(transformation, named):
    rng = random.Random(transformation)
    modes = [{"nearest_mode": rounding} for rounding in ROUNDINGS * 5]
    for i, attrs in enumerate(modes + [{"mode": "linear"}, {"mode": "cubic"}] * 2):
        x = normal(1, 1, *rng.choices([4, 7, 10, 14, 20, 30, 90], k=2))
        if rng.random() < 0.5:
            target = {"scales": rng.choices([0.3, 0.6, 0.7, 1, 1.05, 1.3, 2, 3, 10 / 3], k=2)}
        else:
            target = {"sizes": rng.choices(range(1, 100), k=2)}
        model = resize(x, named, **target, **attrs, coordinate_transformation_mode=transformation)
        graph = assert_as_in_onnxruntime(model, x, fused=i % 19 == 0, atol=1e-4)
        assert graph["y"].shape is not None


@pytest.mark.parametrize(("scale", "is_native"), [(2, True), (3, True), (41, False)])
def test_repeating_is_one_interpolate_where_that_is_exact(scale, is_native):
    x, attrs = normal(1, 1, 3, 3), {"coordinate_transformation_mode": "asymmetric"}
    model = resize(x, "HW", (scale, scale), nearest_mode="floor", **attrs)
    graph = assert_as_in_onnxruntime(model, x)
    assert ([node.op for node in graph.nodes] == ["interpolate"]) == is_native


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_scale_that_changes_no_size_copies(mode):
    x = normal(1, 1, 3, 3)
    for named in ("", "HW"):
        graph = gk.from_onnx(resize(x, named, (1.3, 1.3), mode=mode))
        np.testing.assert_array_equal(graph(x)[0], x)
