"""Writing a file: all of it or nothing, and whatever the graph holds."""

import enum
import os
import stat
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gkviz as gk
from gkviz.ir.parameters import Unread
from tests.saved import programs
from tests.saved.checks import reopened
from tests.saved.programs import parameter

X = np.array([0.5, -1.0, 2.0])
LARGE = np.arange(2.0**20)


def summing(w):
    return gk.trace(lambda x: x * gk.sum(parameter("w", w)), X)


@pytest.fixture
def path(tmp_path):
    summing(LARGE).save(tmp_path / "m.gkviz")
    return tmp_path / "m.gkviz"


@pytest.mark.parametrize("name", ["layer", "step", "sizes", "own_ops_step", "draws", "imported"])
def test_every_field_comes_back(name, tmp_path):
    reopened(reopened(getattr(programs, name)(), tmp_path), tmp_path)


def test_a_plans_graph_comes_back(tmp_path):
    reopened(gk.fuse(gk.grad(programs.layer())).graph, tmp_path)


def test_one_graph_always_gives_the_same_bytes(tmp_path):
    programs.sizes().save(tmp_path / "a")
    programs.sizes().save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_unknown_sizes_are_new_in_each_loaded_graph(tmp_path):
    graph = gk.trace(lambda x, y: (x, y), *[gk.spec((None,))] * 2)
    graphs = (graph, reopened(graph, tmp_path), reopened(graph, tmp_path))
    assert len({value.type for each in graphs for value in each.inputs}) == 6


