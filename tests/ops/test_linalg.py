import numpy as np
import pytest
import scipy.linalg as sl
import torch
from numpy import linalg as la

import gkviz as gk
from tests.ops.harness import Case, assert_matches, integers, normal, table
from tests.ops.numpy_checks import complex_normal, refusals
from tests.ops.scientific import assert_as_written, assert_slope, line, lines

A, TALL, WIDE, B, V = normal(3, 3), normal(5, 3), normal(3, 4), normal(3, 2), normal(3)
BATCH, Z, TALL_Z = normal(2, 3, 3), complex_normal(3, 3), complex_normal(4, 3)
# Not symmetric, so that it shows which triangle is read.
POSITIVE, POSITIVE_Z = BATCH / 3 + 3 * np.eye(3), Z / 3 + 3 * np.eye(3)
P = POSITIVE[0]
REAL_SPECTRUM, ROTATING = A / 4 + np.diag([1.0, 3, 6]), A / 4 + [[0, -2, 0], [2, 0, 0], [0, 0, 1]]
RANK_2, RANK_1 = normal(3, 2) @ normal(2, 3), np.outer(V, V + 1)


def whole(name, fn, oracle, *inputs, **checks):
    """A primitive, which goes through every stage."""
    checks = {"dtypes": ("float32",), "empty": False, "non_finite": False, "gradient": 1} | checks
    return Case(f"linalg.{name}", fn, oracle, list(inputs), **{"symbolic": False} | checks)


def projectors(v):
    """One for each column, which does not depend on its sign or its phase."""
    return v[..., :, None, :] * v.conj()[..., None, :, :]


def eigenspaces(a, *options):
    w, v = la.eigh(a, *options)
    return w, projectors(v)


def rank_one_terms(a):
    u, s, vh = la.svd(a, full_matrices=False)
    return s, u[:, :, None] * vh, projectors(u)


def left_null_space(factorize):
    return lambda a: projectors(factorize(a)[0])[..., a.shape[1] :].sum(-1)


def torch_rank_one_terms(a):
    u, s, vh = torch.linalg.svd(a, full_matrices=False)
    return s, u[:, :, None] * vh, projectors(u)


