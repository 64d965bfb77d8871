"""The checks on programs with guards, writes and foreign calls."""

import numpy as np
import pytest
import torch

import gkviz as gk
from tests.as_written import ROD, Cube, X, cubed, foreign, hinge, hinge_arrays, relax

ONES = np.ones(3, "float32")


def facts(finding):
    return " ".join(f"{label}: {text}" for label, text in finding.facts)


def absorbed(x):
    if (x + 1e-10 > x).all():  # in float64, and not in float32
        return np.sin(x).sum()
    return np.cos(x).sum()


def test_gradcheck_passes_writes_and_guards():
    for fn, arrays in ((hinge, hinge_arrays()), (relax, [ROD])):
        finding = gk.gradcheck(gk.trace(fn, *arrays), *arrays)
        assert finding.ok and "rule agrees" in finding.title and "Guards" in facts(finding)


def test_gradcheck_keeps_the_way_that_the_calls_own_dtype_goes():
    graph = gk.trace(absorbed, ONES)
    assert gk.gradcheck(graph, ONES).sign == "✓"
    assert gk.gradcheck(graph, ONES, rules={"cos": lambda g, y, x: g}).node.op == "cos"
    with pytest.raises(gk.GkvizError, match="a guard fails"):
        gk.gradcheck(graph, 0 * ONES)


def test_gradcheck_takes_steps_across_a_guard():
    inner = gk.trace(lambda x: x * x if x.min() >= 1 else x, ONES)
    square = gk.composite(lambda x: inner(x))
    square.gradient(lambda g, y, x: 2 * g * x)
    assert gk.gradcheck(gk.trace(lambda x: square(x).sum(), ONES), ONES).sign == "✓"


def test_gradcheck_checks_a_librarys_gradient():
    assert gk.gradcheck(cubed(), X).sign == "✓"
    finding = gk.gradcheck(cubed(Cube(slope=2.0)), X)
    assert finding.node.name == "cube" and "0.66667 times" in facts(finding)
    assert "Cubes's" in facts(finding)


@pytest.mark.parametrize("float64", ["fails", "rounds"])
def test_gradcheck_says_where_a_library_has_no_float64(float64):
    graph = cubed(Cube(float64=float64))
    finding = gk.gradcheck(graph, X)
    assert finding.sign == "◐" and "Cubes does not run cube in float64" in facts(finding)
    assert gk.gradcheck(graph, X, rules={"mul": lambda g, y, a, b: (g, g)}).node.name == "y"
    bench = gk.explore(graph, X)._bench
    bench.check("node", "cube")
    assert "cannot be checked" in bench.subject.finding.title


def test_the_checks_work_on_a_call_to_pytorch():
    class Bessel(torch.nn.Module):
        def forward(self, x):
            return torch.special.i1e(x).sum()

    graph = gk.from_torch(Bessel(), torch.tensor(X))
    assert any(node.definition.foreign for node in graph.nodes)
    assert gk.gradcheck(graph, X).sign == "✓"
    assert gk.compare(gk.grad(graph), gk.fuse(gk.grad(graph)), X).sign == "✓"


def rooted(x):
    root = np.sqrt(x)
    if root.sum() > 1:
        return root * 2
    return root


@pytest.mark.parametrize("make", [lambda graph: graph, gk.fuse], ids=["graph", "plan"])
def test_find_nan_names_the_nan_that_fails_a_guard(make):
    thing = make(gk.trace(rooted, ONES))
    finding = gk.find_nan(thing, np.float32([1, -4, 1]))
    assert (finding.node.name, finding.index) == ("root", (1,))
    assert "a guard fails at test_as_written.py" in facts(finding)
    assert finding.explore().selected == ("root",)
    with pytest.raises(gk.GkvizError, match="a guard fails"):  # with no NaN, there is no verdict
        gk.find_nan(thing, 0 * ONES)


def test_find_nan_names_an_input_that_a_guard_tests():
    graph = gk.trace(lambda x: x * 2 if (x > 0).all() else x, ONES)
    finding = gk.find_nan(graph, np.float32([1, np.nan, 1]))
    assert finding.title == "x[1] is NaN before any op runs, and a guard reads it."


@pytest.mark.parametrize("fn", [np.linalg.svd, np.linalg.inv, np.linalg.cholesky, np.linalg.det])
def test_find_nan_looks_behind_a_factorisation_whether_or_not_that_fails(fn):
    a = np.array([[4.0, 1], [1, 9]])
    graph = gk.trace(lambda a: fn(np.sqrt(a)), a)
    finding = gk.find_nan(graph, a * [[1, 1], [-1, 1]])
    assert (finding.node.op, finding.index) == ("sqrt", (1, 0))


def test_find_nan_does_not_take_a_singular_matrix_for_an_overflow():
    a = np.ones((2, 2))
    assert "singular" in gk.find_nan(gk.trace(np.linalg.slogdet, a), a).title


@pytest.mark.parametrize(
    "write",
    [
        lambda y: y.__setitem__(slice(1), 0),
        lambda y: y.__setitem__([0, 1], y[1]),
        lambda y: np.maximum.at(y, [0], y[1:2]),
    ],
)
def test_find_nan_does_not_blame_what_was_overwritten(write):
    def model(x):
        y = np.log(x)
        write(y)
        return y

    x = np.float32([0, 1, 0])
    assert gk.find_nan(gk.trace(model, x), x).index == (2,)


def test_find_nan_follows_a_write_to_the_value_written():
    def model(x):
        y, root = x * 1, np.sqrt(x)
        np.multiply.at(y, [0, 0], root[1:])
        return y

    x = np.float32([-1, 1, -1])
    finding = gk.find_nan(gk.trace(model, x), x)
    assert (finding.node.name, finding.index) == ("root", (2,))


def test_find_nan_claims_nothing_of_a_foreign_calls_inside():
    call = Cube(float64="fails")
    graph = gk.trace(lambda x: foreign(np.sqrt(x), call, "where"), X)
    assert gk.find_nan(graph, X).node.op == "sqrt"
    finding = gk.find_nan(graph, 1e30 * abs(X))
    assert finding.node.op == "where" and "Cubes computes it" in finding.title


def test_compare_says_which_of_two_stops_at_a_guard():
    traced, stopped = (gk.trace(rooted, x) for x in (ONES, 0 * ONES))
    for other in (stopped, gk.fuse(stopped)):
        finding = gk.compare(traced, other, ONES)
        assert finding.title.startswith("The second stops at a guard, and the first does not")
        assert finding.explore().selected == (finding.node.name,) == ("guard",)
    finding = gk.compare(stopped, traced, ONES)
    assert not finding and finding.title.startswith("The first stops") and finding.node is None
    with pytest.raises(gk.GkvizError, match="a guard fails"):
        gk.compare(stopped, gk.fuse(stopped), ONES)


def test_diff_and_profile_have_the_guards():
    traced, other = (gk.trace(rooted, x) for x in (ONES, 0 * ONES))
    assert gk.diff(traced, other)["guard"].detail == "value: True -> False"
    arrays = hinge_arrays()
    plan = gk.fuse(gk.grad(gk.trace(hinge, *arrays)))
    assert "guard" in [row.what for row in gk.profile(plan, *arrays).rows]
    assert "cube → cube" in str(gk.profile(gk.fuse(cubed()), X))
