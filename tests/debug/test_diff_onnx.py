"""Models against what ONNX Runtime makes of them. The oracle reads only the two files."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import gkviz as gk
from tests.models import minilm_path


def optimized(path, level, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    onnxruntime.InferenceSession(path, options)
    return options.optimized_model_filepath


def replaced_by_new_nodes(before, after):
    """For each node that only `after` has, the nodes of `before` from its inputs to its outputs."""
    old, new = (onnx.load(path).graph for path in (before, after))
    makers = {name: node for node in old.node for name in node.output}
    old_names, regions = {node.name for node in old.node}, {}
    for fused in (node for node in new.node if node.name not in old_names):
        pending, region = [name for name in fused.output if name in makers], set()
        while pending:
            maker = makers.get(name := pending.pop())
            if maker and name not in fused.input and maker.op_type != "Constant":
                region.add(maker.name)
                pending += maker.input
        regions[fused.name, fused.op_type] = region
    return regions


def check_fusions(before, after):
    diff, regions = gk.diff(before, after), replaced_by_new_nodes(before, after)
    for (name, _), region in regions.items():
        match = diff[diff.after.nodes_by_name[name]]
        assert match.kind == "merged"
        assert {node.name for node in match.before} == region
        assert {node.source for node in match.after} == {diff.after.nodes_by_name[name].source}
    assert diff.counts["merged"] == len(regions)
    assert diff.counts["added"] == diff.counts["split"] == 0
    return diff, [op for _, op in regions]


def test_each_fusion_in_minilm_is_matched_to_the_ops_that_it_replaced(tmp_path):
    after = optimized(minilm_path(), "ORT_ENABLE_EXTENDED", tmp_path)
    diff, fused = check_fusions(minilm_path(), after)
    assert sum("LayerNormalization" in op for op in fused) == 13
    assert sum("Gelu" in op for op in fused) == 6
    assert diff.counts["removed"] == 0


def test_the_basic_level_keeps_minilm(tmp_path):
    diff, _ = check_fusions(minilm_path(), optimized(minilm_path(), "ORT_ENABLE_BASIC", tmp_path))
    assert diff.counts["changed"] == 0


def saved(path, rows, outputs):
    """A model of x and a mask from rows of `op inputs... output`, with what it lacks as weights."""
    nodes = []
    for op, *inputs, results in map(str.split, rows):
        domain, _, op = op.rpartition(":")
        names = results.split(",")
        nodes.append(helper.make_node(op, inputs, names, f"{op}.{names[0]}", domain=domain))
    made = {"x", "mask", *(name for node in nodes for name in node.output)}
    lacking = sorted({name for node in nodes for name in node.input} - made)
    weights = [numpy_helper.from_array(np.ones((4, 4), "float32"), name) for name in lacking]

    def info(name):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, (4, 4))

    graph = helper.make_graph(nodes, "m", [info("x"), info("mask")], [*map(info, outputs)], weights)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets), path)
    return path


def names(diff, kind):
    return [sorted(node.name for node in m.before) for m in diff.matches if m.kind == kind]


def test_neighbouring_fusions_with_two_results_and_a_shared_mask(tmp_path):
    rows = ["Neg mask m"]
    for i, x in enumerate(["x", "n0"]):
        rows += [f"MatMul {x} w{i} q{i}", f"Add q{i} m s{i}", f"Softmax s{i} a{i}"]
        rows += [f"Add a{i} {x} r{i}", f"Tanh r{i} t{i}", f"Mul t{i} g{i} n{i}"]
    fused = [
        "com.microsoft:Attention x w0 mask a0",
        "com.microsoft:SkipLayerNormalization a0 x g0 n0",
        "com.microsoft:Attention n0 w1 mask a1",
        "com.microsoft:SkipLayerNormalization a1 n0 g1 n1,,,r1",
    ]
    paths = (saved(tmp_path / f"{i}.onnx", r, ["n1", "r1"]) for i, r in enumerate([rows, fused]))
    diff = gk.diff(*paths)
    assert names(diff, "merged") == [
        ["Add.s0", "MatMul.q0", "Softmax.a0"],
        ["Add.r0", "Mul.n0", "Tanh.t0"],
        ["Add.s1", "MatMul.q1", "Softmax.a1"],
        ["Add.r1", "Mul.n1", "Tanh.t1"],
    ]
    assert names(diff, "removed") == [["Neg.m"]]


def test_a_fused_node_that_is_imported_as_several_ops_stays_whole(tmp_path):
    before = saved(tmp_path / "a.onnx", ["MatMul x w p", "Add p b q", "Relu q y"], ["y"])
    after = saved(tmp_path / "b.onnx", ["Gemm x w b q", "Relu q y"], ["y"])
    diff = gk.diff(before, after)
    assert names(diff, "merged") == [["Add.q", "MatMul.p"]]
    assert "-> Gemm.q (" in repr(diff)


def test_numbered_names_that_shift_between_exports_are_not_trusted(tmp_path):
    def exported(name, ops):
        values = ["x", *map(str, range(len(ops) - 1)), "y"]
        rows = [f"{op} {values[i]} {values[i + 1]}" for i, op in enumerate(ops)]
        return saved(tmp_path / name, rows, ["y"])

    ops = ["Sin", "Tanh", "Cos", "Neg", "Abs", "Sin"]
    diff = gk.diff(exported("a.onnx", ops), exported("b.onnx", [ops[0], "Exp", *ops[1:]]))
    assert [(m.kind, m.after[0].op) for m in diff.matches if m.kind != "kept"] == [("added", "exp")]
