"""Arrays of other libraries, and on other devices: read in place, in the caller's order."""

import os
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import gkviz as gk
from tests.ops.harness import normal

X = normal(6, 40)
GRAPH = gk.trace(gk.exp, X)
on_a_real_gpu = pytest.mark.parametrize(
    "cupy", [pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True
)


class Foreign:
    shape, dtype, ndim, device = X.shape, X.dtype, X.ndim, "cuda:0"

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **options):
        return X.__dlpack__(**options)


def test_another_librarys_array_is_read_in_place(stand_in, transfers):
    graph = gk.trace(gk.exp, Foreign())
    results = [runnable(Foreign()) for runnable in (graph, *[gk.fuse(graph)] * 2)]
    assert transfers == []
    for result in results:
        np.testing.assert_allclose(result.get(), np.exp(X), rtol=1e-12)


def test_an_array_with_no_stream_is_held_until_the_gpu_is_done(stand_in, monkeypatch):
    done, freed, x = threading.Event(), threading.Event(), Foreign()
    monkeypatch.setattr(stand_in.cuda.Event, "synchronize", lambda _: done.wait(60))
    weakref.finalize(x, freed.set)
    GRAPH(x)
    del x
    assert not freed.is_set()
    done.set()
    assert freed.wait(60)


def test_a_call_joins_pytorchs_stream_and_keeps_cupys_in_step(stand_in, monkeypatch):
    from tests.runtime.gpu.stand_in_streams import orders

    monkeypatch.setattr("gkviz.runtime.gpu_calls.is_torch_tensor", lambda x: type(x) is Foreign)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=7))
    empty, streams = stand_in.empty, []

    def watched(*args):
        streams.append(stand_in.cuda.get_current_stream().ptr)
        return empty(*args)

    monkeypatch.setattr(stand_in, "empty", watched)
    orders.clear()
    gk.fuse(GRAPH)(Foreign())
    assert (streams, orders) == ([7], [(7, 0), (0, 7)])
    assert stand_in.cuda.get_current_stream().ptr == 0


def test_a_call_runs_on_the_gpu_of_its_arrays_which_must_be_one(stand_in):
    graph = gk.trace(lambda x, y: x * y + X, X, X)
    with stand_in.cuda.Device(1):
        x = stand_in.asarray(X)
    for runnable in (graph, gk.fuse(graph)):
        assert runnable(x, x).device.id == 1 and stand_in.cuda.runtime.getDevice() == 0
        with pytest.raises(gk.GkvizError, match=r"y must.*on GPU 0, but the call runs on GPU 1"):
            runnable(x, stand_in.asarray(X))


@on_a_real_gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_pytorchs_tensor_on_a_busy_stream(cupy, dtype):
    x = torch.zeros((2048, 512), dtype=dtype, device="cuda").T
    plan = gk.fuse(gk.trace(lambda x: x * 2, x))
    plan(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(10**9)  # cycles
        x += 1
        result = plan(x)
        assert not stream.query()  # the host has not waited
        x += 1
    assert (result.get() == 2).all()


@on_a_real_gpu
def test_a_training_step_returns_while_the_gpu_is_busy(cupy):
    def loss(w, x):
        return gk.dropout(gk.softmax(gk.gelu(x @ w) @ w.T)).var()

    args = [cupy.asarray(normal(64, 64, seed=seed)) for seed in (0, 1)]
    plan = gk.fuse(gk.grad(gk.trace(loss, *args)))
    for _ in range(8):
        plan(*args)
    torch.cuda._sleep(10**9)
    plan(*args)
    assert not cupy.cuda.get_current_stream().done


@on_a_real_gpu
def test_jaxs_arrays(cupy):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jnp = pytest.importorskip("jax.numpy")
    x = jnp.arange(2.0**20)
    if x.device.platform != "gpu":
        pytest.skip("JAX has no GPU")
    plan = gk.fuse(gk.trace(lambda x: x * 2, x))
    plan(x)
    torch.cuda._sleep(10**9)
    results = [plan(x + n) for n in range(5)]  # each argument is dropped before it is read
    assert [float(result[3]) for result in results] == [6, 8, 10, 12, 14]
