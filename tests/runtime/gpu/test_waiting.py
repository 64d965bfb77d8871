"""The host waits for the GPU only where it needs a value: once for all the indices of a call."""

import numpy as np
import pytest

import gkviz as gk
from tests.ops.harness import assert_matches, normal
from tests.runtime.gpu.checks import arrays_in, on_gpu

TABLE, IDS = normal(200, 3), np.array([0, -1, 7, 7] * 5)


def assigns(table, ids):
    table = table.copy()
    table[ids] = table[ids[::-1]] + gk.arange(20)[:, None]
    return table


def looks_up_twice(table, ids):
    return gk.tanh(table[ids] @ table.T)[:, ids].sum()


def counts_up(table, ids):
    """With a row other than the last, it never ends."""
    return gk.while_loop(lambda n: n < 3, lambda n: n + (table[ids[1], 0] == TABLE[-1, 0]), ids[0])


def graph_of(fn):
    graph = gk.trace(fn, TABLE, IDS)
    return gk.grad(graph) if fn is looks_up_twice else graph


@pytest.mark.parametrize(
    ("fn", "waits"),
    [
        (lambda table, ids: gk.dropout(gk.softmax(table @ table.T)).cumsum(0), 0),
        (looks_up_twice, 1),
        (assigns, 1),
        (lambda table, ids: gk.scan(lambda c, i: (c + table[i], None), table[0], ids)[0], 1),
        (lambda table, ids: gk.cond(ids[0] > 0, gk.exp, gk.sin, table), 1),
    ],
)
def test_how_often_a_call_waits(stand_in, transfers, fn, waits):
    graph, args = graph_of(fn), [stand_in.asarray(x) for x in (TABLE, IDS)]
    plan, want = gk.fuse(graph), arrays_in(graph(TABLE, IDS, key=gk.key(1)))
    for runnable in (graph, plan, plan):
        transfers.clear()
        results = arrays_in(runnable(*args, key=gk.key(1)))
        assert [way for way, _ in transfers].count("to_host") == waits
        assert_matches([x.get() for x in results], want, 1e-9)


@pytest.mark.parametrize("fn", [looks_up_twice, assigns, counts_up])
def test_a_bad_index_in_a_later_call_is_named_and_then_forgotten(cupy, fn):
    graph, bad = graph_of(fn), np.where(IDS < 0, 201, IDS)
    with pytest.raises(gk.GkvizError) as on_numpy:
        graph(TABLE, bad)
    for runnable in (graph, gk.fuse(graph)):
        for _ in range(2):
            assert_matches(on_gpu(cupy, runnable, [TABLE, IDS]), arrays_in(graph(TABLE, IDS)), 1e-9)
            with pytest.raises(type(on_numpy.value), match="index 201 is out of range for axis"):
                on_gpu(cupy, runnable, [TABLE, bad])


@pytest.mark.parametrize(
    "index",
    [np.int8(-4), np.uint8(3), np.uint64(2**64 - 1), np.int64(2**63 - 1), np.int64(-(2**63))],
)
def test_an_index_at_the_edge_of_its_dtype(cupy, index):
    args = np.arange(3.0), np.array([0, index], index.dtype)
    with pytest.raises(gk.GkvizError, match=f"index {index} is out of range"):
        on_gpu(cupy, gk.trace(lambda x, i: x[i], *args), args)


def test_a_bad_index_is_blamed_for_the_error_that_it_leads_to(cupy):
    args = np.stack([np.zeros((2, 2)), np.eye(2)]), np.array(2)
    graph = gk.trace(lambda x, i: np.linalg.inv(x[i]), gk.spec((2, 2, 2), "float64"), args[1])
    with pytest.raises(gk.GkvizError, match="index 2 is out of range"):
        on_gpu(cupy, graph, args)


def test_dropout_is_one_launch_and_a_key_from_the_host(stand_in, transfers, launched, monkeypatch):
    x, plan = stand_in.asarray(TABLE), gk.fuse(gk.trace(gk.dropout, TABLE))
    monkeypatch.setattr("tests.runtime.gpu.stand_in.Ufunc.__call__", None)
    monkeypatch.setattr(stand_in.ndarray, "copy", None, raising=False)
    transfers.clear()
    plan(x), plan(x)
    assert len(launched) == 2 and transfers == [("to_gpu", 8)] * 2