CASES = [
    whole("solve", la.solve, torch.linalg.solve, BATCH, B, symbolic=True, empty=True),
    whole("det", la.det, torch.linalg.det, BATCH, symbolic=True, empty=True),
    whole("qr", la.qr, torch.linalg.qr, WIDE, unknown_rank=False),
    whole("svd", rank_one_terms, torch_rank_one_terms, TALL_Z, unknown_rank=False),
    whole("pinv", la.pinv, torch.linalg.pinv, TALL, unknown_rank=False),
    line("linalg.inv", la.inv, BATCH),
    line("linalg.slogdet", la.slogdet, BATCH),
    line("linalg.cholesky", la.cholesky, POSITIVE + 3 * np.eye(3)),
    line("linalg.eigh", la.eigh, BATCH),
    line("linalg.eigvalsh", lambda a: la.eigvalsh(a, "U"), Z),
    line("linalg.eig", la.eig, ROTATING),
    line("linalg.eigvals", la.eigvals, Z),
    line("linalg.svdvals", la.svdvals, WIDE),
    line("linalg.lstsq", la.lstsq, TALL, normal(5, 2)),
    line("linalg.matrix_power", lambda a: [la.matrix_power(a, n) for n in (0, 5, -2)], BATCH),
    line("linalg.multi_dot", lambda *x: la.multi_dot(x), V, A, WIDE),
    line("linalg.cond", lambda a: [la.cond(a, p) for p in (None, -2, 1, "fro")], BATCH),
    line("linalg.matrix_rank", lambda a: la.matrix_rank(a, 1e-3), np.stack([RANK_1, RANK_2, A])),
    line("linalg.tensorsolve", lambda a, b: la.tensorsolve(a, b, (0,)), normal(6, 3, 2), B),
    line("linalg.tensorinv", la.tensorinv, normal(2, 3, 6)),
    line("linalg.trace", lambda a: la.trace(a, offset=1), BATCH),
    line("linalg.diagonal", lambda a: la.diagonal(a, offset=-1), BATCH),
    line("scipy.linalg.solve", lambda a, b: sl.solve(a, b, assume_a="pos"), P, V),
    line("scipy.linalg.solve_triangular", lambda a, b: sl.solve_triangular(a, b, 1, True), P, B),
    line("scipy.linalg.inv", lambda a: sl.inv(a), A),
    line("scipy.linalg.det", lambda a: sl.det(a), A),
    line("scipy.linalg.cholesky", lambda a: sl.cholesky(a), P),
    line("scipy.linalg.cho_factor", lambda a: np.tril(sl.cho_factor(a, True)[0]), P),
    line("scipy.linalg.cho_solve", lambda a, b: sl.cho_solve(sl.cho_factor(a), b), POSITIVE_Z, V),
    line("scipy.linalg.eigh", lambda a: projectors(sl.eigh(a)[1]), A),
    line("scipy.linalg.eigvalsh", lambda a, b: sl.eigvalsh(a, b, lower=False), Z, POSITIVE_Z),
    line("scipy.linalg.eig", lambda a: sl.eig(a), REAL_SPECTRUM),
    line("scipy.linalg.eigvals", lambda a: sl.eigvals(a), A),
    line("scipy.linalg.svd", lambda a: sl.svd(a), WIDE),
    line("scipy.linalg.svdvals", lambda a: sl.svdvals(a), TALL),
    line("scipy.linalg.qr", lambda a: [sl.qr(a, mode=mode) for mode in ("economic", "r")], TALL),
    line("scipy.linalg.lstsq", lambda a, b: sl.lstsq(a, b), TALL, normal(5)),
    line("scipy.linalg.pinv", lambda a: sl.pinv(a), WIDE),
    line("scipy.linalg.norm", lambda a: sl.norm(a, "nuc", (2, 0), True), BATCH),
    line("scipy.linalg.expm", lambda a: sl.expm(a), BATCH * [[[0.1]], [[3]]]),
]

PROGRAMS = {
    "solve for a vector, complex": (la.solve, Z, V),
    "solve with a batch on the right": (la.solve, A, BATCH),
    "inv, det and slogdet, complex": (lambda a: (la.inv(a), la.det(a), la.slogdet(a)), Z),
    "det of any rank": (la.det, np.stack([np.eye(3), RANK_2, RANK_1, 0 * A])),
    "det of a number": (la.det, A[:1, :1]),
    "cholesky, upper and complex": (lambda a: la.cholesky(a, upper=True), POSITIVE_Z),
    "eigh, upper": (lambda a: la.eigh(a, "U"), A),
    "eigh, complex": (eigenspaces, Z),
    "eig, real": (la.eig, REAL_SPECTRUM),
    "eig, complex": (la.eig, Z),
    "qr, tall and complex": (la.qr, TALL_Z),
    "qr, wide and complex": (la.qr, TALL_Z.T),
    "qr, complete": (lambda a: la.qr(a, "complete"), normal(2, 4, 3)),
    "qr, a plane left over": (left_null_space(lambda a: la.qr(a, "complete")), TALL),
    "qr, only r": (lambda a: la.qr(a, "r"), TALL),
    "svd, square": (la.svd, BATCH),
    "svd, tall": (lambda a: la.svd(a, False), TALL),
    "svd, wide and complex": (rank_one_terms, TALL_Z.T),
    "svd, a plane left over": (left_null_space(la.svd), complex_normal(5, 3)),
    "svd, hermitian": (lambda a: la.svd(a, hermitian=True), A),
    "lstsq, wide and complex": (la.lstsq, TALL_Z.T, V),
    "lstsq of low rank": (
        lambda a, b, y: la.lstsq(a @ b, y, 1e-10)[:3],
        TALL[:, :2],
        B.T,
        normal(5),
    ),
    "lstsq that drops much": (lambda a, b: la.lstsq(a, b, 0.6)[0], TALL * [1, 1, 0.2], normal(5)),
    "pinv, complex": (la.pinv, TALL_Z),
    "pinv, hermitian": (lambda a: la.pinv(a, hermitian=True), A),
    "pinv with equal singular values": (la.pinv, np.eye(4, 3)),
    "pinv that drops much": (lambda a: la.pinv(a, 0.6), TALL * [1, 1, 0.2]),
    "the 2-norm": (lambda a: la.norm(a, 2), TALL),
    "scipy's two matrices": (lambda a, b: [sl.eigh(a, b, lower=x) for x in (True, False)], A, P),
    "scipy's symmetric": (lambda a, b: sl.solve(a, b, True, assume_a="sym"), Z, B),
    "scipy's unit": (lambda a, b: sl.solve_triangular(a, b, "C", unit_diagonal=True), Z, V),
}

