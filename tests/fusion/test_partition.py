import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gkviz as gk
from gkviz.fusion.kernels import traffic
from gkviz.fusion.legality import MAX_OPS
from gkviz.fusion.partition import SEARCH_BUDGET
from gkviz.ir.estimate import Estimate
from gkviz.ir.verify import verify
from tests.models import residual, residual_arguments, small, small_arguments

M, V = gk.spec((8, 8)), gk.spec((8,))


def plan_of(fn, *args, **options):
    return gk.fuse(gk.trace(fn, *args), **options)


def adam(p, g, m, v):
    m = 0.9 * m + 0.1 * g
    v = 0.999 * v + 0.001 * g * g
    return p - 0.01 * m / (gk.sqrt(v) + 1e-8), m, v


@pytest.mark.parametrize(
    ("fn", "args"),
    [
        (gk.softmax, [gk.spec(("B", "T", 16))]),
        (lambda x: gk.softmax(x, axis=0), [M]),
        (lambda x, b, w: gk.layer_norm(gk.gelu(x + b), 8, w, b), [gk.spec(("B", 8)), V, V]),
        (adam, [M] * 4),
        (lambda x: (gk.exp(x), gk.sin(x)), [M]),
        (lambda x: gk.exp(x).T * 2, [gk.spec((3, 4))]),
        (lambda x: x - gk.sum(gk.exp(x), 1)[:, None], [M]),
    ],
)
def test_one_kernel(fn, args):
    assert [kernel.kind for kernel in plan_of(fn, *args).kernels] == ["generated"]


def test_the_kernels_of_a_residual_block():
    plan = plan_of(residual, *residual_arguments())
    assert [kernel.kind for kernel in plan.kernels] == ["library", "generated"] * 2
    assert plan.explain("z", "n").fused
    why = plan.explain("h", "y")
    assert (why.fused, str(why.code)) == (False, "CYCLE")
    assert [node.name for node in why.path if "." not in node.name] == ["h", "n", "m", "y"]
    assert "h is written and read again: 32 MiB" in str(why)
    # The middle kernel reads the product and the bias, and writes h and n.
    moved = traffic(plan.graph, plan.kernels[1].nodes, Estimate.of(plan.graph))
    assert moved == 3 * 4096 * 1024 * 4 + 1024 * 4


def cycle(z):
    a = gk.exp(z)
    m = a @ a
    b = a + m
    return [b]


def pair(first, second):
    def model(x, y):
        a = first(x)
        b = second(a, y)
        return a, b

    return model


@pytest.mark.parametrize(
    ("code", "fn", "args", "options"),
    [
        ("CYCLE", cycle, [M], {}),
        ("LIBRARY_CALL", pair(gk.exp, gk.matmul), [M, M], {}),
        ("DOMAIN", pair(gk.exp, gk.add), [V, M], {}),
        ("INDEX_MAP", pair(gk.exp, lambda a, y: a + a.T), [M, M], {}),
        ("INDEX_MAP", pair(gk.exp, lambda a, y: a[::2] * 2), [M, M], {}),
        ("INDIRECT", pair(gk.exp, lambda a, i: a[i]), [M, gk.spec(8, "int64")], {}),
        ("UNPROVED_DIMS", pair(gk.exp, gk.add), [gk.spec("N"), gk.spec("M")], {}),
        (
            "REDUCE_AXES",
            pair(lambda x: x.sum(0), lambda a, y: (y - a).sum(1)),
            [gk.spec((4, 8))] * 2,
            {},
        ),
        ("USER_SPLIT", pair(gk.exp, gk.add), [M, M], {"split": ["a"]}),
        ("USER_SPLIT", pair(gk.exp, gk.add), [M, M], {"merge": False}),
        ("NOT_EXPANDED", pair(gk.gelu, gk.add), [M, M], {"policy": gk.Policy(disable=["gelu"])}),
        ("NO_GAIN", pair(gk.exp, lambda a, y: gk.exp(y)), [M, M], {}),
    ],
)
def test_reasons(code, fn, args, options):
    plan = plan_of(fn, *args, **options)
    for why in (plan.explain("a", "b"), plan.explain("b", "a")):
        assert (why.fused, why.code) == (False, code)
        assert code in str(why)


