"""Users' composites, with rules of their own and with derived ones, and `rules=`."""

import numpy as np
import pytest

import gkviz as gk
from gkviz.ir.op import Kind
from gkviz.tracing.calls import new_op
from tests.gradient.checks import assert_close, backward_ops, gradients, run, saved
from tests.ops.harness import normal

X, Y = normal(2, 3), normal(3)
EVERY_KIND_OF_SHAPE = pytest.mark.parametrize("shape", [(2, 3), ("N", None), None])


@gk.composite
def wave(x, scale, shift=None, *, power=1):
    y = gk.sin(x) ** power * scale
    return y if shift is None else y + shift


@gk.composite
def pair(x):
    return gk.sin(x), gk.argmax(x), gk.sqrt(x)


def with_rule(rule):
    @gk.composite
    def product(a, b):
        return a * b

    product.gradient(rule)
    return product


@EVERY_KIND_OF_SHAPE
def test_a_composite_without_a_rule_differentiates_its_body(shape):
    specs = [gk.spec(shape, "float64"), Y]
    got = gradients(lambda x, y: wave(x, y, y, power=2), X, Y, specs=specs)
    assert_close(got, [np.sin(2 * X) * Y, (np.sin(X) ** 2 + 1).sum(0)])
    assert_close(gradients(lambda x: wave(x, 3), X, specs=specs[:1]), [3 * np.cos(X)])


def test_a_derived_gradient_is_one_node_that_reads_only_what_it_needs():
    step = gk.vjp(gk.trace(lambda x, s, t: wave(x, s, t), X, Y, Y), ["s", "t"])
    assert backward_ops(step) == ["wave_grad"]
    assert saved(step) == {"x"}


def test_an_unused_output_adds_nothing_not_even_nan():
    x = np.array([0.0, -1.0])
    assert_close(gradients(lambda x: pair(x)[0], x), [np.cos(x)])


def test_composites_that_pass_on_or_ignore_an_operand():
    first = gk.composite(lambda a, b: (a, a))
    assert_close(gradients(lambda a, b: gk.add(*first(a, b)), Y, Y), [[2, 2, 2], [0, 0, 0]])


@EVERY_KIND_OF_SHAPE
def test_a_random_composite_keeps_its_mask(shape):
    noisy = gk.composite(lambda x: gk.dropout(x) + 2 * gk.dropout(x))
    graph = gk.trace(lambda x: gk.dropout(x) + noisy(x), gk.spec(shape, "float64"))
    step, ones = gk.vjp(graph), np.ones((2, 3))
    for seed in range(4):
        assert_close(
            run(step, ones, ones, key=gk.key(seed)).values(), [graph(ones, key=gk.key(seed))]
        )


def test_a_random_rule_does_not_repeat_the_forward_numbers():
    graph = gk.trace(lambda x: gk.dropout(x), np.ones(64))
    step = gk.vjp(graph, rules={"dropout": lambda g, y, x, key, p: (gk.dropout(g), None)})
    y, grads = step(np.ones(64), np.ones(64), key=gk.key(0))
    assert (y != grads["x"]).any()


@EVERY_KIND_OF_SHAPE
def test_a_rule_replaces_the_body_and_need_not_unbroadcast(shape):
    product = with_rule(lambda g, y, a, b: (10 * g, g * a))
    got = gradients(product, X, Y, specs=[gk.spec(shape, "float64"), Y])
    assert_close(got, [np.full((2, 3), 10), X.sum(0)])


@pytest.mark.parametrize(
    ("answer", "want"), [(None, [0, 0, 0]), (0, [0, 0, 0]), (np.arange(3), [0, 1, 2])]
)
def test_a_rule_may_answer_with_none_a_number_or_an_array(answer, want):
    assert_close(gradients(with_rule(lambda g, y, a, b: (g, answer)), Y, Y), [[1, 1, 1], want])


def test_a_rule_gets_attributes_numbers_and_absent_operands():
    seen = []

    def rule(g, y, x, scale, shift, *, power):
        seen.append((scale, shift, power))
        return g * scale * power, None, None

    got = gradients(lambda x: wave(x, 2.5, power=2), Y, rules={"wave": rule})
    assert_close(got, [[5, 5, 5]])
    assert seen == [(2.5, None, 2)]


def test_a_rule_for_several_outputs_gets_tuples_with_zeros_for_the_unused():
    def rule(g, y, x):
        return g[0] * y[2] + g[2] + g[1]

    x = np.array([4.0, 9.0])
    assert_close(gradients(lambda x: pair(x)[0], x, rules={"pair": rule}), [[2, 3]])


