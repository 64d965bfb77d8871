"""No op and no function may lack a row in an op table."""

import importlib
from pathlib import Path

import gkviz as gk
from gkviz.ir.registry import FUNCTIONS, OPS
from tests.ops.harness import is_inexact

MODULES = [
    importlib.import_module(f"tests.ops.{path.stem}")
    for path in sorted(Path(__file__).parent.glob("test_*.py"))
    if path.stem != "test_coverage"
]
CASES = [case for module in MODULES for case in getattr(module, "CASES", [])]


def ops_in(graph):
    inner = (ops_in(node.body) for node in graph.nodes if node.body)
    return {node.op for node in graph.nodes}.union(*inner)


def test_every_function_has_a_case():
    tested = {gk.op(case.name) for case in CASES}
    assert [name for name, function in FUNCTIONS.items() if function not in tested] == []


def test_every_op_is_reached_by_a_case():
    reached = set()
    for case in CASES:
        graph = gk.trace(case.fn, *case.inputs)
        differentiable = case.gradient and any(map(is_inexact, case.inputs))
        reached |= ops_in(gk.vjp(graph) if differentiable else graph)
    assert sorted(OPS.keys() - reached) == []


def test_an_op_has_a_name_as_a_function_does():
    assert [f.__name__ for f in (gk.sin, gk.matmul, gk.softmax)] == ["sin", "matmul", "softmax"]
    assert gk.trace(gk.sin, 1.0).name == "sin"
