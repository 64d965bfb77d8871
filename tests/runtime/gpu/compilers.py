"""Compiling CUDA text with no GPU: by the real NVRTC, and by g++ to run on the CPU."""

import ctypes
import functools
import importlib.metadata
import itertools
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

INCLUDE = Path(__file__).with_name("include")
_FUNCTION = re.compile(r'extern "C" __global__ void __launch_bounds__\((\d+)\) (\w+)\(([^)]*)\)')
_INCLUDES = re.compile(r"^#include .*$", re.MULTILINE)
_VERDICTS = ["", "a shuffle lacks a lane", "a barrier lacks a thread", "a misaligned address"]
_LIBRARIES = "-lm", "-lgcc"
_folder = tempfile.TemporaryDirectory(prefix="gkviz-kernels-")
_serial = itertools.count()


def declarations(text):
    """For each function: the most threads that it allows, and the types that it points to."""
    return {
        name: (int(bound), [part.partition("*")[0].split()[-1] for part in parameters.split(",")])
        for bound, name, parameters in _FUNCTION.findall(text)
    }


def batches(texts):
    """Programs of many texts each, as starting a compiler takes longer than a kernel does.

    Text number `n` is in the namespace `text_n`, and sees no header or macro of another.
    """
    programs = {}
    for number, text in enumerate(texts):
        macros = re.findall(r"^#define (\w+)", text, re.MULTILINE)
        body = _INCLUDES.sub("", text).replace('extern "C" ', "")
        parts = [f"namespace text_{number} {{", body, "}", *(f"#undef {m}" for m in macros)]
        includes = tuple(_INCLUDES.findall(text))
        programs.setdefault(includes, {})[number] = "\n".join(parts)
    return [("\n".join([*key, *parts.values()]), list(parts)) for key, parts in programs.items()]


def nvrtc(program, options=(), target="sm_75", optimized=False):
    """Compile with NVRTC and the headers of NVIDIA's wheel. Gives machine code, or else PTX.

    Unless `optimized`, most of the optimizer is off, as it takes three quarters of the time.
    """
    flags = [*options, *["-Ofc=max"] * (not optimized)]
    return _nvrtc(program, flags, target, "CUBIN" if target.startswith("sm_") else "PTX")


def spilled(program, options, target="sm_90"):
    """The bytes that a thread keeps in memory for want of registers, over all functions."""
    log = _nvrtc(program, [*options, "--ptxas-options=-v"], target, "ProgramLog").decode()
    frames = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", log)
    assert frames, log
    return sum(max(map(int, frame)) for frame in frames)


def _nvrtc(program, options, target, wanted):
    from cuda.bindings import nvrtc as api

    files = importlib.metadata.files("nvidia-cuda-runtime")
    headers = next(file.locate().parent for file in files if file.name == "cuda_fp16.h")
    # CuPy adds -ftz=true to whatever it is given.
    flags = [*options, "-ftz=true", f"--gpu-architecture={target}", f"-I{headers}"]
    _, handle = api.nvrtcCreateProgram(program.encode(), b"kernels.cu", 0, [], [])
    try:
        (status,) = api.nvrtcCompileProgram(handle, len(flags), [flag.encode() for flag in flags])
        kind = "ProgramLog" if status else wanted
        output = bytes(getattr(api, f"nvrtcGet{kind}Size")(handle)[1])
        getattr(api, f"nvrtcGet{kind}")(handle, output)
    finally:
        api.nvrtcDestroyProgram(handle)
    assert not status, output.decode(errors="replace")[:4000]
    return output


def _load(program, *flags):
    compiler = shutil.which("g++")
    if compiler is None:
        pytest.skip("no g++ on PATH")
    library = Path(_folder.name, f"{next(_serial)}.so")
    command = [compiler, "-shared", "-fPIC", "-w", *flags, "-o", library, "-xc++", "-", *_LIBRARIES]
    done = subprocess.run(command, input=program, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:4000]
    return library


@functools.cache
def _fibres():
    library = _load((INCLUDE / "fibres.cpp").read_text(), "-O1")
    return ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)


def emulated(texts):
    """For each text, its functions by name, each taking a grid, a block and addresses."""
    launch, functions = _fibres().launch, [{} for _ in texts]
    for program, numbers in batches(texts):
        entries = []
        for n in numbers:
            for name, (_, types) in declarations(texts[n]).items():
                given = ", ".join(f"({type} *)a[{i}]" for i, type in enumerate(types))
                entry = f'extern "C" void run_{n}_{name}(void **a) {{ {name}({given}); }}'
                entries.append(f"namespace text_{n} {{ {entry} }}")
        flags = ["-nostdinc", f"-I{INCLUDE}", "-include", "device.h", "-ffp-contract=off"]
        flags += ["-fsanitize=alignment", "-nodefaultlibs"]  # fibres.cpp hears of each fault
        library = ctypes.CDLL(str(_load("\n".join([program, *entries]), *flags)))
        for n in numbers:
            meet = "__syncthreads" in texts[n] or "__shfl" in texts[n]
            for name in declarations(texts[n]):
                entry = getattr(library, f"run_{n}_{name}")
                functions[n][name] = functools.partial(_run, launch, entry, meet)
    return functions


def _run(launch, entry, threads_meet, grid, block, addresses):
    table = (ctypes.c_void_p * len(addresses))(*addresses)
    verdict = launch(entry, table, *grid, *block, ctypes.c_bool(threads_meet))
    assert not verdict, _VERDICTS[verdict]