def test_a_rule_is_differentiated_in_turn():
    step = gk.grad(gk.trace(with_rule(lambda g, y, a, b: (g * y * a, None)), 2.0, 3.0))
    second = gk.grad(gk.trace(lambda a, b: step(a, b)[1]["a"], 2.0, 3.0))
    assert_close(run(second, 2.0, 3.0).values(), [6 + 2 * (6 * 2), 0])


def test_a_rule_is_not_called_if_nobody_needs_its_result():
    product = with_rule(lambda g, y, a, b: 1 / 0)
    graph = gk.trace(lambda x, y: gk.sum(product(x, x) + y), Y, Y)
    assert_close(run(gk.grad(graph, "y"), Y, Y).values(), [[1, 1, 1]])


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda g, y, a: g, r"Declare it as rule\(g, y, a, b\)"),
        (lambda g, y, a, b: g, "returned 1 gradient for 2 inputs"),
        (lambda g, y, a, b: None, "returned 1 gradient for 2 inputs"),
        (lambda g, y, a, b: (g, g, g), "returned 3 gradients for 2 inputs"),
        (lambda g, y, a, b: (g.T, g), r"float64\[3, 2\] as the gradient of x: float64\[2, 3\]"),
        (lambda g, y, a, b: (gk.sum(g), g), r"float64\[\] as the gradient of x"),
        (lambda g, y, a, b: (g[0], g), r"float64\[3\] as the gradient of x"),
        (lambda g, y, a, b: (gk.stack([g, g]), g), r"float64\[2, 2, 3\] as the gradient of x"),
        (lambda g, y, a, b: ("g", g), "not an array"),
    ],
)
def test_a_wrong_rule_is_blamed_with_the_line_of_its_op(rule, message):
    product = with_rule(rule)
    graph = gk.trace(lambda x, y: product(x, y), X, Y)
    with pytest.raises(gk.GkvizError, match=message) as error:
        gk.vjp(graph)
    assert "cannot differentiate product" in str(error.value)
    assert "product(x, y)" in str(error.value)


def test_an_override_holds_for_one_call():
    assert_close(gradients(gk.tanh, Y, rules={"tanh": lambda g, y, x: 2 * g}), [[2, 2, 2]])
    assert_close(gradients(gk.tanh, Y), [1 - np.tanh(Y) ** 2])
    with pytest.raises(gk.GkvizError, match="rules="):
        gk.tanh.gradient(lambda g, y, x: g)


def test_an_override_reaches_into_derived_gradients():
    got = gradients(lambda x: wave(x, 3), Y, rules={"sin": lambda g, y, x: g})
    assert_close(got, [[3, 3, 3]])


@pytest.mark.parametrize("name", ["sign", "floor", "round", "stop_gradient"])
def test_an_override_can_give_a_gradient_where_there_was_none(name):
    assert_close(gradients(gk.op(name), Y, rules={name: lambda g, y, x: g}), [[1, 1, 1]])


def test_an_override_takes_an_ops_public_name():
    got = gradients(lambda x: x * 5, Y, rules={"multiply": lambda g, y, a, b: (g, g)})
    assert_close(got, [[1, 1, 1]])


def test_a_rule_may_leave_out_attributes_only_while_they_have_their_defaults():
    rules = {"gelu": lambda g, y, x: g}
    assert_close(gradients(gk.gelu, Y, rules=rules), [[1, 1, 1]])
    with pytest.raises(gk.GkvizError, match=r"rule\(g, y, x, \*, approximate\)"):
        gradients(lambda x: gk.gelu(x, approximate="tanh"), Y, rules=rules)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"sigmod": abs}, "Did you mean 'sigmoid'"),
        ({"tanh": 3}, "not a function"),
        ({"ravel": abs}, "makes no node of its own"),
        (abs, "a dict"),
    ],
)
def test_bad_overrides(rules, message):
    with pytest.raises(gk.GkvizError, match=message):
        gradients(gk.tanh, Y, rules=rules)


@EVERY_KIND_OF_SHAPE
def test_an_op_with_no_rule_is_named_only_if_a_gradient_must_pass_it(shape):
    opaque = new_op("opaque", Kind.POINTWISE, infer=lambda x: x, array=lambda xp, x: 2 * x)
    specs = [gk.spec(shape, "float64")]
    with pytest.raises(gk.GkvizError, match="differentiate opaque: it has no gradient rule"):
        gradients(opaque, X, specs=specs)
    wrapped = gk.composite(lambda x: opaque(x) + 1)
    with pytest.raises(gk.GkvizError, match="differentiate opaque: it has no gradient rule"):
        gradients(wrapped, X, specs=specs)
    assert_close(gradients(lambda x: x * gk.stop_gradient(opaque(x)), X, specs=specs), [2 * X])
    assert_close(gradients(opaque, X, specs=specs, rules={"opaque": lambda g, y, x: y}), [2 * X])