test_op = table(CASES)
test_values_and_two_derivatives = lines(CASES, PROGRAMS)


@pytest.mark.parametrize("a", [TALL, WIDE, A], ids=["tall", "wide", "square"])
def test_sizes_may_be_names(a):
    def fn(a):
        return la.qr(a), la.svd(a, False), la.pinv(a), la.lstsq(a, a[:, 0])[0], la.matrix_rank(a)

    graph = gk.trace(fn, gk.spec(("M", "N"), "float64"))  # which is larger is not known
    assert_matches(graph(a), fn(a))
    assert_slope(fn, graph, [a], seed=1)


@pytest.mark.parametrize("dtype", ["int32", "float32", "complex64"])
def test_dtypes_are_numpys(dtype):
    def fn(a):
        ours = la.solve(a, a[0]), la.inv(a), la.slogdet(a), la.cholesky(a), la.eigh(a), la.eig(a)
        return ours, la.svd(a), la.lstsq(a, a[0]), la.cond(a), la.matrix_power(a, 2)

    a = (integers(3, 3) + 5 * np.eye(3)).astype(dtype)
    assert_as_written(fn, a, order=0)
    assert gk.trace(lambda a: sl.det(a), a)(a).dtype == sl.det(a).dtype


def test_scipys_eigenvectors_have_scipys_signs():
    """They may flip with the smallest change in the matrix, so no difference can check them."""
    for options in ({}, {"subset_by_index": [1, 3]}, {"lower": False, "driver": "ev"}):
        assert_as_written(lambda a, o=options: sl.eigh(a, **o), normal(6, 6), order=0)


def test_results_have_numpys_fields():
    for name in ("eig", "eigh", "qr", "slogdet", "svd"):
        theirs, ours = getattr(la, name)(A), gk.trace(getattr(la, name), A)(A)
        assert (type(ours).__name__, ours._fields) == (type(theirs).__name__, theirs._fields)


def test_gk_linalg_has_all_of_numpys():
    assert set(la.__all__) - set(gk.linalg.__all__) == {"LinAlgError"}
    assert_matches(gk.linalg.solve(A, V), la.solve(A, V))


def gradient(fn, a):
    return gk.grad(gk.trace(lambda a: fn(a), a))(a)[1]["a"]


def test_repeated_values_leave_a_gradient():
    a = np.diag([2.0, 2, 5])
    for fn in (la.eigvalsh, la.eigvals, la.svdvals, lambda a: la.eigh(a)[0]):
        assert_matches(gradient(lambda a, fn=fn: np.sum(abs(fn(a)) ** 2), a), 2 * a)
    assert_as_written(lambda a: projectors(la.eigh(a)[1][:, -1:]), a, order=1)  # a lone vector
    assert np.isfinite(gradient(lambda a: abs(la.eigvals(a)).sum(), np.triu(np.ones((2, 2))))).all()


