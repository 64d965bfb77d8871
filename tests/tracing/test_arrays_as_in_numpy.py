"""The corners of NumPy's arrays: what is a view, what is a scalar, and what a function can reach.

The oracle is the same function on NumPy's arrays.
"""

import math
from collections import Counter, deque
from contextlib import suppress
from types import ModuleType

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
from numpy import zeros
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import gkviz as gk
from tests.ops.harness import assert_all_stages, normal

X, Y = normal(3, 4), np.array([2, 0, 2])
TABLE = normal(5, 4)
PAIR, UNREACHED = (TABLE, 1), deque([np.ones((2, 4))])
PROGRAMS = []


def program(fn):
    PROGRAMS.append(fn)
    return fn


def assert_as_in_numpy(fn):
    graph = gk.trace(fn, X, Y)
    for x in (X, X * 1.01):
        found, wanted = graph(x, Y), fn(x.copy(), Y.copy())
        for ours, numpys in zip(found, wanted, strict=True):
            np.testing.assert_allclose(ours, numpys, rtol=1e-12, strict=True)


@pytest.mark.parametrize(
    "made",
    [
        lambda x: x.conj(),
        lambda x: np.conj(x),
        lambda x: x.reshape(-1, copy=True),
        lambda x: x.flatten(),
        lambda x: x[:, 0].ravel(),
        lambda x: x.T.ravel(order="F"),
        lambda x: np.ravel([x]),
        lambda x: np.flip(axis=0, m=x),
        lambda x: np.array(x, copy=None, ndmin=3),
        lambda x: np.array(x, copy=np._CopyMode.IF_NEEDED),  # as SciPy does
        lambda x: np.asarray(x.T, order="C"),
        lambda x: np.ascontiguousarray(x[0, 0]),
        lambda x: np.astype(x, float, copy=False),
        lambda x: x.T.astype(float, order="C", copy=False),
        lambda x: np.einsum("ij->i", x),
        lambda x: np.diff(x, 0),
        lambda x: x.ravel("F"),
        lambda x: x.T.ravel("F"),
        lambda x: x.T.reshape(2, 6, order="F"),
        lambda x: np.rot90(x),
        lambda x: np.delete(x, [], 0),
        lambda x: x.flat[:3],
        lambda x: np.linalg.matrix_power(x[:, :3], 1),
        lambda x: np.array(x.sum()),
        lambda x: np.asarray(x.sum()),
        lambda x: np.zeros_like(x.sum()),
        lambda x: np.where(x[0, 0] > 0, x[0, 1], 0),
        lambda x: x[0, 0, ...].copy(),
        lambda x: x[0, 0].copy(),
        lambda x: x[x.argmax() % 3],
        lambda x: x[np.array(x.argmax() % 3)],
        lambda x: x[np.array(1)],
        lambda x: x[True],
        lambda x: gk.reshape(x, -1),
        lambda x: gk.cond(x.sum() < 100, lambda: x, lambda: -x),
    ],
)
def test_a_result_is_a_view_a_copy_or_a_scalar(made):
    def f(x, y):
        result = alias = made(x)
        result += 1
        return x, alias

    assert_as_in_numpy(f)


@program
def an_order_or_a_plain_operand_sets_the_layout(x, y):
    made = [np.array(x.T, order="C"), np.zeros_like(x.T, order="C"), x.T.copy(), x.T.copy("K")]
    made.append(x[0] * np.asfortranarray(TABLE))
    for array in made:
        array.reshape(-1)[1] = 9
    return made


@program
def a_copy_in_column_major_order_keeps_that_layout(x, y):
    columns = x.reshape(2, 6, order="F")
    columns.reshape(-1)[1] = 9
    columns.T.reshape(-1)[2] = 8
    return columns


@program
def flat_reads_and_writes_in_any_layout(x, y):
    x.T.flat[::5] += y
    z = x * 2
    z.flat = x[0, :2]
    z.flat[x.argmax()] = 7
    return x, z, sum(x.flat), x.flat[len(x.flat) - 1], x.flat != x[0, 0], x.flat > 0


@program
def flat_fills_an_array_and_is_numpys_own_until_then(x, y):
    square, ones = np.eye(3), np.empty(2)
    ones.flat = 1
    walk = square.flat
    facts = [next(walk), walk.index, np.sum(square.flat > 0), np.mean(square.flat), walk[4]]
    square.flat[::4] += x[0, :3]
    return square, x[0, :2] * ones * sum(facts)


