"""The checks inside branches and loops, against the same programs as Python loops in NumPy."""

import gc
import tracemalloc

import numpy as np
import pytest

import gkviz as gk
from gkviz.debug.gradients.gradient_check import check_node

STAGES = pytest.mark.parametrize("stage", [lambda graph: graph, gk.fuse], ids=["graph", "plan"])
W = np.float32([0.5, 0.75])


def visits(finding):
    return [(visit.label, visit.iteration) for visit in finding.site.visits]


def recurrence(xs, w, scale=2.0, reverse=False):
    def step(c, x):
        def low():
            z = np.sqrt(c * w + x)
            scaled = z * scale
            return scaled

        y = gk.cond(x[0] > 1, lambda: np.log(x[0] - 1) * 0.1 + c, low)
        return y, y

    h, ys = gk.scan(step, np.ones(2, "float32"), xs, reverse=reverse)
    return ys, h


def first_negative_root(xs, w, reverse=False):
    c = np.ones(2, "float32")
    for i in range(len(xs))[:: -1 if reverse else 1]:
        if xs[i, 0] > 1:
            c = np.log(xs[i, 0] - 1) * 0.1 + c
        elif (c * w + xs[i] < 0).any():
            return i, int(np.argmax(c * w + xs[i] < 0))
        else:
            c = np.sqrt(c * w + xs[i]) * 2
    return None


def in_composite(function, *more):
    @gk.composite
    def solve(xs, w):
        results = function(xs, w, *more)
        return (results[0] if isinstance(results, tuple) else results) + 1

    def model(xs, w):
        out = solve(xs, w)
        return out

    return model


def peak_of(work):
    work()
    gc.collect()
    gc.disable()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        gc.enable()


# find_nan


@STAGES
@pytest.mark.parametrize("reverse", [False, True])
def test_a_nan_is_found_in_its_iteration_and_branch(stage, reverse):
    graph = gk.trace(lambda xs, w: recurrence(xs, w, reverse=reverse), gk.spec(("T", 2)), W)
    thing, outcomes = stage(graph), set()
    for seed in range(10):
        xs = np.random.default_rng(seed).normal(0.6, 1.2, (9, 2)).astype("float32")
        expected, finding = first_negative_root(xs, W, reverse), gk.find_nan(thing, xs, W)
        outcomes.add(finding.ok)
        assert finding.ok == (expected is None)  # the log of the untaken branch would be NaN
        if expected:
            i, element = expected
            assert (finding.site.path, finding.index) == ("h/body/y/false/z", (element,))
            assert "np.sqrt(c * w + x)" in finding.node.source.text
            assert f"in iteration {i} of h (scan), in the false branch of y" in finding.title
            row = 0 if reverse else i
            assert dict(finding.facts)["Reaches"] == f"ys[{row}, {element}] = NaN"
    assert outcomes == {True, False}


@STAGES
def test_a_nan_in_a_loop_in_a_composite(stage):
    xs = np.float32([[0, 0], [2, 0], [0, -9], [0, 0]])
    finding = gk.find_nan(stage(gk.trace(in_composite(recurrence), xs, W)), xs, W)
    assert (finding.node.name, visits(finding)) == ("z", [("body", 2), ("false", None)])


def test_a_nan_that_is_masked_later_is_not_the_one_named():
    def f(xs):
        def step(c, x):
            early = np.log(x)
            late = np.sqrt(x + 5)
            return np.where(x == 0.5, 0, c + early) + late, None

        return gk.scan(step, 0.0, xs)[0]

    xs = np.float32([1, -1, 0.5, 2])
    graph = gk.trace(f, gk.spec("T"))
    assert gk.find_nan(graph, xs).ok
    finding = gk.find_nan(graph, np.float32([*xs, -2, 1]))
    assert (finding.node.name, visits(finding)) == ("early", [("body", 4)])


@STAGES
def test_an_overflow_in_nested_while_loops(stage):
    def f(x):
        def outer(state):
            i, v = state
            inner = gk.while_loop(lambda s: s[0] < i, lambda s: (s[0] + 1, s[1] * 1e3), (0, v))
            return i + 1, inner[1]

        v = gk.while_loop(lambda state: state[0] < 8, outer, (0, x))[1]
        gap = v - v
        return gap

    steps, v = [(i, k) for i in range(8) for k in range(i)], np.float32(2)
    with np.errstate(over="ignore"):
        i, k = next(step for step in steps if np.isinf(v := v * np.float32(1e3)))
    x = np.float32([0, 2])
    finding = gk.find_nan(stage(gk.trace(f, x)), x)
    assert (visits(finding), finding.index) == ([("body", i), ("body", k)], (1,))
    facts = dict(finding.facts)
    assert (facts["Becomes NaN in"], facts["Reaches"]) == ("gap (sub)", "gap[1] = NaN")


