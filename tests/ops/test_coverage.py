"""No op and no function may lack a row in an op table."""

import importlib
from pathlib import Path

import pytest

import gkviz as gk
from gkviz.arrays import dtypes
from gkviz.ir.op import Kind
from gkviz.ir.registry import FUNCTIONS, OPS
from tests.ops.harness import is_inexact
from tests.ops.slopes import COPIES, FORMULAS, SLOPES, SPECIAL, TEXTBOOK

MODULES = [
    importlib.import_module(f"tests.ops.{path.stem}")
    for path in sorted(Path(__file__).parent.glob("test_*.py"))
    if path.stem not in ("test_coverage", "test_control_nests")  # a GPU machine may lack JAX
]
CASES = [case for module in MODULES for case in getattr(module, "CASES", [])]


def nodes_in(graph):
    for node in graph.nodes:
        yield node
        for inner in node.subgraphs:
            yield from nodes_in(inner)


@pytest.fixture(scope="module")
def reached():
    """The nodes of all the cases and their gradients, at any depth."""
    nodes = []
    for case in CASES:
        graph = gk.trace(case.fn, *case.inputs)
        differentiable = case.gradient and any(map(is_inexact, case.inputs))
        nodes += nodes_in(gk.vjp(graph) if differentiable else graph)
    return nodes


def test_every_function_has_a_case():
    tested = {gk.op(case.name) for case in CASES}
    assert [name for name, function in FUNCTIONS.items() if function not in tested] == []


def test_every_op_is_reached_by_a_case(reached):
    assert sorted(OPS.keys() - {node.op for node in reached}) == []


def is_pointwise(node):
    """Whether it gives floats, each from the operands' elements at the same place."""
    inside = nodes_in(node.body) if node.body else [node]
    primitives = [n for n in inside if n.body is None and n.op != "full"]
    is_mapped = {n.definition.kind for n in primitives} == {Kind.POINTWISE}
    is_random = any(n.op == "uniform" for n in primitives)
    return is_mapped and not is_random and dtypes.is_inexact(node.outputs[0].dtype)


def test_every_pointwise_op_has_a_slope_to_check_far_from_zero(reached):
    pointwise = {node.op for node in reached if node.op in OPS and is_pointwise(node)}
    known = {name.split()[0] for name in (*SLOPES, *TEXTBOOK)} | FORMULAS | COPIES | SPECIAL
    assert sorted(pointwise - known) == []
    assert {"exp", "nan_to_num", "softplus_grad", "mindspore::Adam"} < pointwise
    assert [name for name in FORMULAS if OPS[name].rule] == []


def test_an_op_has_a_name_as_a_function_does():
    assert [f.__name__ for f in (gk.sin, gk.matmul, gk.softmax)] == ["sin", "matmul", "softmax"]
    assert gk.trace(gk.sin, 1.0).name == "sin"