@program
def grids_and_joined_ranges_can_be_filled(x, y):
    field, line = np.sin(np.mgrid[:3, :4][0]), np.r_[0.0, 1:4]
    field[0], line[1] = x[0], x[1, 1]
    return field, line, x[np.ogrid[: int(x.argmax()) % 3 + 1]]


@program
def an_int_repeats_a_list_and_an_array_scales_it(x, y):
    count = (x > 0).sum()
    return np.array([x[0, 0]] * count + count * [1]), count[None] * [1, 2], x[0, 0] * np.ones(2)


@program
def rarer_methods(x, y):
    row, kept = x[0], x.compress(y > 0, 0)
    row.partition(0)
    found = np.sort(row).searchsorted(y), np.array([0.0, 1]).searchsorted(y)
    return x[0, 0] * x.nbytes, kept, *found, (x > 0).choose([x, -x]), x.argpartition(1)[:, 1]


@program
def draws_around_traced_values(x, y):
    rng = np.random.default_rng(0)
    noisy = rng.normal(x, 0.1), rng.normal(scale=abs(x[0, 0])), rng.uniform(x[0], 9, size=(2, 4))
    return *noisy, rng.choice(x[0], 2, replace=False), x * rng.normal()


@program
def windows_see_later_writes(x, y):
    plain = np.zeros(4)
    ours, numpys = sliding_window_view(x, (2, 2)), as_strided(plain, (3, 2), (8, 8))
    x *= 2
    plain += x[0]
    return ours, numpys


@program
def an_array_is_filled_while_a_loop_runs_over_it(x, y):
    rows, chain, same = np.zeros((3, 4)), np.ones(4), np.zeros(2)
    for row in rows:
        row += x[0]
    for i, item in enumerate(chain):
        chain[(i + 1) % 4] = item * x[0, i]
    same.fill(x[0, 0])
    return rows, chain, same


@program
def traced_indices_into_plain_arrays(x, y):
    table, grid = np.arange(5.0), np.zeros((3, 4))
    grid[y[0]][1] = table[y[0]] * math.exp(table[1])
    return grid, TABLE[: y[0]]


@program
def rows_are_shuffled(x, y):
    rng = np.random.default_rng(0)
    np.random.seed(0)
    rng.shuffle(x, axis=1)
    np.random.shuffle(x)
    return x, rng.permutation(x)


@program
def writers_of_every_spelling(x, y):
    z = x + 0j
    z.imag = x
    z.real += 1
    x[:2, :2] = [[1, 0.1], [y[0], 0.1]]
    np.fill_diagonal(a=x, val=3)
    np.copyto(dst=x[2], src=x[0])
    np.divide.at(x, y, 3)
    return x, z


@program
def ints_are_keys_and_numbers(x, y):
    weight = {0: 1.0, 2: 5.0}.get(y[0], 0) * len(set(y)) * Counter(y)[2]
    return x * weight, x * math.sqrt(y[0]), np.linspace(y[0], y[1], 4)


@program
def questions_about_values(x, y):
    nested = [[x[0, 0], 0.1], [0.3, 1.7]]
    return x * np.isscalar(x.sum()) * np.ndim(nested) * np.shape([x, x])[2], np.max(nested)


@program
def a_function_is_known_by_its_identity(x, y, pool=np.max):
    return x * (pool is np.max), x * {np.mean: 2.0}[np.mean], x * SCALES[np.sum]


@program
def an_array_is_its_own_asarray(x, y):
    made = np.ones(4)
    return x * (np.asarray(made) is made), x * (np.asarray(TABLE) is TABLE)


@program
def the_test_of_a_loop_writes_to_its_own_copy(x, y):
    def goes_on(state):
        state[1][0] = 7
        return state[0] < 2

    return gk.while_loop(goes_on, lambda state: (state[0] + 1, state[1] * 2), (0, x))[1], x


class Layer:
    pool = np.max

    @staticmethod
    def forward(x):
        out = zeros(5)
        out += PAIR[0].dot(x[0])
        return out


@program
def classes_tuples_and_modules_are_reached(x, y):
    same = Layer.pool is np.max and np.concat is np.concatenate and PAIR[0] is TABLE
    return Layer.forward(x) * same, settings.weights.dot(x.T)


settings = ModuleType("settings")
settings.weights = normal(2, 4)
SCALES = {np.sum: 3.0}


