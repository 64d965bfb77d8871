"""What a tape says is true: every printed line follows from those above it."""

import re

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import gkviz as gk
from tests.programs import NUMBER, STEPS
from tests.typeset.programs import (
    SCALAR_PROGRAMS,
    baydin,
    function_of,
    network,
    network_arrays,
)
from tests.typeset.working import table_of, work_through

MODES = pytest.mark.parametrize("mode", ["reverse", "forward"])


def formulas(tape):
    return [formula for formula, _ in table_of(tape)[1]]


def slopes(fn, *point):
    """By central differences, for each number in each argument."""
    found = []
    for i, x in enumerate(point):
        steps = 1e-6 * np.eye(np.size(x)).reshape(-1, *np.shape(x))
        at = [[fn(*point[:i], x + s, *point[i + 1 :]) for s in (step, -step)] for step in steps]
        found.append(np.reshape([(up - down) / 2e-6 for up, down in at], np.shape(x)))
    return found


def test_forward_mode_is_table_2_of_baydin_and_others():
    columns, lines = table_of(gk.tape(baydin, 2.0, 5.0, mode="forward"))
    assert columns == ["x1_dot = 1", "x2_dot = 1"]
    assert [(formula, figures[0]) for formula, figures in lines[4:]] == [
        ("v1 = log(x1)", "0.6931"),
        ("v1_dot = x1_dot / x1", "0.5"),
        ("v2 = x1 * x2", "10"),
        ("v2_dot = x1_dot * x2 + x2_dot * x1", "5"),
        ("v3 = v1 + v2", "10.69"),
        ("v3_dot = v1_dot + v2_dot", "5.5"),
        ("v4 = sin(x2)", "-0.9589"),
        ("v4_dot = x2_dot * cos(x2)", "0"),
        ("y = v3 - v4", "11.65"),
        ("y_dot = v3_dot - v4_dot", "5.5"),
    ]
    assert lines[-1][1] == ["5.5", "1.716"]


def test_reverse_mode_is_table_3_of_baydin_and_others():
    _, lines = table_of(gk.tape(baydin, 2.0, 5.0))
    assert [(formula, figure) for formula, (figure,) in lines[6:]] == [
        ("y = v3 - v4", "11.65"),
        ("y_bar = 1", "1"),
        ("v3_bar = y_bar", "1"),
        ("v4_bar = -y_bar", "-1"),
        ("x2_bar = v4_bar * cos(x2)", "-0.2837"),
        ("v1_bar = v3_bar", "1"),
        ("v2_bar = v3_bar", "1"),
        ("x1_bar = v2_bar * x2", "5"),
        ("x2_bar += v2_bar * x1", "1.716"),
        ("x1_bar += v1_bar / x1", "5.5"),
        ("x1_bar = dy/dx1", "5.5"),
        ("x2_bar = dy/dx2", "1.716"),
    ]


def test_working_through_a_tape_notices_a_wrong_line():
    text = str(gk.tape(baydin, 2.0, 5.0))
    work_through(text, x1=2.0, x2=5.0)
    for right, wrong in ("x2_bar +=", "x2_bar ="), ("v2_bar * x2", "v2_bar * x1"):
        with pytest.raises(AssertionError):
            work_through(text.replace(right, wrong), x1=2.0, x2=5.0)


@settings(max_examples=30)
@given(SCALAR_PROGRAMS)
def test_each_line_of_a_random_scalar_program(program):
    fn, point = function_of(program), {"p": 0.7, "q": -1.3}
    (backward,) = work_through(gk.tape(fn, *point.values()), **point)
    forward = work_through(gk.tape(fn, *point.values(), mode="forward"), **point)
    expected = slopes(fn, *point.values())
    found = [[backward["p_bar"], backward["q_bar"]], [sweep["y_dot"] for sweep in forward]]
    np.testing.assert_allclose(found, [expected] * 2, rtol=1e-3, atol=1e-5)


@MODES
@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(STEPS), NUMBER, NUMBER, NUMBER), min_size=2, max_size=5))
def test_each_line_of_a_random_program_on_arrays(mode, program):
    p, q = np.random.default_rng(1).normal(size=(2, 3, 4))
    tape = gk.tape(function_of(program), p, q, mode=mode)
    assume(not re.search(r"vjp\(|jvp\(|left out", str(tape)))
    work_through(tape, p=p, q=q)


def indexing(x):
    return 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2 + x[::-1][1:].sum()


def products(x):
    a = np.array([x * x, x + 1])
    return x @ (a @ x) + (x @ a).sum() + (a @ a.T).sum()


def shared_tangent(x):
    b = x + 1
    return (x * b).sum()


def python_tests(x):
    y = x.sum()
    while y < 20:
        y = y * x[1] if y > 3 else y * y
    return y


def branches_in_loops(x):
    def step(c, t):
        return gk.cond(c > 1, lambda v: v / 2, lambda v: v, c * t), c

    last, earlier = gk.scan(step, x[0] * 2, x, reverse=True)
    return gk.while_loop(lambda v: v < 9, lambda v: v * x[1] + 1, last) + earlier[0] * earlier[1]


