"""The tools that stand in for a GPU must catch the faults that they are there for."""

import re

import numpy as np
import pytest

import gkviz as gk
from gkviz.runtime import gpu_steps
from gkviz.runtime.codegen.cuda import geometry
from gkviz.runtime.codegen.cuda.print_cuda import OPTIONS
from tests.ops.harness import normal
from tests.runtime.gpu.checks import check
from tests.runtime.gpu.compilers import nvrtc


def spread(axis):
    return lambda x: gk.sum((x - gk.sum(x, axis, keepdims=True)) ** 2, axis)


@pytest.mark.parametrize(
    ("fn", "shape", "right", "wrong"),
    [
        (spread(1), (3, 600), "__syncthreads();  // every warp has written", ""),
        (spread(1), (3, 600), "__syncthreads();  // every warp has read", "//"),
        (spread(0), (600, 40), "__syncthreads();  // every lane has written", ""),
        (spread(0), (600, 40), "__syncthreads();  // every lane has read", "//"),
        (spread(1), (3, 40), "bit = LANES / 2", "bit = LANES / 4"),
        (
            spread(1),
            (3, 17),
            "const bool has_row",
            "if (turn + threadIdx.x / 8 > 2) return; bool has_row",
        ),
        (
            spread(1),
            (3, 17),
            "if (has_row && lane == 0) sum_1[row]",
            "if (lane == 0) sum_1[row + 1]",
        ),
        (lambda x: x + x.T, (40, 40), "__syncthreads();  // the tile is full", "//"),
        (lambda x: x.T + 1, (40, 40), "__syncthreads();  // the last tile has been used", "//"),
    ],
)
def test_a_spoiled_kernel_fails(stand_in, monkeypatch, fn, shape, right, wrong):
    monkeypatch.setattr(geometry, "_MOST_BLOCKS", 1)  # so that it takes several tiles
    check(stand_in, fn, normal(*shape))
    printed, texts = gpu_steps.print_cuda, []

    def spoiled(schedule, name, named=True):
        texts.append(printed(schedule, name))
        return texts[-1].replace(right, wrong)

    monkeypatch.setattr(gpu_steps, "print_cuda", spoiled)
    symptoms = "Not equal to tolerance|lacks a lane|a write out of bounds"
    with pytest.raises(AssertionError, match=symptoms):
        check(stand_in, fn, normal(*shape))
    assert right in texts[-1]


def test_a_pack_at_a_misaligned_address_fails(stand_in, monkeypatch):
    schedule = gpu_steps.gpu_schedule
    monkeypatch.setattr(gpu_steps, "gpu_schedule", lambda flow, misaligned: schedule(flow))
    x = stand_in.asarray(normal(9))[1:]
    with pytest.raises(AssertionError, match="a misaligned address"):
        gk.fuse(gk.trace(gk.tanh, x))(x)


def test_the_stand_in_refuses_what_cupy_does(stand_in):
    x = stand_in.asarray(np.ones(3))
    with pytest.raises(AttributeError, match="vecdot"):
        stand_in.vecdot(x, x)
    refused = [
        lambda: stand_in.sum(x, initial=1),
        lambda: x.max(where=True),
        lambda: x + np.ones(3),
        lambda: np.asarray(x),
        lambda: stand_in.negative(x > 0),
        lambda: stand_in.add.at(x.astype("int8"), x.astype("int64"), 1),
    ]
    for call in refused:
        with pytest.raises(TypeError):
            call()
    assert x[stand_in.asarray(np.array([7]))].get() == 1  # wraps around


def test_the_short_cuts_of_the_stand_in_are_those_of_cupy():
    real = pytest.importorskip("cupy")
    from tests.runtime.gpu.stand_in import SHORT_CUTS

    for (name, kinds), (code, _) in SHORT_CUTS.items():
        ufunc, letter = getattr(real, name), "d" if kinds == "f" else "l"
        assert ufunc._ops.ops[ufunc.types.index(f"{letter}{letter}->{letter}")].routine == code


def sources(fn, *specs):
    return [kernel.source("cuda") for kernel in gk.fuse(gk.trace(fn, *specs)).kernels]


def test_multiply_adds_are_not_contracted():
    pytest.importorskip("cuda.bindings")
    (text,) = sources(lambda a, b: a * b + a, gk.spec(99), gk.spec(99))
    ptx = nvrtc(text, OPTIONS, "compute_75").decode()
    assert re.findall(r"\b(?:mul|add|fma)\.rn(?=\.ftz\.f32)", ptx) == ["mul.rn", "add.rn"]


@pytest.mark.parametrize("architecture", ["75", "90"])
def test_cupy_itself_compiles_a_kernel_as_it_is(architecture, monkeypatch):
    """With its own options and headers, the whole optimizer, and no other kernel around."""
    real = pytest.importorskip("cupy")

    def model(x, w, rows):
        y = gk.layer_norm(x[rows].astype("bfloat16"), (1000,), w)
        return y, y.astype("float64").sum(0), (y > 0).max()

    specs = gk.spec((2**22, 1000), "float16"), gk.spec(1000, "bfloat16"), gk.spec(2**22, "int32")
    target = f"-arch=sm_{architecture}", "cubin"  # CuPy would ask the driver
    monkeypatch.setattr(real.cuda.compiler, "_get_arch_for_options_for_nvrtc", lambda _: target)
    options = real._core.core.assemble_cupy_compiler_options(OPTIONS)
    for text in sources(model, *specs):
        machine_code, _ = real.cuda.compiler.compile_using_nvrtc(text, options, architecture)
        assert machine_code.startswith(b"\x7fELF")
