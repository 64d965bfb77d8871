import itertools
import operator

import numpy as np
import pytest

import gkviz as gk
from gkviz.expander.decision import Rule
from gkviz.ir.records import Role
from gkviz.ir.verify import verify
from tests.ops.harness import normal

X = normal(2, 3)
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv, lambda z, w: abs(z)]
PARTS = [0.0, -0.0, 1.5, -2.0, np.inf, np.nan]


@gk.composite
def swirl(x, *, gain=2.0):
    with gk.scope("gate"):
        gate = gk.sigmoid(x)
    return gk.gelu(x * gain) * gate, x


def model(x):
    with gk.scope("block"):
        h = gk.layer_norm(x, 3)
    y, same = swirl(h)
    return gk.mean(y + same)


def ops(graph):
    return [node.op for node in graph.nodes]


def test_every_composite_gets_one_decision_and_the_result_is_unchanged():
    graph = gk.grad(gk.trace(model, X))
    expanded = verify(gk.expand(graph))
    assert [d.node for d in expanded.decisions] == [node for node in graph.nodes if node.body]
    assert not any(node.body for node in expanded.nodes)
    np.testing.assert_allclose(expanded(X)[1]["x"], graph(X)[1]["x"])
    assert gk.expand(expanded).decisions == ()
    assert str(expanded.decisions[0]).startswith("h: expanded. The gkviz table")


def test_names_and_provenance_are_kept():
    graph = gk.trace(model, X)
    expanded = gk.expand(graph)
    assert expanded["h"].type == graph["h"].type and expanded["same"] is expanded["h"]
    norm = graph.nodes[0]
    parts = [node for node in expanded.nodes if node.origin and node.origin.parent is norm]
    assert len(parts) > 5 and parts[-1].name == "h"
    assert all(node.name.startswith("h.") for node in parts[:-1])
    stamps = {(node.scope, node.source, node.stage, node.origin.role) for node in parts}
    assert stamps == {(("block",), norm.source, "forward", Role.EXPANSION)}
    assert expanded.producers[expanded["y.exp"]].scope == ("gate",)


def test_the_parts_of_a_gradient_stay_backward():
    graph = gk.grad(gk.trace(model, X))
    for node in gk.expand(graph).nodes:
        if node.origin and node.origin.role is Role.EXPANSION:
            assert node.stage == node.origin.parent.stage


def test_a_built_in_op_opens_completely_unless_a_part_is_disabled():
    graph = gk.trace(lambda x: gk.layer_norm(x, 3), X)
    assert not any(node.body for node in gk.expand(graph, gk.Policy(only="layer_norm")).nodes)
    expanded = verify(gk.expand(graph, gk.Policy(disable="mean")))
    kept = [d.node for d in expanded.decisions if d.rule is Rule.DISABLE]
    assert kept == [node for node in expanded.nodes if node.op == "mean"] != []
    np.testing.assert_allclose(expanded(X), graph(X))


def test_the_ops_in_a_users_composite_are_judged_one_by_one():
    graph = gk.trace(swirl, X)
    assert ops(gk.expand(graph, gk.Policy("AKG"))) == ["swirl"]
    expanded = verify(gk.expand(graph, gk.Policy("AKG", enable=["swirl"])))
    assert [node.op for node in expanded.nodes if node.body] == ["sigmoid"]
    assert [(d.node.op, d.expanded) for d in expanded.decisions] == [
        ("swirl", True),
        ("sigmoid", False),
    ]
    np.testing.assert_allclose(expanded(X), graph(X))


def test_a_derived_gradient_can_be_named():
    expanded = gk.expand(gk.grad(gk.trace(model, X)), gk.Policy(disable=["swirl_grad"]))
    assert [node.op for node in expanded.nodes if node.body] == ["swirl_grad"]


def test_nested_random_ops_keep_their_streams():
    @gk.composite
    def twice(x):
        return gk.dropout(x), gk.dropout(x)

    x = np.ones(64)
    graph = gk.trace(lambda x: [*twice(x), *twice(x)], x)
    masks = graph(x, key=gk.key(1))
    assert len({mask.tobytes() for mask in masks}) == 4
    np.testing.assert_array_equal(gk.expand(graph)(x, key=gk.key(1)), masks)


def test_bad_arguments():
    with pytest.raises(gk.GkvizError, match="takes a Graph"):
        gk.expand(model)
    with pytest.raises(gk.GkvizError, match="not a policy"):
        gk.expand(gk.trace(model, X), "AKG")


@pytest.mark.parametrize("fn", ARITHMETIC)
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_real_arithmetic_gives_numpys_complex_results(fn, dtype):
    # NumPy may contract a*c - b*d, so a product is the same only where its terms are exact.
    parts = PARTS if fn is operator.mul else [*PARTS, 1e30, 1e-30]
    numbers = np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    z, w = numbers[:, None], numbers[None, :]
    expanded = verify(gk.expand(gk.trace(fn, z, w)))
    with np.errstate(all="ignore"):
        want = fn(z, w)
    got = expanded(z, w)
    assert got.dtype == want.dtype
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(got), part(want), rtol=1e-6)


@pytest.mark.parametrize("fn", [*ARITHMETIC, gk.op("mindspore::RealDiv"), lambda z, w: 2j * w])
@pytest.mark.parametrize("table", ["gkviz", "AKG", "AKG_V2", "DVM"])
def test_complex_arithmetic_bypasses_the_lists_outside_dvm(fn, table):
    z = X + 1j * X[::-1]
    graph = gk.trace(fn, z, X)
    expanded = verify(gk.expand(graph, gk.Policy(table, disable=["Mul", "add", "abs"])))
    on_complex = {n.op for n in expanded.nodes if any(v.dtype.kind == "c" for v in n.inputs)}
    assert (on_complex <= {"real", "imag"}) == (table != "DVM")
    if table != "DVM":
        assert [(d.expanded, d.rule) for d in expanded.decisions] == [(True, Rule.COMPLEX)]
    np.testing.assert_allclose(expanded(z, X), graph(z, X))


def test_mindspore_expands_no_other_complex_op():
    graph = gk.trace(gk.op("mindspore::Square"), gk.spec(3, "complex64"))
    (decision,) = gk.expand(graph, gk.Policy("AKG")).decisions
    assert (decision.expanded, decision.rule) == (False, Rule.COMPLEX)
    assert "complex" in ops(gk.expand(graph))


def test_complex_arithmetic_of_unknown_rank_is_kept():
    (decision,) = gk.expand(gk.trace(lambda z: z * z, gk.spec(None, "complex64"))).decisions
    assert (decision.expanded, decision.rule) == (False, Rule.DYNAMIC_RANK)


def test_a_basic_op_is_its_primitive_under_any_table():
    expanded = gk.expand(gk.trace(gk.op("mindspore::Sub"), X, X), gk.Policy("DVM"))
    assert (ops(expanded), expanded.decisions[0].rule) == (["sub"], Rule.BASIC)
