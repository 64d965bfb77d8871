"""Asking for a GPU where something is missing, and doing without what a GPU does not need."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gkviz as gk

X = np.ones(3, "float32")
GRAPH = gk.trace(gk.exp, X)


def assert_refused(message):
    plan = gk.fuse(GRAPH)
    for call in (GRAPH, plan, lambda x, **options: gk.profile(plan, x, **options)):
        with pytest.raises(gk.GkvizError, match=f"(?s)cannot run on a GPU: .*{message}"):
            call(X, backend="cupy")
    assert "__global__" in plan.kernels[0].source("cuda")


def test_no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert_refused(r"CuPy is not installed.*gkviz\[cuda13\].*gkviz\[cuda12\]")


def test_a_cupy_that_cannot_load(monkeypatch, tmp_path):
    (tmp_path / "cupy.py").write_text("raise ImportError('\\n=====\\nlibcudart is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    assert_refused(r"CuPy cannot be imported \(libcudart is missing\)")


@pytest.mark.parametrize(
    ("status", "driver", "message"),
    [
        (35, 0, "there is no NVIDIA driver.*Install"),
        (35, 12040, "driver, for CUDA 12, is too old.*Update"),
        (100, 13000, "finds no CUDA device.*cudaErrorNoDevice.*CUDA_VISIBLE_DEVICES"),
    ],
)
def test_no_driver_or_device(stand_in, monkeypatch, status, driver, message):
    runtime = stand_in.cuda.runtime

    def count():
        raise runtime.CUDARuntimeError(status)

    monkeypatch.setattr(runtime, "getDeviceCount", count)
    monkeypatch.setattr(runtime, "driverGetVersion", lambda: driver)
    assert_refused(message)


def test_no_nvrtc(stand_in, monkeypatch):
    def version():
        raise RuntimeError("CuPy failed to load libnvrtc.so.13")

    monkeypatch.setattr(stand_in.cuda.nvrtc, "getVersion", version)
    assert_refused("no NVRTC.*pip install")


def test_no_cublas_and_nothing_left_on_the_gpu(stand_in, monkeypatch):
    monkeypatch.delattr(stand_in.cuda, "cublas")  # so the installed CuPy is asked for it
    monkeypatch.setitem(sys.modules, "cupy_backends.cuda.libs.cublas", None)
    x, pool = np.ones((3, 3), "float32"), stand_in.get_default_memory_pool()
    graph = gk.trace(lambda x: gk.exp(x) @ x, x)
    for runnable in (graph, gk.fuse(graph)):
        before = held(pool)
        with pytest.raises(gk.GkvizError, match=r"(?s)cuBLAS.*pip install") as kept:
            runnable(x, backend="cupy")
        assert pool.total_bytes() <= before and kept.value
        with pytest.raises(gk.GkvizError, match="cuBLAS"):
            gk.profile(runnable, x, backend="cupy")


def held(pool):
    gc.collect()
    pool.free_all_blocks()
    return pool.total_bytes()


@pytest.mark.parametrize("fused", [False, True])
def test_a_run_too_large_leaves_nothing_on_the_gpu_while_its_error_is_kept(cupy, fused):
    def model(x):
        column = gk.exp(x @ x.T).reshape(-1, 1)
        return column @ column.T  # 4 TiB

    x, pool = np.ones((1024, 2), "float32"), cupy.get_default_memory_pool()
    graph, before = gk.trace(model, x), held(pool)
    with pytest.raises(gk.GkvizError, match=r"(?s)model needs more memory.*smaller sizes") as kept:
        (gk.fuse(graph) if fused else graph)(x, backend="cupy")
    assert isinstance(kept.value, MemoryError) and pool.total_bytes() <= before


def test_a_shape_that_no_array_can_have(cupy):
    graph = gk.trace(lambda x: gk.broadcast_to(x[0], (2**40, 2**40)) + 1, X)
    for runnable in (graph, gk.fuse(graph)):
        with pytest.raises(gk.GkvizError, match="an array that cannot be had"):
            runnable(cupy.asarray(X))


_BARE = """
import sys
unwanted = "llvmlite jupyterlab nbclient nbformat playwright anywidget ipywidgets onnx jax"
sys.modules.update(dict.fromkeys(unwanted.split()))
import pytest
asked = pytest.main(["-q", "-m", "gpu"])
pretended = pytest.main(["-q", "tests/runtime/gpu/test_calls.py", "-k", "from_events"])
print(asked, pretended)
"""


def test_the_gpu_tests_need_no_llvm_or_jupyter_and_say_what_is_missing():
    """First on the real CuPy, from which any GPU is hidden, and then on the stand-in."""
    pytest.importorskip("cupy")
    done = subprocess.run(
        [sys.executable, "-c", _BARE],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert "-m gpu: cannot run on a GPU" in done.stdout, done.stdout + done.stderr
    assert done.stdout.endswith("1 0\n"), done.stdout
