import numpy as np
import pytest

import gkviz as gk
from gkviz.expander.simplify import simplify
from gkviz.ir.verify import verify
from tests.ops.harness import leaves

X = np.float32([0.0, -0.0, 1.5, -2.0, np.inf, np.nan])


def simplified(fn, *inputs):
    """The simplified graph, which must give the very same bits."""
    inputs = inputs or [X]
    graph = gk.trace(fn, *inputs)
    simple = verify(simplify(graph))
    before, after = (leaves(g(*inputs, key=gk.key(0))) for g in (graph, simple))
    assert [(y.dtype, y.tobytes()) for y in after] == [(y.dtype, y.tobytes()) for y in before]
    return simple


def ops(graph):
    return [node.op for node in graph.nodes]


def test_dead_code_goes():
    def fn(x):
        gk.exp(gk.tanh(x))
        return -x

    assert ops(simplified(fn)) == ["neg"]


def test_repeats_merge_and_answer_to_both_names():
    def fn(x):
        a = gk.tanh(gk.exp(x))
        b = gk.tanh(gk.exp(x))
        return a, b

    simple = simplified(fn)
    assert ops(simple) == ["exp", "tanh"] and simple["a"] is simple["b"]
    assert simplify(simple)["b"].name == "a"


def test_numbers_that_compare_equal_are_told_apart():
    @gk.composite
    def shifted(x, *, by):
        return x + by

    mask = np.array([True, False])
    assert len(simplified(lambda x: [shifted(x, by=n) for n in (1, 1.0, True, 1)], mask).nodes) == 3
    assert ops(simplified(lambda x: [x + n for n in (1, 1.0, True)], mask)).count("add") == 3
    assert ops(simplified(lambda x: [x * n for n in (0.0, -0.0, 0.0)])) == ["mul", "mul"]
    assert len(simplified(lambda x: [gk.full(3, n) for n in (0.0, -0.0)]).nodes) == 2


def test_random_ops_merge_only_if_they_share_a_key():
    assert ops(simplified(lambda x: [gk.dropout(x), gk.dropout(x)])).count("dropout") == 2
    key = gk.key(1)
    assert ops(simplified(lambda x: [gk.dropout(x, key=key) for _ in "ab"])) == ["dropout"]


def test_a_backward_node_does_not_merge_into_the_forward_part():
    graph = gk.grad(gk.trace(lambda x: (gk.sin(x) + gk.cos(x)).sum(), X))
    assert ops(simplify(graph)).count("cos") == 2


def test_small_constants_fold_and_large_ones_do_not():
    assert ops(simplified(lambda x: x + gk.exp(gk.ones(())) * 2)) == ["add"]
    assert ops(simplified(lambda x: x[0] + gk.ones(5000) * 2)).count("mul") == 1


def test_arithmetic_on_symbolic_sizes_does_not_fold():
    simple = simplify(
        gk.trace(lambda x: x / gk.sqrt(gk.full((), x.shape[0], "float32")), gk.spec("N"))
    )
    np.testing.assert_array_equal(simple(np.ones(4, "float32")), [0.5] * 4)


@pytest.mark.parametrize(
    "fn", [lambda x: x * 1, lambda x: 1.0 * x, lambda x: x / 1, lambda x: x**1]
)
def test_an_op_that_passes_its_operand_on_goes(fn):
    assert ops(simplified(fn)) == []


@pytest.mark.parametrize("fn", [lambda x: x + 0, lambda x: x * 0, lambda x: x - x, lambda x: 1 / x])
def test_what_would_change_a_sign_or_a_nan_stays(fn):
    assert len(simplified(fn).nodes) == 1


def test_a_chain_of_complex_ops_stays_real():
    z = np.complex64([1 + 2j, -3j])
    simple = verify(simplify(gk.expand(gk.trace(lambda z: (z * z + z) * z, z))))
    assert [ops(simple).count(op) for op in ("real", "imag", "complex")] == [1, 1, 1]
    np.testing.assert_array_equal(simple(z), (z * z + z) * z)