@STAGES
@pytest.mark.parametrize("wrap", [lambda f: f, in_composite])
def test_a_nan_born_in_the_backward_loop_names_the_forward_op(stage, wrap):
    def f(xs, w):
        def step(state):
            i, total = state
            root = np.sqrt(xs[i] * w)
            return i + 1, total + root.sum()

        _, total = gk.while_loop(lambda state: state[0] < 5, step, (0, 0.0))
        return total

    xs = np.ones((5, 2), "float32")
    xs[3, 1] = 0
    graph = gk.trace(wrap(f), xs, W)
    assert gk.find_nan(graph, xs, W).ok
    finding = gk.find_nan(stage(gk.grad(graph)), xs, W)
    assert (finding.node.stage, finding.index, visits(finding)) == ("backward", (1,), [("body", 3)])
    assert "gradient of root (sqrt)" in finding.title
    # An expanded composite's backward loop does not know which loop it is the gradient of.
    assert "iteration 3 of while_loop" in finding.title or (stage, wrap) == (gk.fuse, in_composite)


def test_a_nan_that_was_given_is_named_as_the_caller_knows_it():
    xs = np.zeros((4, 2), "float32")
    xs[2, 1] = np.nan
    finding = gk.find_nan(gk.trace(recurrence, xs, W), xs, W)
    assert finding.title.startswith("The input xs[2, 1] is NaN") and finding.index == (2, 1)
    assert visits(finding) == [("body", 2), ("false", None)]


@STAGES
def test_a_region_that_only_passes_a_nan_on(stage):
    def choose(x):
        y = gk.cond(x > 0, lambda: x, lambda: np.nan)
        return y

    finding = gk.find_nan(stage(gk.trace(choose, gk.spec(()))), np.float32(-1))
    assert "reads the number NaN, in the false branch of y" in finding.title
    idle = gk.trace(lambda x: gk.while_loop(lambda v: v < 0, lambda v: v + 1, x), gk.spec(()))
    assert "The input x is inf" in gk.find_nan(stage(idle), np.float32("inf")).title


def test_a_running_maximum_may_start_at_minus_infinity():
    def f(xs):
        return gk.scan(lambda m, x: (np.maximum(m, x), m + np.sqrt(x)), -np.inf, xs)[1]

    xs = np.float32([1, 2, -1])
    finding = gk.find_nan(gk.trace(f, xs), xs)
    assert (finding.node.op, visits(finding)) == ("sqrt", [("body", 2)])


@STAGES
def test_a_nan_among_selected_elements(stage):
    def f(x):
        roots = np.sqrt(np.unique(x[x < 5]))
        return roots[1:].sum()

    graph = gk.trace(f, gk.spec("N"))
    assert gk.find_nan(stage(graph), np.float32([9, -1, 2, -1])).ok
    finding = gk.find_nan(stage(graph), np.float32([9, -1, 2, -3]))
    assert (finding.node.name, finding.index) == ("roots", (1,))


def test_find_nan_keeps_no_iteration():
    x = -np.ones(1 << 16, "float32")

    def peak(length):
        step = lambda c, _: (np.sqrt(c) * 2 + 1, None)  # noqa: E731
        graph = gk.trace(lambda x: gk.scan(step, x, length=length)[0], x)
        assert visits(gk.find_nan(graph, x)) == [("body", 0)]
        return peak_of(lambda: gk.find_nan(graph, x))

    assert peak(64) - peak(8) < 6 * x.nbytes


# gradcheck


@gk.composite
def cube(x):
    return x * x * x


@cube.gradient
def _(g, y, x):
    return g * np.where(x > 5, 2, 3) * x * x  # wrong above 5


def cubes(xs, w):
    def step(c, x):
        def large():
            bad = cube(x * w)
            return bad

        y = gk.cond(x[0] > 0, large, lambda: x)
        return np.tanh(c + y), None

    h, _ = gk.scan(step, w, xs)
    return h


