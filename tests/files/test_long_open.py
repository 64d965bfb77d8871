"""Weights that are read long after their file was opened."""

import gc
import subprocess
import sys

import numpy as np
import onnx
import psutil
import pytest
from onnx import numpy_helper

import gkviz as gk
from tests.frontends.onnx.checks import parse

# Each child reads on from where the file was left, one after the other.
FORKING = """
import os, sys
import gkviz as gk

graph = gk.load(sys.argv[1])
assert (graph.parameters["w0"] == 0).all()
for child in range(2):
    if not os.fork():
        os._exit(not all((graph.parameters[f"w{i}"] == i).all() for i in (1, 2, 3)))
    assert os.wait()[1] == 0
"""


@pytest.fixture(params=["m.onnx", "m.gkviz"])
def path(request, tmp_path):
    model = parse("m (float[1] x) => (float[1] y) { y = Neg(x) }")
    for i in range(4):
        model.graph.initializer.append(numpy_helper.from_array(np.full(70_000, i, "f"), f"w{i}"))
    onnx.save(model, tmp_path / "m.onnx")
    gk.load(tmp_path / "m.onnx").save(tmp_path / "m.gkviz")
    return tmp_path / request.param


def test_forked_processes_each_read_the_right_weights(path):
    subprocess.run([sys.executable, "-c", FORKING, path], check=True)


def test_where_there_is_no_preadv(path, monkeypatch):
    monkeypatch.delattr("os.preadv")
    assert [w.mean() for w in gk.load(path).parameters.values()] == [0, 1, 2, 3]


def test_the_file_is_closed_with_the_last_graph_that_needs_it(path):
    def is_open():
        gc.collect()
        return str(path) in [file.path for file in psutil.Process().open_files()]

    graph = gk.load(path)
    assert is_open()
    del graph
    assert not is_open()
