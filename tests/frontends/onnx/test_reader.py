"""External data, damaged models and the limits."""

import contextlib
import random
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import gkviz as gk
from gkviz.files import formats
from tests.frontends.onnx.checks import LINEAR, normal, one_node, parse

X, W = normal(1, 1000), normal(1000, 1000)


@pytest.fixture
def path(tmp_path):
    """A model whose weight is in `data/权重 1.bin` beside it."""
    folder = tmp_path / "my 模型"
    (folder / "data").mkdir(parents=True)
    (folder / "data/权重 1.bin").write_bytes(bytes(16) + W.tobytes())
    return relocated(folder / "Model.ONNX", "data/权重 1.bin")


def relocated(path, location):
    model = one_node("MatMul", 13, [X, W], {})
    weight = model.graph.initializer[0]
    onnx.external_data_helper.set_external_data(weight, str(location), 16, W.nbytes)
    weight.ClearField("raw_data")
    path.write_bytes(model.SerializeToString())
    return path


def test_external_weights_are_read_only_to_run(path, monkeypatch):
    gk.fuse(gk.vjp(gk.load(path)))  # so that no import is counted
    monkeypatch.chdir(path.parent)
    tracemalloc.start()
    graph = gk.load(path.name)
    plan = gk.fuse(gk.vjp(graph))
    assert str(graph)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < W.nbytes / 4
    monkeypatch.chdir("/")
    np.testing.assert_allclose(plan(X, (X,))[0][0], X @ W, atol=1e-4)


@pytest.mark.parametrize("location", ["data\\权重 1.bin", "./data/../data/权重 1.bin"])
def test_other_spellings_of_a_location(path, location):
    np.testing.assert_array_equal(gk.load(relocated(path, location)).parameters["x1"], W)


def test_a_cache_of_links_such_as_hugging_faces(path, tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    (snapshot / "m.onnx").symlink_to(relocated(path, "w.bin"))
    (snapshot / "w.bin").symlink_to(path.parent / "data/权重 1.bin")
    np.testing.assert_array_equal(gk.load(snapshot / "m.onnx").parameters["x1"], W)


def test_a_link_to_a_model_whose_data_is_beside_the_real_file(path, tmp_path):
    (tmp_path / "link.onnx").symlink_to(path)
    np.testing.assert_array_equal(gk.load(tmp_path / "link.onnx").parameters["x1"], W)


def test_external_data_outside_the_folder_is_refused(path, tmp_path):
    outside = tmp_path / "other.bin"
    outside.write_bytes(bytes(16) + W.tobytes())
    (path.parent / "link.bin").symlink_to(outside)
    for location in ("../other.bin", "..\\other.bin", "data/../../other.bin", outside, "link.bin"):
        with pytest.raises(gk.GkvizError, match="outside the model's folder"):
            gk.load(relocated(path, location))


def test_external_data_that_is_not_whole_names_the_cause(path):
    data, opened = path.parent / "data/权重 1.bin", gk.load(path)
    with pytest.raises(gk.GkvizError, match=r"(?s)was not loaded.*model's path"):
        gk.from_onnx(onnx.load(path, format="protobuf", load_external_data=False))
    for contents, cause in [(bytes(5000), "is truncated"), (b"version https://git-lfs", "Git LFS")]:
        data.write_bytes(contents)
        with pytest.raises(gk.GkvizError, match=cause):
            gk.load(path)
    with pytest.raises(gk.GkvizError, match="changed since the model was opened"):
        opened(X)
    data.unlink()
    with pytest.raises(gk.GkvizError, match=r"external data of x1, 'data/权重 1.bin', is missing"):
        gk.load(path)


def with_weights_inside(path):
    """Two large weights, with a small one and one that is not raw bytes between them."""
    model = parse(
        "m (float[1, 1000] x) => (float[1, 1000] y) "
        "{ a = MatMul(x, w) b = Add(a, small) c = MatMul(b, listed) y = MatMul(c, v) }"
    )
    arrays = {"w": W, "small": X, "listed": W[:, :70], "v": W[:70]}
    for name, array in arrays.items():
        listed = name == "listed" and helper.make_tensor(name, 1, array.shape, array)
        model.graph.initializer.append(listed or numpy_helper.from_array(array, name))
    path.write_bytes(model.SerializeToString())
    return arrays


def test_weights_inside_the_file_are_read_only_to_run(tmp_path):
    arrays = with_weights_inside(path := tmp_path / "m.onnx")
    gk.fuse(gk.vjp(gk.load(path)))  # so that no import is counted
    tracemalloc.start()
    graph = gk.load(path)
    gk.fuse(gk.vjp(graph))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < W.nbytes / 2
    path.unlink()
    np.testing.assert_equal(dict(graph.parameters), arrays)


def test_weights_inside_a_file_that_is_cut_or_written_over(tmp_path):
    with_weights_inside(path := tmp_path / "m.onnx")
    whole, opened = path.read_bytes(), gk.load(path)
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(gk.GkvizError, match="truncated"):
        gk.load(path)
    with pytest.raises(gk.GkvizError, match="changed since it was opened"):
        opened(X)


def test_a_sparse_initializer():
    model = parse("m (float[2, 2] x) => (float[2, 2] y) { y = Add(x, w) }")
    parts = numpy_helper.from_array(np.float32([5, 7]), "w"), numpy_helper.from_array(np.r_[1, 2])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 2]))
    assert gk.from_onnx(model).parameters["w"].tolist() == [[0, 5], [7, 0]]