@pytest.mark.parametrize(("wrap", "path"), [(lambda f: f, ""), (in_composite, "out/")])
def test_a_wrong_rule_is_blamed_in_the_one_iteration_that_shows_it(wrap, path):
    xs = np.random.default_rng(0).uniform(-1, 1, (60, 2)).astype("float32")
    graph = gk.trace(wrap(cubes), xs, W)
    finding = gk.gradcheck(graph, xs, W)
    assert finding.ok and "in 43 of 60 runs" in str(finding)  # all but the first 16 and the 32nd
    xs[53] = 1, 8
    finding = gk.gradcheck(graph, xs, W)
    assert (finding.node.op, finding.site.path) == ("cube", f"{path}h/body/y/true/bad")
    assert "in iteration 53 of h (scan), in the true branch of y" in finding.title
    assert (dict(finding.facts)["Numeric"], finding.index) == (f"{3 * 6**2}", (1,))
    assert not check_node(graph, graph.nodes[-1], {"xs": xs, "w": W}).ok


def test_a_rule_that_no_gradient_passes_is_not_blamed():
    def f(x):
        step = lambda s: (s[0] + 1, s[1] * 2, cube(s[2]))  # noqa: E731
        return gk.while_loop(lambda s: s[0] < 2, step, (0, x, cube(x)))[1]

    x = np.float32([7])
    assert gk.gradcheck(gk.trace(f, x), x).sign == "✓"


def test_a_carry_that_starts_as_a_constant_is_checked():
    graph = gk.trace(lambda xs: gk.scan(lambda c, x: (cube(c) + x, None), 0.0, xs)[0], gk.spec(3))
    assert visits(gk.gradcheck(graph, np.float32([1, 5, 0]))) == [("body", 2)]


def test_right_programs_pass_at_the_edge_of_a_branch_a_trip_count_or_a_mask():
    def f(x):
        v = gk.while_loop(lambda v: v.sum() < 8, lambda v: v * 2, x)
        y = gk.cond(v.sum() > 8, lambda: v * v, lambda: np.sin(v[v > 2]).sum() * v)
        return y.sum() + np.unique(x).sum() + x[x > 0.5].sum() + x[x > 99].sum()

    x = np.float32([0.5, 0.5, 1])
    for function in (f, gk.composite(f)):
        assert gk.gradcheck(gk.trace(function, x), x).ok


@pytest.mark.parametrize("factor", [2, 3])
def test_a_rule_for_an_op_whose_count_a_step_would_change(factor):
    @gk.composite
    def positives(x):
        return x[x > 0] * 2

    @positives.gradient
    def _(g, y, x):
        ranks = np.maximum(np.cumsum(x > 0) - 1, 0)
        return np.where(x > 0, g[ranks] * factor, 0)

    graph = gk.trace(lambda x: positives(x).sum() + positives(-x).sum(), gk.spec(4))
    assert gk.gradcheck(graph, np.float32([1, -2, 3, 4])).ok == (factor == 2)
    at_edge = gk.gradcheck(graph, np.float32([1, 0, -3, 4]))
    assert at_edge.ok and "as at a kink" in str(at_edge)


def test_a_step_that_would_keep_a_loop_from_ending_is_a_jump():
    @gk.composite
    def countdown(x):
        return gk.while_loop(lambda v: v != 0, lambda v: v - 1, x) + x

    countdown.gradient(lambda g, y, x: g)
    finding = gk.gradcheck(gk.trace(countdown, gk.spec(())), np.float32(3))
    assert finding.ok and "a jump" in str(finding)


def test_a_rule_may_honour_a_stop_gradient_in_a_loop():
    @gk.composite
    def frozen(x):
        return gk.scan(lambda c, _: (c * gk.stop_gradient(c), None), x, length=2)[0]

    frozen.gradient(lambda g, y, x: g * x**3)
    assert gk.gradcheck(gk.trace(frozen, W), W).sign == "✓"


# compare


@STAGES
@pytest.mark.parametrize("wrap", [lambda f, k: lambda xs, w: f(xs, w, k), in_composite])
def test_the_first_inner_value_that_differs_is_named(stage, wrap):
    xs = np.float32([[2, 0], [3, 0], [2, 1], [0, 1], [0, 0]])
    ours, theirs = (gk.trace(wrap(recurrence, scale), xs, W) for scale in (2.0, 3.0))
    assert gk.compare(ours, stage(ours), xs, W).ok
    finding = gk.compare(ours, stage(theirs), xs, W)
    assert finding.site.path.endswith("h/body/y/false/scaled")
    assert visits(finding) == [("body", np.argmax(xs[:, 0] <= 1)), ("false", None)]
    assert ("Kernel" in dict(finding.facts)) == (stage is gk.fuse)


def test_a_difference_that_dies_out_or_leads_elsewhere_is_not_named():
    def f(xs, k):
        def step(carry, x):
            a, b = carry
            aside = a * k
            term = np.maximum(x, 0) * k
            return (aside, np.where(x == -9, 0, b + term)), None

        return gk.scan(step, (1.0, 0.0), xs)[0][1]

    xs = np.float32([1, -1, -9, -1, 2, 3])
    ours, theirs = (gk.trace(lambda xs, k=k: f(xs, k), xs) for k in (2.0, 3.0))
    finding = gk.compare(ours, theirs, xs)
    assert visits(finding) == [("body", 4)]


