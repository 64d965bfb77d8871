"""The Types view, with real NumPy as the oracle for what NumPy would give."""

import numpy as np
import pytest

import gkviz as gk
from tests.views.test_run_view import words


def types_view(thing, *args):
    return gk.explore(thing, *args)._bench.navigator("types").view


def flags(view):
    return {row.cells[0]: row.flag for row in view.table().rows if row.flag}


def attention(q, k):
    scores = q @ k.T / np.sqrt(q.shape[-1])
    return scores


@pytest.mark.parametrize("width", [64, "D"])
def test_a_numpy_scalar_that_would_widen_is_flagged_and_counted(width, tmp_path):
    graph = gk.trace(attention, *[gk.spec((4, width))] * 2)
    graph.save(tmp_path / "attention.gkviz")
    assert attention(*np.ones((2, 4, 64), "float32")).dtype == "float64"
    for thing in (graph, gk.load(tmp_path / "attention.gkviz")):
        view = types_view(thing)
        assert flags(view) == {"scores": "float64 in NumPy"}
        assert "NumPy would differ at 1 value" in view.summary()


def test_a_python_float_is_weak_in_numpy_too():
    assert not flags(types_view(lambda q: q * q.shape[0] ** -0.5, gk.spec("D")))


DTYPES = ["bool", "int8", "uint8", "int32", "int64", "float16", "float32", "float64", "complex64"]
SCALARS = [2, 0.5, True, np.float64(2), np.float32(2), np.int64(2), np.int8(2)]
UNARY = [np.exp, np.sqrt, np.abs, np.cumsum, np.transpose, np.sum, np.mean, np.var, np.linalg.norm]
BINARY = [np.add, np.multiply, np.divide, np.maximum, np.hypot, np.less, np.power]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(40))
def test_the_rows_flagged_are_those_where_numpy_gives_another_dtype(seed):
    rng, in_numpy = np.random.default_rng(seed), []

    def pick(options):
        return options[rng.integers(len(options))]

    def program(*values):
        values, results = list(values), []
        while len(results) < 8:
            operands = [pick(values)]
            if (function := pick(UNARY + BINARY * 2)) in BINARY:
                operands.insert(rng.integers(2), pick(pick([values, SCALARS])))
            arrays = [x if np.isscalar(x) else np.ones(x.shape, x.dtype) for x in operands]
            try:
                dtype, result = function(*arrays).dtype, function(*operands)
            except (TypeError, gk.GkvizError):
                continue
            if all(result is not x for x in operands):
                in_numpy.append(dtype)
                results.append(result)
                values += [result] * (result.shape == (3,))
        return results

    graph = gk.trace(program, *(gk.spec(3, pick(DTYPES)) for _ in range(3)))
    pairs = zip(graph.outputs, in_numpy, strict=True)
    wanted = {value.name: f"{dtype} in NumPy" for value, dtype in pairs if dtype != value.dtype}
    view = types_view(graph)
    shown = {name: flag.split(", ")[-1] for name, flag in flags(view).items() if "NumPy" in flag}
    assert shown == wanted
    assert (f"NumPy would differ at {len(wanted)} value" in " ".join(view.summary())) == bool(
        wanted
    )


def test_each_result_of_an_op_has_its_own_flag_and_reason():
    pair = gk.composite(lambda x: (gk.argmax(x), x.astype("float64")), name="pair")
    view = types_view(pair, gk.spec(3))
    assert flags(view) == {view.graph.outputs[1].name: "float32 → float64"}
    card = words(view.focus(["pair"]).card)
    assert "Why int64" in card
    assert "Why float64" in card


def test_changing_the_input_that_a_dtype_comes_from_changes_it():
    def scaled(scale, x):
        y = gk.tanh(scale * x)
        return y

    bench = gk.explore(scaled, gk.spec(()), gk.spec(3))._bench
    card = words(bench.navigator("types").view.focus(["y"]).card)
    assert "The float32 comes from the input x." in card
    bench.set(["dtype", "x"], "float16")
    assert flags(bench.navigator("types").view)["y"] == "was float32"