def test_forward_and_backward_stay_apart_and_any_stage_may_name_an_op():
    graph = gk.trace(small, *small_arguments())
    step = gk.grad(graph)
    plan = gk.fuse(step)
    assert plan.explain("h", "h_grad").code == "STAGE"
    assert plan.explain(graph.nodes[2], step["z"]).fused
    assert plan.explain("h.erf", "loss").fused
    assert plan.explain("h", "w_grad").code == "LIBRARY_CALL"
    for name, message in [("x", "is an input"), ("hh", "Did you mean 'h'")]:
        with pytest.raises(gk.GkvizError, match=message):
            plan.explain(name, "h")


def test_a_long_chain_is_cut_at_the_limit():
    def chain(x):
        a = x * 1.001
        for _ in range(1498):
            a = a * 1.001
        b = a * 1.001
        return [b]

    plan = plan_of(chain, np.ones(2))
    assert max(len(kernel.nodes) for kernel in plan.kernels) == MAX_OPS
    assert plan.explain(plan.kernels[0].nodes[-1], plan.kernels[1].nodes[0]).code == "TOO_MANY_OPS"
    np.testing.assert_allclose(plan(np.ones(2))[0], 1.001**1500)


def test_a_spent_search_is_not_called_a_cycle():
    def wide(x):
        a = gk.exp(x)
        products = [a @ (x + i).T[::-1] for i in range(SEARCH_BUDGET + 1)]
        b = gk.sin(a)
        return products, b

    why = plan_of(wide, M).explain("a", "b")
    assert why.code == "SEARCH_BUDGET"


STEPS = [
    lambda a, b: a + b,
    lambda a, b: gk.tanh(a * b),
    lambda a, b: a.T - b,
    lambda a, b: (a @ b) / 4,
    lambda a, b: a - b.mean(0),
    lambda a, b: a * b.max(1, keepdims=True),
    lambda a, b: a + b.sum() / 16,
    lambda a, b: gk.softmax(a),
    lambda a, b: a.reshape(2, 8).T.reshape(4, 4),
    lambda a, b: gk.concatenate([a[2:], b[:2]]),
]
PROGRAMS = st.lists(
    st.tuples(st.sampled_from(STEPS), st.integers(0, 99), st.integers(0, 99)),
    min_size=2,
    max_size=12,
)


@given(PROGRAMS)
def test_random_graphs_partition_soundly(program):
    def model(x, y):
        values = [x, y]
        for step, i, j in program:
            values.append(step(values[i % len(values)], values[j % len(values)]))
        return gk.sum(values[-1] * values[-2]), values[len(values) // 2]

    x, y = np.random.default_rng(0).normal(size=(2, 4, 4))
    step = gk.grad(gk.trace(model, x, y))
    plan = gk.fuse(step)
    verify(plan.graph)  # its nodes are in kernel order, so this rules out cycles
    assert plan.graph.nodes == tuple(node for kernel in plan.kernels for node in kernel.nodes)
    (outputs, grads), (_, want_grads) = plan(x, y), step(x, y)
    for got, want in zip(
        [*outputs, *grads.values()], [*model(x, y), *want_grads.values()], strict=True
    ):
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12)
    kernel_of = {node: kernel for kernel in plan.kernels for node in kernel.nodes}
    for a, b in itertools.combinations(plan.kernels[:8], 2):
        why = plan.explain(a.nodes[-1], b.nodes[-1])
        assert not why.fused
        assert (why.code == "CYCLE") == any(kernel_of[n] not in (a, b) for n in why.path)
        for before, after in itertools.pairwise(why.path):
            assert kernel_of[before] is kernel_of[after] or before.outputs[0] in after.inputs
