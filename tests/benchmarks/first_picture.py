"""A new process that draws a 10,000-node ONNX file, against the same at an earlier commit."""

import io
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.benchmarks.timing import print_table

ROOT = Path(__file__).parents[2]
BASELINE = "2507fbd"
PROGRAM = "import sys, gkviz as gk; assert 'gk-box' in gk.explore(sys.argv[1]).to_svg()"


def transformer(count, width=8):
    """Blocks of 25 nodes, with names that hold their modules as an exporter's do."""
    nodes = []
    weights = {"heads": np.array([0, 0, 2, -1]), "whole": np.array([0, 0, -1])}
    weights |= {"scale": np.float32(0.5)}

    def add(scope, op, *inputs, **attributes):
        name = f"{scope}/{op}_{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [f"{name}_output_0"], name, **attributes))
        return nodes[-1].output[0]

    def weight(scope, name, *shape):
        weights[name := f"{scope}/{name}"[1:].replace("/", ".")] = np.ones(shape, "float32")
        return name

    def linear(scope, x):
        product = add(scope, "MatMul", x, weight(scope, "weight", width, width))
        return add(scope, "Add", product, weight(scope, "bias", width))

    def heads(scope, name, x, perm):
        split = add(scope, "Reshape", linear(f"{scope}/{name}", x), "heads")
        return add(scope, "Transpose", split, perm=perm)

    x = "x"
    while len(nodes) < count:
        layer = f"/layers.{len(nodes) // 25}"
        scope, norm = f"{layer}/attention", f"{layer}/norm"
        h = add(norm, "LayerNormalization", x, weight(norm, "weight", width))
        q, v = (heads(scope, name, h, [0, 2, 1, 3]) for name in "qv")
        scores = add(scope, "MatMul", q, heads(scope, "k", h, [0, 2, 3, 1]))
        h = add(scope, "MatMul", add(scope, "Softmax", add(scope, "Mul", scores, "scale")), v)
        h = add(scope, "Reshape", add(scope, "Transpose", h, perm=[0, 2, 1, 3]), "whole")
        x = add(layer, "Add", x, linear(f"{scope}/out", h))
        x = add(f"{layer}/mlp", "Relu", linear(f"{layer}/mlp", x))
    ends = [[helper.make_tensor_value_info(name, 1, ["B", "T", width])] for name in ("x", x)]
    initializers = [numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items()]
    graph = helper.make_graph(nodes, "transformer", *ends, initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def seconds(package, model, path):
    """On the clock and of CPU, from the start of the process to its end."""
    environment = {**os.environ, "PYTHONPATH": str(package), "PATH": path}
    start, before = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run([sys.executable, "-P", "-c", PROGRAM, model], env=environment, check=True)
    return time.perf_counter() - start, sum(os.times()[2:4]) - before


def main(rounds=5):
    engines = {"Embedded Graphviz": ""}
    if dot := shutil.which("dot"):
        engines["The system's dot"] = str(Path(dot).parent)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", BASELINE, "gkviz"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        onnx.save(transformer(10_000), model := Path(folder, "transformer.onnx"))
        for engine, path in engines.items():
            runs = [[seconds(p, model, path) for p in (folder, ROOT)] for _ in range(rounds + 1)]
            for index, clock in enumerate(["elapsed", "CPU"]):  # the first round fills the caches
                old, new = (statistics.median(r[side][index] for r in runs[1:]) for side in (0, 1))
                rows.append([f"{engine}, {clock}", f"{old:.2f}", f"{new:.2f}", f"{new / old:.2f}"])
    print_table(["First picture of an ONNX file, s", f"Commit {BASELINE}", "Now", "Ratio"], rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