@STAGES
def test_loops_that_stop_at_different_times(stage):
    def doubling(limit):
        def f(x):
            v = gk.while_loop(lambda v: v.sum() < limit, lambda v: v * 2, x)
            return v

        return gk.trace(f, W)

    trips = [next(i for i in range(99) if W.sum() * 2**i >= limit) for limit in (10, 100)]
    finding = gk.compare(doubling(10), stage(doubling(100)), W)
    assert visits(finding) == [("test", trips[0])]
    assert "{} in the first and {} in the second".format(*trips) in str(finding)


@STAGES
def test_results_whose_counts_differ(stage):
    def selecting(limit):
        def f(x):
            mask = x > limit
            return x[mask] * 2

        return gk.trace(f, W)

    finding = gk.compare(selecting(0.0), stage(selecting(0.6)), W)
    assert (finding.node.name, finding.index) == ("mask", (0,))


def test_branches_that_return_other_numbers():
    def choosing(number):
        return gk.trace(lambda x: gk.cond(x.sum() > 9, lambda: x.sum(), lambda: number), W)

    finding = gk.compare(choosing(1.0), choosing(2.0), W)
    assert (finding.node.op, visits(finding)) == ("cond", [("false", None)])
    assert "false: 1.0 -> 2.0" in gk.diff(choosing(1.0), choosing(2.0)).matches[-2].detail


def test_a_plan_that_dropped_a_stacked_result_is_matched_by_name():
    def f(xs, k):
        def step(c, x):
            scaled = x * k
            return c + x, (x + 1, scaled)

        h, (unused, used) = gk.scan(step, 0.0, xs)  # noqa: RUF059
        return used

    ours, theirs = (gk.trace(lambda xs, k=k: f(xs, k), gk.spec(3)) for k in (2.0, 3.0))
    finding = gk.compare(ours, gk.fuse(theirs), np.float32([0, 0, 1]))
    assert (finding.node.name, visits(finding)) == ("scaled", [("body", 2)])


# profile


@STAGES
def test_rows_count_each_run_once(stage):
    def f(xs):
        def step(c, x):
            y = gk.cond(x[0] > 0, lambda: np.exp(x), lambda: x[x < 0].sum() * x)
            return c + y, None

        h, _ = gk.scan(step, np.zeros(64, "float32"), xs)
        k = gk.while_loop(lambda v: v.max() < 1e4, lambda v: v * 2, h)
        return k

    xs = np.random.default_rng(0).normal(size=(20, 64)).astype("float32")
    true = xs[:, 0] > 0
    h = sum(np.exp(x) if x[0] > 0 else x[x < 0].sum() * x for x in xs)
    trips = next(i for i in range(99) if h.max() * 2**i >= 1e4)
    profile = gk.profile(stage(gk.trace(f, xs)), xs)

    def rows(path):
        return [row for row in profile.rows if row.name.rpartition("/")[0] == path]

    runs = {"": 1, "h/body": 20, "h/body/y/true": true.sum(), "h/body/y/false": (~true).sum()}
    for path, count in {**runs, "k/test": trips + 1, "k/body": trips}.items():
        assert {row.runs for row in rows(path)} == {count}
    assert [row.bytes_moved for row in rows("k/body")] == [trips * 2 * 256]
    assert [row.bytes_moved for row in rows("")] == [0, 0]
    (nonzero,) = (row for row in profile.rows if row.what.startswith("nonzero"))
    assert nonzero.bytes_moved == sum(64 + 8 * (x < 0).sum() for x in xs[~true])
    assert sum(step.seconds for step in profile.steps) == pytest.approx(profile.seconds)
    assert all(row.seconds > 0 for row in profile.rows) and "runs" in str(profile)


def test_a_loop_in_a_composite_has_rows():
    xs = np.zeros((3, 2), "float32")
    rows = gk.profile(gk.trace(in_composite(recurrence), xs, W), xs, W).rows
    runs = {row.name: row.runs for row in rows}
    assert (runs["out/h/body/y/false/z"], runs["out/h/body/y/true/log"]) == (3, 0)


