"""Models in ONNX's text formats."""

import numpy as np
import onnx
import pytest

import gkviz as gk
from gkviz import cli
from gkviz.files.formats import ONNX_TEXTS
from tests.frontends.onnx.checks import LINEAR, parse

pytestmark = pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
X = np.float32([[1, 10]])


def saved(path):
    model = parse(LINEAR)
    model.doc_string = "модель"
    onnx.save(model, path)
    return path


def test_the_extensions_are_those_that_onnx_knows():
    registry = onnx.serialization.registry
    formats = [registry.get(name) for name in ("textproto", "json", "onnxtxt")]
    assert {end: f.supported_format for f in formats for end in f.file_extensions} == ONNX_TEXTS


@pytest.mark.parametrize("extension", ONNX_TEXTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_as_windows_saves_them_too(tmp_path, extension, encoding):
    text = saved(tmp_path / f"m{extension}").read_text("utf-8")
    path = tmp_path / f"n{extension.upper()}"
    path.write_text(f"\n{text}", encoding, newline="\r\n")
    assert gk.load(path)(X)[0].tolist() == [[2, 30]]


@pytest.mark.parametrize("name", ["m.textproto", "m.json", "m.onnxtxt", "m.pb"])
def test_every_route(tmp_path, capsys, name):
    path = saved(tmp_path / name)
    assert gk.from_onnx(path)(X)[0].tolist() == [[2, 30]]
    assert gk.diff(path, saved(tmp_path / "m.onnx")).counts["kept"] == 1
    assert "mul" in gk.explore(path).to_svg()
    assert cli.main(["report", str(path)]) == 0 and "m: 1 op," in capsys.readouterr().out


@pytest.mark.parametrize("name", ["m.textproto", "m.json", "m.onnxtxt"])
def test_other_contents(tmp_path, name):
    path = saved(tmp_path / name)
    for contents in (path.read_bytes()[:150], b'{"hidden_size": 384}', b"\xc3(", b"[" * 10_000):
        path.write_bytes(contents)
        with pytest.raises(gk.GkvizError, match=f"{name} is not an ONNX model in the"):
            gk.load(path)
    onnx.save(parse(LINEAR), path, format="protobuf")
    assert gk.load(path)(X)[0].tolist() == [[2, 30]]
