"""Every row of the op table, in forward mode and batched. The table itself checks `vjp`."""

import numpy as np
import pytest

import gkviz as gk
from gkviz.arrays import dtypes
from gkviz.errors import ShapeError
from gkviz.ir.control import all_nodes
from gkviz.ir.op import Kind
from gkviz.ir.verify import verify
from tests.ops.harness import TOLERANCES, assert_matches, leaves, weights_like
from tests.ops.test_coverage import CASES

KEY = gk.key(0)
FAMILIES = 8  # a test for each row would take longer to set up than to run
# These library ops have no room for another axis.
ONE_BY_ONE = {"searchsorted", "gru_scan", "lstm_scan", "tangent_scan", "adjoint_scan"}


def moves(array):
    return dtypes.is_inexact(array.dtype)


def inner_product(xs, ys):
    pairs = [(x, y) for x, y in zip(xs, ys, strict=True) if moves(x)]
    return sum(np.vdot(x.astype(complex), y.astype(complex)).real for x, y in pairs)


def check_dot_product(case, graph):
    """`<g, Jt>` is `<Jᵀg, t>`."""
    names = [x.name for x in graph.inputs if moves(x)]
    tangents = weights_like(filter(moves, case.inputs), seed=7)
    forward = verify(gk.jvp(graph))
    results, moved = forward(*case.inputs, dict(zip(names, tangents, strict=True)), key=KEY)
    assert_matches(results, graph(*case.inputs, key=KEY), 0)
    results, moved = leaves(results), leaves(moved)
    assert [(t.shape, t.dtype) for t in moved] == [(y.shape, y.dtype) for y in results]
    seeds = weights_like(results, seed=9)
    _, gradients = gk.vjp(graph)(*case.inputs, graph.structure.build(seeds), key=KEY)
    bound = max(1e-10, *(TOLERANCES.get(str(x.dtype), 0) for x in (*results, *tangents)))
    want = inner_product(tangents, gradients.values())
    assert inner_product(moved, seeds) == pytest.approx(want, rel=bound, abs=bound)


def another(x):
    return x * x.dtype.type(1.01) if moves(x) else np.flip(x).copy()


def check_batched(case, graph, which):
    """Of the inputs, those at `which` have two examples."""
    in_axes = {graph.inputs[i].name: 0 for i in which}
    try:
        batched = verify(gk.vmap(graph, in_axes))
    except ShapeError as error:
        assert "differs from one example to the next" in str(error)
        assert any(str(size) in graph.defined_sizes for y in graph.outputs for size in y.shape)
        return
    examples = [case.inputs, [another(x) if i in which else x for i, x in enumerate(case.inputs)]]
    given = [np.stack(x) if i in which else x[0] for i, x in enumerate(zip(*examples, strict=True))]
    each = [leaves(graph(*example, key=KEY)) for example in examples]
    assert_matches(batched(*given, key=KEY), [np.stack(y) for y in zip(*each, strict=True)])

    opened = {n.op: n for n in all_nodes(gk.expand(graph))} if batched.depth else {}
    has_reason = any(n.defines or n.definition.kind is Kind.CONTROL for n in opened.values())
    assert not batched.depth or has_reason or opened.keys() & ONE_BY_ONE

    # A composite's rule is the one thing that the batched graph has not been shown to get right.
    has_rule = any(node.body and node.definition.rule for node in graph.nodes)
    if has_rule and case.gradient and any(map(moves, case.inputs)):
        seeds, back = weights_like(each[0], seed=9), gk.vjp(graph)
        a, b = (back(*x, graph.structure.build(seeds), key=KEY)[1] for x in examples)
        twice = graph.structure.build([np.stack([g, g]) for g in seeds])
        _, got = verify(gk.vjp(batched))(*given, twice, key=KEY)
        want = [np.stack([a[x], b[x]]) if x in in_axes else a[x] + b[x] for x in a]
        assert_matches(list(got.values()), want)


def rows(family):
    for case in CASES[family::FAMILIES]:
        graph = gk.trace(case.fn, *case.inputs)
        can_run = case.name != "mindspore::DynamicGRUV2" or "unspec" not in str(gk.expand(graph))
        if case.inputs and can_run:
            yield case, graph


@pytest.mark.parametrize("family", range(FAMILIES))
def test_jvp_agrees_with_vjp_and_vmap_with_a_loop(family):
    for case, graph in rows(family):
        count = len(case.inputs)
        try:
            if case.gradient and any(map(moves, case.inputs)):
                check_dot_product(case, graph)
            for which in {tuple(range(count)), *((i,) for i in range(min(count, 3)))}:
                check_batched(case, graph, which)
        except Exception as error:
            error.add_note(f"in the row {case}")
            raise