@STAGES
@pytest.mark.parametrize("kind", ["scan", "while_loop", "gradient"])
def test_the_peak_of_a_loop_is_what_a_call_allocates(stage, kind):
    def body(c):
        wide = np.tanh(c[:, None] * np.ones(8, "float32"))
        return (wide @ np.ones((8, 8), "float32"))[:, 0] * 0.1

    def f(x):
        if kind == "scan":
            return gk.scan(lambda c, _: (body(c), c), x, length=12)
        return gk.while_loop(lambda s: s[0] < 12, lambda s: (s[0] + 1, body(s[1])), (0, x))[1].sum()

    x = np.ones(1 << 14, "float32")
    graph = gk.grad(gk.trace(f, x)) if kind == "gradient" else gk.trace(f, x)
    predicted = gk.profile(stage(graph), x).peak_bytes
    things = iter([stage(graph), stage(graph)])  # a plan's first call allocates its arenas
    assert peak_of(lambda: next(things)(x)) == pytest.approx(predicted, rel=0.15)


# diff


def changed(diff):
    return [repr(match) for match in diff.matches if match.kind != "kept"]


def test_an_edit_in_a_body_is_that_change():
    xs = gk.spec(("T", 2))
    ours, theirs = (gk.trace(lambda xs, w, k=k: recurrence(xs, w, k), xs, W) for k in (2.0, 3.0))
    diff = gk.diff(ours, theirs)
    assert changed(diff) == ["changed h/body/y/false/scaled (mul): 2.0 -> 3.0"]
    assert (diff["h"].kind, diff["h"].detail) == ("kept", "1 change inside")
    match = diff["h/body/y/false/scaled"]
    assert diff["scaled"] is diff[match.after[0]] is diff[match.before[0].outputs[0]] is match

    def every(graph):
        inner = [n for node in graph.nodes for region in node.regions for n in every(region)]
        return [*graph.nodes, *inner]

    assert sorted(map(id, every(theirs))) == sorted(id(n) for m in diff.matches for n in m.after)


def looping(step):
    def f(xs, a, b):
        h, ys = gk.scan(lambda c, x: step(c, x, a, b), xs[0], xs)
        return h, ys

    return gk.trace(f, gk.spec((3, 2)), W, W)


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (lambda c, x, a, b: (np.tanh(c * a) + b, x), []),
        (lambda c, x, a, b: (np.sin(c * a) + b, x), ["tanh -> sin"]),
        (lambda c, x, a, b: (np.tanh(c * a) + a, x), ["h/body/add: reads a in place of b"]),
        (lambda c, x, a, b: (np.tanh(c * a) + x, x), ["h/body/add: reads x in place of b"]),
        (lambda c, x, a, b: (np.tanh(c * b) + a, x), ["b in place of a", "a in place of b"]),
        (lambda c, x, a, b: (np.tanh(c * a) + b, c), ["h (scan): body: returns c in place of x"]),
        (lambda c, x, a, b: (np.exp(np.tanh(c * a)) + b, x), ["added h/body/exp"]),
    ],
)
def test_each_kind_of_edit_in_a_body(step, expected):
    found = changed(gk.diff(looping(lambda c, x, a, b: (np.tanh(c * a) + b, x)), looping(step)))
    assert len(found) == len(expected) and all(map(str.__contains__, found, expected))


def test_an_edit_in_a_loop_in_a_composite():
    xs = gk.spec((3, 2))
    ours, same, theirs = (gk.trace(in_composite(recurrence, k), xs, W) for k in (2.0, 2.0, 3.0))
    assert not changed(gk.diff(ours, same))
    assert "out/h/body/y/false/scaled (mul): 2.0 -> 3.0" in gk.diff(ours, theirs)["out"].detail


def test_a_renamed_size_is_no_change():
    def f(x, first):
        extra = x[x < 0].sum() if first else x.sum()
        picked = x[x > 0]
        count = picked.shape[0]
        h, _ = gk.scan(lambda c, v: (c + v * gk.ones(count) / count, None), picked, picked)
        return h, extra

    ours, theirs = (gk.trace(lambda x, first=first: f(x, first), W) for first in (False, True))
    assert str(ours["picked"].shape) != str(theirs["picked"].shape)
    diff = gk.diff(ours, theirs)
    assert {match.kind for match in diff.matches if match.before != diff["extra"].before} == {
        "kept",
        "added",
    }
    assert diff.counts["added"] == 3


def test_findings_and_diffs_still_open_in_the_explorer():
    xs = np.float32([[0, 0], [0, -9]])
    ours, theirs = (gk.trace(lambda xs, w, k=k: recurrence(xs, w, k), xs, W) for k in (2.0, 3.0))
    assert gk.find_nan(ours, xs, W).explore().selected == ("h/body/y/false/z",)
    assert "<svg" in gk.explore(gk.diff(ours, theirs)).to_svg()