def test_parameters_are_read_only_to_run(path):
    gk.fuse(gk.grad(programs.layer()))  # so that no import is counted
    tracemalloc.start()
    plan = gk.fuse(gk.vjp(gk.load(path)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < LARGE.nbytes / 4
    assert_array_equal(plan.graph.parameters["w"], LARGE)


def test_views_are_stored_by_value_and_tied_weights_once(tmp_path):
    w = LARGE.reshape(2, -1).T[::-1]
    graph = gk.trace(lambda: (parameter("a", w), parameter("b", w)))
    assert_array_equal(reopened(graph, tmp_path)(), [w, w])
    assert (tmp_path / "graph.gkviz").stat().st_size < 1.1 * w.nbytes


@pytest.mark.parametrize("open_files_block", [False, True], ids=["posix", "windows"])
def test_saving_over_the_file_that_graphs_still_read_from(path, monkeypatch, open_files_block):
    refusals = [PermissionError()] * open_files_block

    def replace(*paths, real=os.replace):
        if refusals:
            raise refusals.pop()
        real(*paths)

    monkeypatch.setattr(os, "replace", replace)
    first, second = gk.load(path), gk.load(path)
    gk.vjp(first).save(path)
    third = gk.load(path)
    summing(-LARGE).save(path)
    assert_array_equal(gk.load(path).parameters["w"], -LARGE)
    path.unlink()
    for graph in (first, second, third):
        assert_array_equal(graph.parameters["w"], LARGE)


def test_a_file_changed_in_place_is_noticed(path, tmp_path):
    graph = gk.load(path)
    summing(-LARGE).save(tmp_path / "other.gkviz")
    path.write_bytes((tmp_path / "other.gkviz").read_bytes())
    with pytest.raises(gk.GkvizError, match=r"m\.gkviz is damaged"):
        graph(X)


@pytest.mark.parametrize("fault", [OSError(28, "No space left"), KeyboardInterrupt()], ids=repr)
@pytest.mark.parametrize("step", ["read", "fsync", "replace"])
def test_a_failure_leaves_the_old_file_and_nothing_else(path, monkeypatch, fault, step):
    def fail(*args):
        raise fault

    before, graph = path.read_bytes(), summing(X)
    if step == "read":
        graph.parameters.held["w"] = Unread(fail)
    else:
        monkeypatch.setattr(os, step, fail)
    with pytest.raises(gk.GkvizError if isinstance(fault, OSError) else KeyboardInterrupt):
        graph.save(path)
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == before


def test_permissions_and_links_are_kept(path):
    plain, link = path.with_name("plain"), path.with_name("Ссылка 1.GKVIZ")
    plain.touch()
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o600)
    link.symlink_to(path)
    summing(X).save(str(link))
    assert link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == 0o600
    assert_array_equal(gk.load(path)(X), 1.5 * X)


def test_places_that_cannot_be_saved_to(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for place, cause in [
        (tmp_path, "is a folder"),
        (tmp_path / "no" / "m.gkviz", "no folder"),
        (tmp_path / "m.ONNX", r"writes \.gkviz files"),
        (tmp_path / "pipe", "not a regular file"),
        (tmp_path / ("m" * 300), "cannot write"),
        (None, "not a path"),
    ]:
        with pytest.raises(gk.GkvizError, match=cause):
            summing(X).save(place)
    assert [entry.name for entry in tmp_path.iterdir()] == ["pipe"]


def test_what_needs_python_is_refused_before_anything_is_written(tmp_path):
    @gk.composite
    def by_shape(x):
        return x / x.shape[-1]

    @gk.composite
    def rule_by_shape(x):
        return -x

    rule_by_shape.gradient(lambda g, y, x: g / x.shape[-1])
    unranked = gk.spec(None, "float64")
    for graph in (
        gk.trace(by_shape, unranked),
        gk.trace(rule_by_shape, unranked),
        gk.vjp(gk.trace(gk.tanh, unranked), rules={"tanh": lambda g, y, x: g}),
    ):
        with pytest.raises(gk.GkvizError, match=r"(?s)cannot save .* needs the ranks.*Trace with"):
            graph.save(tmp_path / "m.gkviz")
    assert list(tmp_path.iterdir()) == []


def test_a_rule_given_for_one_call_stays_in_its_derived_gradient(tmp_path):
    step = gk.vjp(
        gk.trace(gk.composite(lambda x: gk.tanh(x)), X), rules={"tanh": lambda g, y, x: 7 * g}
    )
    assert_array_equal(reopened(step, tmp_path)(X, X)[1]["x"], 7 * X)


def test_a_users_op_may_have_a_built_in_name_and_any_attribute(tmp_path):
    class Mode(enum.Enum):
        FAST = 3

    @gk.composite
    def tanh(*xs, mode, **more):
        return {"sum": sum(xs) * mode.value + more["shift"]}

    tanh.gradient(lambda g, y, a, b, **attrs: (np.array([1.0, 2, 3]), 5))
    gk.trace(lambda a, b: tanh(a, b, mode=Mode.FAST, shift=1), X, X).save(tmp_path / "m.gkviz")
    loaded = gk.load(tmp_path / "m.gkviz")
    assert repr(loaded.nodes[0].attrs["mode"]) == "<Mode.FAST: 3>"
    y, gradients = gk.vjp(loaded)(X, X, {"sum": X})
    assert_array_equal([y["sum"], gradients["a"], gradients["b"]], [6 * X + 1, [1, 2, 3], [5] * 3])


def test_a_rule_on_complex_numbers_is_not_conjugated(tmp_path):
    square = gk.composite(lambda z: z * z)
    square.gradient(lambda g, y, z: g * z)
    z = X + 1j
    assert_allclose(gk.vjp(reopened(gk.trace(square, z), tmp_path))(z, z)[1]["z"], z * z)


def test_a_rule_that_raises_does_so_after_loading(tmp_path):
    @gk.composite
    def forward_only(x):
        return x + 1

    @forward_only.gradient
    def _(g, y, x):
        raise NotImplementedError("no gradient here")

    loaded = reopened(gk.trace(forward_only, X), tmp_path)
    assert_array_equal(loaded(X), X + 1)
    with pytest.raises(gk.GkvizError, match="no gradient here"):
        gk.vjp(loaded)


def test_rules_without_end_are_kept_to_the_sixth_order(tmp_path):
    @gk.composite
    def raised(x, *, n):
        return x**n

    raised.gradient(lambda g, y, x, *, n: g * n * raised(x, n=n - 1))
    graph = reopened(gk.trace(lambda x: raised(x, n=-1), 1.0), tmp_path)
    for want in (-1, 2, -6, 24, -120, 720):
        graph = gk.trace(lambda x, step=gk.grad(graph): step(x)[1]["x"], 1.0)  # noqa: B008
        assert graph(1.0) == want
    with pytest.raises(gk.GkvizError, match="6 orders"):
        gk.grad(graph)


def test_a_process_that_never_saw_the_code_uses_the_rule(tmp_path):
    gk.trace(lambda x: programs.wave(x), gk.spec("N", "float64")).save(tmp_path / "m.gkviz")
    code = (
        "import sys, gkviz as gk\n"
        "step = gk.fuse(gk.vjp(gk.load(sys.argv[1]).bind(N=1)))\n"
        "print(step([0.5], [1.0])[1]['x'][0], 'torch' in sys.modules or 'onnx' in sys.modules)"
    )
    command = [sys.executable, "-c", code, tmp_path / "m.gkviz"]
    gradient, imported = subprocess.check_output(command, text=True).split()
    assert (float(gradient), imported) == (pytest.approx(3 * np.sin(0.5)), "False")


def test_a_long_chain_needs_no_recursion(tmp_path):
    def chain(x):
        for _ in range(3 * sys.getrecursionlimit()):
            x = x + 1
        return x

    gk.trace(chain, X).save(tmp_path / "m.gkviz")
    assert_array_equal(gk.load(tmp_path / "m.gkviz")(X), chain(X))
