"""Files as people have them: each that is no model gets a message that names the cause."""

import gzip
import io
import json
import os
import pickle
import struct
import warnings
import zipfile

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper

import gkviz as gk
from gkviz.files import formats


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def zipped(members):
    def write(buffer):
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in members.items():
                archive.writestr(name, data)

    return written(write)


def state_dict(**options):
    return written(lambda file: torch.save(torch.nn.Linear(2, 2).state_dict(), file, **options))


def torchscript():
    with warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(torch.nn.Linear(2, 2), torch.ones(2))
        return written(lambda file: torch.jit.save(traced, file))


def safetensors(length):
    header = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}})
    return struct.pack("<Q", length) + header.ljust(length).encode() + bytes(4)


def relu_onnx():
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "g", [x], [y])
    return helper.make_model(graph).SerializeToString()


NO_MODELS = [
    ("is empty", lambda: b""),
    ("Git LFS pointer", lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n"),
    ("HTML page", lambda: b"\n\n<!DOCTYPE html>\n<html><body>Sign in</body></html>"),
    ("HTML page", lambda: b"\xef\xbb\xbf<HTML lang='en'>"),
    ("is text", lambda: b'{"error": "Entry not found"}'),
    ("state dict", state_dict),
    ("state dict", lambda: state_dict(_use_new_zipfile_serialization=False)),
    ("TorchScript", torchscript),
    ("safetensors", lambda: safetensors(0x280)),  # starts like a pickle
    ("safetensors", lambda: safetensors(0x120108)),  # starts like ONNX
    ("truncated", lambda: state_dict()[:-40]),
    ("NumPy array", lambda: written(lambda file: np.save(file, np.ones(2)))),
    ("npz", lambda: written(lambda file: np.savez(file, w=np.ones(2)))),
    ("Unpack it", lambda: gzip.compress(relu_onnx())),
    ("holds model.onnx", lambda: zipped({"model.onnx": relu_onnx()})),
    ("no model in it", lambda: zipped({})),
]


@pytest.mark.parametrize(("cause", "contents"), NO_MODELS)
def test_the_cause_is_named_whatever_the_extension(tmp_path, cause, contents):
    data = contents()
    for name in ("m.onnx", "m.gkviz", "m.pt2", "m.bin"):
        (tmp_path / name).write_bytes(data)
        with pytest.raises(gk.GkvizError, match=cause) as caught:
            gk.load(tmp_path / name)
        assert name in str(caught.value)


def test_paths_that_are_no_files(tmp_path):
    (tmp_path / "net.onnx").write_bytes(relu_onnx())
    (tmp_path / "link.pt2").symlink_to(tmp_path / "gone")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "sub").mkdir()
    for path, cause in [
        (tmp_path / "missing.onnx", "no such file"),
        (tmp_path / "link.pt2", "link to a missing file"),
        (tmp_path / "sub", "is a folder"),
        (tmp_path / "pipe", "a pipe"),
        ("", "not a path"),
        (3, "not a path"),
    ]:
        with pytest.raises(gk.GkvizError, match=cause):
            gk.load(path)


def test_a_pickle_is_never_loaded(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for data in (pickle.dumps(MakesFolder()), zipped({"m/data.pkl": pickle.dumps(MakesFolder())})):
        (tmp_path / "m.pt2").write_bytes(data)
        with pytest.raises(gk.GkvizError, match="pickle"):
            gk.load(tmp_path / "m.pt2")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("name", ["M.ONNX", "my 模型.Onnx", "model", "model.pt2", "model.gkviz"])
def test_a_model_opens_under_any_name(tmp_path, name):
    (tmp_path / name).write_bytes(relu_onnx())
    (y,) = gk.load(str(tmp_path / name))(np.float32([-1, 2]))
    assert y.tolist() == [0, 2]


def test_a_zip_that_unpacks_too_far_is_refused_from_its_directory(tmp_path):
    data = bytearray(zipped({"m/archive_format": "pt2"}))
    size = data.rindex(b"PK\x01\x02") + 24
    data[size : size + 4] = struct.pack("<I", 3 << 30)
    (tmp_path / "m.pt2").write_bytes(data)
    with pytest.raises(gk.GkvizError, match=r"would unpack to 3 GiB.*limit"):
        gk.load(tmp_path / "m.pt2")


def test_a_reader_of_one_format_names_another(tmp_path):
    (tmp_path / "m.onnx").write_bytes(zipped({"m/archive_format": "pt2"}))
    with pytest.raises(gk.GkvizError, match=r"is a \.pt2 file"):
        formats.check_file(tmp_path / "m.onnx", formats.ONNX)