@pytest.mark.parametrize("fn", PROGRAMS, ids=lambda fn: fn.__name__)
@pytest.mark.filterwarnings("error")
def test_it_gives_what_numpy_gives(fn):
    assert_as_in_numpy(fn)


def test_arrays_in_attributes_dicts_and_lists_take_traced_operands():
    class Model:
        def __init__(self):
            self.w, self.layers, self.known = TABLE, [{"b": TABLE[:3]}], TABLE[0]
            self.scales = {id(self.known): 2.0}

        def forward(self, x, y):
            h = self.layers[0]["b"].copy()
            h[0] = x[0] * self.scales[id(self.known)]
            return self.w.dot(h.T), self.w[y]

    model = Model()
    graph = gk.trace(model.forward, X, Y)
    assert_all_stages(graph, [X, Y - 1], model.forward(X, Y - 1))
    assert model.w is TABLE and type(model.layers[0]["b"]) is np.ndarray


def test_a_table_is_cut_to_a_symbolic_size():
    graph = gk.trace(lambda x: x + TABLE[: x.shape[0]], gk.spec(("T", 4), "float64"))
    assert_all_stages(graph, [X], X + TABLE[:3])


def test_an_array_from_an_earlier_trace_is_from_outside():
    cache = {}

    def f(x, y):
        return (cache.setdefault("table", np.arange(6.0).reshape(3, 2))[1:][y[0] - 1],)

    gk.trace(lambda x: x + len(cache.setdefault("table", np.arange(6.0).reshape(3, 2))), X)
    assert_as_in_numpy(f)


@pytest.mark.parametrize(
    "made",
    [
        lambda x: np.argwhere(x > 0),
        lambda x: np.delete(x, [1, 2], axis=1),
        lambda x: np.transpose([x[0], x[1]]),
        lambda x: scipy.linalg.cholesky(x @ x.T),
    ],
)
def test_a_layout_that_the_library_chooses_is_not_guessed(made):
    def f(x):
        result = made(x)
        result.ravel()[1] = 7
        return result

    with pytest.raises(gk.GkvizError, match="depends on its layout"):
        gk.trace(f, X)


def into_a_row_of_a_global(x, y):
    row = TABLE[y[0]]
    row += x[0]


def by_rounded_steps(x, y):
    np.multiply.at(y, [0, 0], 1.5)


def with_some_terms(x, y):
    np.add.reduce(x, 0, out=np.zeros(4), where=x[0] > 0)


def to_another_shape(x, y):
    x.shape = 4, 3


def through_flat(x, y):
    TABLE.flat[1] = x[0, 0]


def into_compiled_code(x, y):
    v = np.zeros(4)
    v[0] = x[0, 0]
    return UNREACHED[0].dot(v)


def into_a_solver(x, y):
    return scipy.optimize.brentq(lambda t: t - x[0, 0], -9, 9)


@pytest.mark.parametrize(
    ("fn", "pieces"),
    [
        (into_a_row_of_a_global, ["from outside the function", "row += x[0]"]),
        (by_rounded_steps, ["rounded to int64", "np.multiply.at(y"]),
        (with_some_terms, ["'where'", "np.add.reduce(x"]),
        (to_another_shape, ["x.shape = 4, 3", "x.reshape"]),
        (through_flat, ["from outside", ".flat[1]"]),
        (into_compiled_code, ["fails on a traced value", "UNREACHED[0].dot(v)", "np.dot"]),
        (into_a_solver, ["cut its gradient", "brentq"]),
    ],
)
def test_refusals(fn, pieces):
    with pytest.raises(gk.GkvizError) as caught:
        gk.trace(fn, X, Y)
    assert [piece for piece in pieces if piece not in str(caught.value)] == []


@pytest.mark.filterwarnings("ignore:the function has caught")
def test_a_caught_error_takes_back_only_its_own_nodes():
    def f(x, y):
        row = x[0]
        x += 1
        with suppress(gk.GkvizError):
            np.add(row, 1, out=UNREACHED[0][0])
        return row

    assert_all_stages(gk.trace(f, X, Y), [X, Y], X[0] + 1)


def test_going_another_way_than_numpy_is_warned_of():
    def catches(x):
        try:
            return x * float(x[0, 0])
        except Exception:
            return x

    with pytest.warns(UserWarning, match=r"has caught an error(?s:.*)float\(x\[0, 0\]\)"):
        gk.trace(catches, X)
    with pytest.warns(UserWarning, match=r"equals no other key(?s:.*)set\(x\[0\]\)"):
        gk.trace(lambda x: x * len(set(x[0])), X)