def test_a_null_vector_has_a_gradient():
    assert_as_written(lambda a: projectors(la.svd(a).Vh[-1:].T), np.eye(3, 4), order=1)


def test_nan_passes_through_the_gradient_of_det():
    assert np.isnan(gradient(la.det, A * np.nan)).all()


def test_the_condition_number_of_a_singular_matrix_is_infinite():
    assert_as_written(lambda a: [la.cond(a, p) for p in (1, 2)], np.zeros((2, 2)), order=0)


@pytest.mark.parametrize(
    ("fn", "problem"),
    [
        (lambda a: la.solve(a, a[0]), "singular"),
        (lambda a: la.inv(a), "singular"),
        (lambda a: la.cholesky(a), "not positive definite"),
        (lambda a: la.svd(a * np.nan), "does not converge"),
    ],
)
def test_a_failure_names_the_line(fn, problem):
    graph = gk.trace(fn, A)
    for runnable in (graph, gk.fuse(graph)):
        with pytest.raises(gk.GkvizError, match=rf"(?s){problem}.*test_linalg.py, line") as caught:
            runnable(np.ones((3, 3)))
        assert isinstance(caught.value, la.LinAlgError)


@pytest.mark.parametrize(
    ("fn", "a", "problem"),
    [
        (lambda a: la.svd(a).U[0, -1], TALL, "which columns complete"),
        (lambda a: la.qr(a, "complete").Q[0, -1], TALL, "which columns complete"),
        (lambda a: la.eigh(a)[1][1, 1].real, Z, "the phase"),
        (lambda a: la.svd(a).U[1, 1].real, Z, "the phase"),
    ],
)
def test_a_loss_that_reads_an_arbitrary_choice_has_no_gradient(fn, a, problem):
    with pytest.raises(gk.GkvizError, match=rf"(?s){problem}.*test_linalg.py, line"):
        gradient(fn, a)


def test_real_eigenvalues_are_guarded():
    if la.eigvals(REAL_SPECTRUM).dtype.kind == "f":
        with pytest.raises(gk.GkvizError, match="guard"):
            gk.trace(la.eigvals, REAL_SPECTRUM)(ROTATING)
    graph = gk.trace(la.eigvals, gk.spec((3, 3), "float64"))
    for a in (REAL_SPECTRUM, ROTATING):
        assert_matches(graph(a), la.eigvals(a).astype(complex))


def test_lstsq_has_residuals_only_at_full_rank():
    graph, b = gk.trace(la.lstsq, TALL, normal(5)), normal(5)
    assert_matches(graph(TALL * [1, 1, 0], b), la.lstsq(TALL * [1, 1, 0], b))


def test_a_saved_gradient_runs(tmp_path):
    def fn(a):
        return la.det(a) + la.svd(a[:2]).Vh[2, 0] + sl.eigh(a, subset_by_index=[0, 1])[1].sum()

    graph = gk.grad(gk.trace(fn, A))
    graph.save(tmp_path / "a.gkviz")
    assert_matches(gk.load(tmp_path / "a.gkviz")(A)[1]["a"], graph(A)[1]["a"])


test_bad_input = refusals(
    TALL,
    [
        (lambda a: la.inv(a), "must be square"),
        (lambda a: la.det(a[0]), "needs two axes"),
        (lambda a: la.solve(a[:3], a), "a row for each equation"),
        (lambda a: la.lstsq(a[None], a), "one matrix"),
        (lambda a: la.qr(a, "raw"), "mode='raw'"),
        (lambda a: la.eigh(a[:3], "X"), "names no triangle"),
        (lambda a: la.matrix_power(a[:3], 0.5), "integer"),
        (lambda a: la.multi_dot([a]), "chain"),
        (lambda a: sl.qr(a, pivoting=True), "pivoting"),
        (lambda a: sl.eigh(a[:3], subset_by_index=[0, 3]), "out of range"),
    ],
)