@pytest.mark.parametrize(
    "fn", [indexing, products, shared_tangent, python_tests, branches_in_loops]
)
def test_each_line_and_the_gradient(fn):
    x = np.array([0.8, 1.7])
    (expected,) = slopes(fn, x)
    (backward,) = work_through(gk.tape(fn, x), x=x)
    forward = gk.tape(fn, x, mode="forward")
    output = [formula.split()[0] for formula in formulas(forward) if "_dot =" in formula][-1]
    found = [backward["x_bar"], [sweep[output] for sweep in work_through(forward, x=x)]]
    np.testing.assert_allclose(found, [expected] * 2, rtol=1e-5)


def test_arrays_have_shapes_and_matrix_formulas():
    arrays = network_arrays()
    tape = gk.tape(network, *arrays)
    assert {"X_bar = v1_bar @ W.T", "W_bar = X.T @ v1_bar"} < set(formulas(tape))
    assert "L = cross_entropy(H, y)" in formulas(tape)
    assert re.search(r"H_bar = .*\(softmax\(H\) - one_hot_label\(y", str(tape))
    assert re.search("v1 = X @ W +8\N{MULTIPLICATION SIGN}4", str(tape))
    (found,) = work_through(tape, **dict(zip(["X", "W", "b", "y"], arrays, strict=True)))
    x, w, b, y = map(torch.tensor, arrays)
    torch.nn.functional.cross_entropy(torch.tanh(x @ w.requires_grad_() + b), y).backward()
    np.testing.assert_allclose(found["W_bar"], w.grad)


def test_idioms_read_as_they_are_written():
    x = np.array([0.8, 1.7])
    assert {"v1 = x[1]", "x_bar[1] += v1_bar"} < set(formulas(gk.tape(indexing, x)))
    lines = formulas(gk.tape(lambda a, x: x @ (a @ x), np.eye(2), x))
    assert {"a_bar = outer(v1_bar, x)", "x_bar += a.T @ v1_bar", "v1_bar = y_bar * x"} < set(lines)
    assert "v1_dot = x_dot * b + b_dot * x" in formulas(gk.tape(shared_tangent, x, mode="forward"))


def test_a_users_composite_is_one_line_with_its_own_rule():
    @gk.composite
    def exp(x):  # not the built-in one
        return x * x

    assert "x_bar = y_bar * x + y_bar * x" in formulas(gk.tape(lambda x: exp(x), 3.0))
    exp.gradient(lambda g, y, x: g * 7)
    tape = gk.tape(lambda x: exp(x), 3.0)
    assert formulas(tape) == ["x", "y = exp(x)", "y_bar = 1", "x_bar = y_bar * 7", "x_bar"]
    assert r"\mathrm{exp} (x)" in tape.to_latex()


@pytest.mark.parametrize("options", [{}, {"recompute": "min_cut"}, {"recompute": ["mul"]}])
def test_a_gradient_graph_shows_its_own_sweep(options):
    graph = gk.trace(lambda x: np.sin(x * x), 2.0)
    tape = gk.tape(gk.grad(graph, rules={"sin": lambda g, y, x: g * x}, **options), 2.0)
    assert "v1_bar = y_bar * v1" in formulas(tape)
    assert "dy/dx" not in str(tape)  # with that rule it is not the derivative
    assert work_through(tape, x=2.0)[0]["x_bar"] == 16


def test_reverse_mode_has_a_sweep_for_each_output():
    def polar(r, t):
        return r * np.cos(t), r * np.sin(t)

    sweeps = work_through(gk.tape(polar, 2.0, 0.3), r=2.0, t=0.3)
    jacobian = [[np.cos(0.3), -2 * np.sin(0.3)], [np.sin(0.3), 2 * np.cos(0.3)]]
    np.testing.assert_allclose([[s["r_bar"], s["t_bar"]] for s in sweeps], jacobian)


@MODES
def test_a_large_array_is_seeded_with_ones_and_the_tape_says_so(mode):
    x = np.arange(12.0)
    tape = gk.tape(lambda x: x * x, x, mode=mode)
    assert "has a 1 in every element" in str(tape)
    (found,) = work_through(tape, x=x)
    np.testing.assert_allclose(found["x_bar" if mode == "reverse" else "y_dot"], 2 * x)


def test_wrt_chooses_the_columns():
    def fn(x, z):
        h = x * z
        return h * h

    assert table_of(gk.tape(fn, 2.0, 3.0, mode="forward", wrt="z"))[0] == ["z_dot = 1"]
    assert table_of(gk.tape(fn, 2.0, 3.0, mode="forward", wrt=["h", "x"]))[1][-1][1] == ["12", "36"]
    assert table_of(gk.tape(fn, 2.0, 3.0, wrt="h"))[1][-1] == ("h_bar += y_bar * h", ["12"])


def test_no_two_variables_look_alike():
    def fn(x, x_bar, v1, v_1, y):
        return x * x_bar + v1 * v_1 + y

    point = {"x": 2.0, "x_bar": 3.0, "v1": 5.0, "v_1": 7.0, "y": 1.0}
    tape = gk.tape(fn, *point.values())
    (found,) = work_through(tape, **point)
    assert (found["x_bar"], found["x_bar_1"], found["x_bar_bar"]) == (3, 3, 2)
    assert r"v_{3} = v_{1} \cdot \textit{v\_1}" in tape.to_latex()
