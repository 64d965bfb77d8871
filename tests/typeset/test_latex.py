"""The LaTeX compiles with no package, whatever things are called."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import gkviz as gk
from tests.typeset.programs import baydin, network, network_arrays
from tests.typeset.test_folding import blocks

NAMES = ["a_b_c", "50%", "$x$", r"\input{x}", "{", "a<b>|", "#&^~", "[1]*", "θ", "Δt", "ω_1"]
NAMES += ["größe", "é", "č", "скорость", "变量", "🙂", "new\nline", "\\", "x y", '"`--', "x²"]


def named(**given):
    total = 0
    for name, x in given.items():
        with gk.scope(name.replace("/", "")):
            total = total + x**2
    return total


def every_form(x, a):
    z = np.sqrt(abs(x)) / np.exp(x) + np.floor(x) * 1e-7 + gk.rsqrt(x) ** x + np.log(x * 0)
    both = np.array([z, gk.relu(x)])
    return (a @ both).max() + a.prod(axis=0)[1] + (a**2).sum() + gk.layer_norm(a, 2)[0, 0]


def test_it_compiles(tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("no pdflatex on PATH")
    calls = [(baydin, 2.0, 5.0), (network, *network_arrays()), (blocks, 2.0)]
    calls += [(every_form, 2.0, np.eye(2)), (network, *map(spec_of, network_arrays()))]
    arrays = {name: np.array(1.0) for name in NAMES}
    calls.append((gk.trace(named, **arrays), *arrays.values()))
    tables = [
        gk.tape(*call, mode=mode).to_latex() for call in calls for mode in ("reverse", "forward")
    ]
    source = "\n".join([r"\documentclass{article}\begin{document}", *tables, r"\end{document}"])
    (tmp_path / "tapes.tex").write_text(source, encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "tapes.tex"]
    run = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True)
    log = (tmp_path / "tapes.log").read_text(errors="replace")
    assert run.returncode == 0, log[-2000:]
    assert re.findall("Missing character.*|.*invalid in math mode.*", log) == []


def spec_of(array):
    return gk.spec(tuple("B" if size == 8 else size for size in array.shape), array.dtype)


def test_it_has_the_usual_notation():
    reverse, forward = (gk.tape(baydin, 2, 5, mode=m).to_latex() for m in ("reverse", "forward"))
    assert r"\bar{x}_{1} \mathrel{+{=}} \frac{\bar{v}_{1}}{x_{1}}$ & $5.5$" in reverse
    assert r"\dot{y} = \dot{v}_{3} - \dot{v}_{4}$ & $5.5$ & $1.716$" in forward
    assert r"\bar{X} = \bar{v}_{1} \, W^{{\top}}" in gk.tape(network, *network_arrays()).to_latex()