def test_a_model_cut_anywhere_is_called_truncated(tmp_path):
    model = parse(LINEAR)
    del model.opset_import[1:]
    data = model.SerializeToString()
    for length in range(1, len(data)):
        (tmp_path / "m.onnx").write_bytes(data[:length])
        with pytest.raises(gk.GkvizError, match="truncated"):
            gk.load(tmp_path / "m.onnx")


def test_a_damaged_model_opens_or_is_refused(tmp_path):
    attrs = {"pads": [1, 1], "strides": [2], "group": 1}
    data = one_node("Conv", 13, [normal(1, 1, 4), normal(1, 1, 2)], attrs).SerializeToString()
    rng, opened = random.Random(0), 0
    for _ in range(600):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] = rng.choice([0, 1, 2, 8, 255, rng.randrange(128)])
        (tmp_path / "m.onnx").write_bytes(damaged)
        with contextlib.suppress(gk.GkvizError):
            opened += bool(str(gk.load(tmp_path / "m.onnx")))
    assert 0 < opened < 600


def calling(levels, times, last="Neg"):
    """Functions that each call the next one several times."""
    text = "m (float[2] x) => (float[2] y) { y = my.F0(x) }"
    for level in range(levels):
        callee = f"my.F{level + 1}" if level + 1 < levels else last
        body = " ".join(f"x{i + 1} = {callee}(x{i})" for i in range(times))
        text += f'<domain: "my", opset_import: ["" : 13]> F{level} (x0) => (x{times}) {{ {body} }}'
    return parse(text)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (calling(3, 1, "my.F0"), "recursive function"),
        (calling(formats.MAX_NESTING + 1, 1), "more than 64 levels of nesting"),
        (calling(40, 2), "more than 2,000,000 nodes"),
    ],
    ids=["recursion", "nesting", "nodes"],
)
def test_the_limits_hold_before_anything_is_inlined(model, cause):
    with pytest.raises(gk.GkvizError, match=cause):
        gk.from_onnx(model)


def test_nesting_up_to_the_limit_works():
    graph = gk.from_onnx(calling(formats.MAX_NESTING, 1))
    assert graph(np.float32([1, 2]))[0].tolist() == [-1, -2]


def test_subgraphs_nested_too_deep_are_refused(tmp_path):
    model = parse(LINEAR)
    graph = model.graph
    for _ in range(formats.MAX_NESTING + 1):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch").g
    graph.node.add(op_type="Neg")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    for given in (model, tmp_path / "m.onnx"):
        with pytest.raises(gk.GkvizError, match="levels of nesting"):
            gk.from_onnx(given)
