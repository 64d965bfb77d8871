"""One graph that applies the op tables' ops to stored arrays, and holds the results that they gave.

`version_1/every_op.gkviz` was saved from this while the op tables matched their oracles. Running
this writes a further file, for the ops that no kept file has yet: give it the path from here.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import gkviz as gk
from gkviz.ir.registry import OPS
from tests.ops import harness
from tests.saved.programs import parameter

KEPT = Path(__file__).parent


def kept_files():
    return sorted(KEPT.glob("version_*/every_op*.gkviz"))


def ops_of(graph):
    return {node.op for node in graph.nodes if OPS.get(node.op) is node.definition}


def stages(case):
    """Each graph that a case leads to, with its arguments."""
    graph = gk.trace(case.fn, *case.inputs)
    found = [(graph, case.inputs)]
    is_static = all(isinstance(size, int) for y in graph.outputs for size in y.shape)
    if case.gradient and is_static and any(map(harness.is_inexact, case.inputs)):
        cotangents = [harness.normal(*y.shape).astype(y.dtype) for y in graph.outputs]
        found.append((gk.vjp(graph), [*case.inputs, graph.structure.build(cotangents)]))
    inner = {op for node in graph.nodes if node.body for op in ops_of(node.body)} - ops_of(graph)
    one_level = gk.Policy(disable=[op for op in inner if OPS[op].body])
    return found + [
        (gk.expand(g, policy), args) for g, args in found for policy in (None, one_level)
    ]


def every_op(cases, known):
    """It returns `{label: (results, the results when it was saved)}`."""
    chosen = {}
    for case in cases:
        for graph, args in stages(case):
            if ops_of(graph) - known and not graph.is_random:
                known = known | ops_of(graph)
                chosen[f"{len(chosen)} {case}"] = graph, graph.name_arguments(tuple(args), {})

    def apply(label, graph, given):
        stored = {n: parameter(f"{label} {n}", np.array(x)) for n, x in given.items()}
        then = harness.leaves(flat(graph.run(given)))
        results = [parameter(f"{label} result {i}", y) for i, y in enumerate(then)]
        return harness.leaves(flat(graph.run(stored))), results

    whole = gk.trace(lambda: {label: apply(label, *pair) for label, pair in chosen.items()})
    return without_sources(whole)


def without_sources(graph):
    """Sources would put this checkout's path in the file."""
    nodes = (
        replace(node, source=None, origin=None, regions=tuple(map(without_sources, node.regions)))
        for node in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes))


def flat(result):
    return [list(x.values()) if isinstance(x, dict) else x for x in harness.leaves(result)]


if __name__ == "__main__":
    from tests.ops.test_coverage import CASES

    known = set().union(*(ops_of(gk.load(file)) for file in kept_files()))
    every_op([case for case in CASES if case.oracle], known).save(KEPT / sys.argv[1])
