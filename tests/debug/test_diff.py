import random
from collections import Counter

import numpy as np
import pytest

import gkviz as gk
from tests.models import small, small_arguments, transformer_loss, transformer_params

X = gk.spec((4, 4))


def diffed(before, after):
    """The diff, once every node is seen to be in exactly one match."""
    diff = gk.diff(before, after)
    for graph, side in zip(diff.graphs, ("before", "after"), strict=True):
        assert Counter(n for m in diff.matches for n in getattr(m, side)) == Counter(graph.nodes)
        assert all(node in getattr(diff[node], side) for node in graph.nodes)
    return diff


def edits(diff):
    return [
        (m.kind, [n.op for n in m.before], [n.op for n in m.after])
        for m in diff.matches
        if m.kind != "kept"
    ]


def traced(before, after):
    return diffed(gk.trace(before, X), gk.trace(after, X))


def transformer():
    return gk.trace(transformer_loss, transformer_params(), gk.spec(("B", "T", 16)))


def test_an_expansion_splits_each_composite_into_its_own_parts():
    graph = transformer()
    expanded = gk.expand(graph)
    forth, back = diffed(graph, expanded), diffed(expanded, graph)
    for node in graph.nodes:
        parts = tuple(n for n in expanded.nodes if n.origin and n.origin.parent is node)
        assert forth[node].kind == ("split" if parts else "kept")
        assert back[node].kind == ("merged" if parts else "kept")
        assert not parts or forth[node].after == back[node].before == parts


def test_a_gradient_only_adds():
    graph = transformer()
    step = gk.grad(graph)
    diff = diffed(graph, step)
    assert {(n.stage, diff[n].kind) for n in step.nodes} == {
        ("forward", "kept"),
        ("backward", "added"),
    }
    again = diffed(step, gk.grad(graph, recompute="min_cut"))
    assert {kind for kind, *_ in edits(again)} == {"split"}


def test_two_traces_and_two_plans_of_one_function_are_all_kept():
    a, b = gk.grad(transformer()), gk.grad(transformer())
    for diff in (diffed(a, b), diffed(gk.fuse(a), gk.fuse(b))):
        assert edits(diff) == []
        assert all(m.before[0].name == m.after[0].name for m in diff.matches)


def test_simplification_merges_repeats_and_removes_dead_code():
    def model(x):
        gk.cos(x)
        return gk.sin(x) + gk.sin(x) * 1

    graph = gk.trace(model, X)
    assert sorted(edits(diffed(graph, gk.fuse(graph)))) == [
        ("merged", ["sin", "sin"], ["sin"]),
        ("removed", ["cos"], []),
        ("removed", ["mul"], []),
    ]


def test_changes_say_what_changed():
    def details(before, after):
        return [m.detail for m in traced(before, after).matches if m.kind == "changed"]

    assert details(lambda x: gk.tanh(x * 2), lambda x: gk.tanh(x * 3)) == ["2 -> 3"]
    assert details(lambda x: -gk.softmax(x, 0), lambda x: -gk.softmax(x, 1)) == ["axis: 0 -> 1"]
    assert details(lambda x: -gk.tanh(-x), lambda x: -gk.sin(-x)) == ["tanh -> sin"]
    assert "reads x in place of sin" in details(lambda x: gk.sin(x) - x, lambda x: x - gk.sin(x))[0]
    bodies = (gk.composite(body, name="f") for body in (lambda x: x * 2, lambda x: x * 3))
    assert details(*bodies) == ["its body differs"]
    graph = gk.trace(small, *small_arguments())
    assert diffed(graph, graph.bind(B=2))["h"].detail == "float32[B, 4] -> float32[2, 4]"


def test_renaming_changes_nothing():
    def before(x):
        a = gk.sin(x)
        b = gk.cos(x)
        return a * b

    def after(y):
        b = gk.sin(y)
        a = gk.cos(y)
        return b * a

    assert edits(traced(before, after)) == []


def test_a_name_that_moves_to_the_next_op_does_not_take_the_match_along():
    def before(x):
        h = gk.tanh(x @ x)
        h = gk.gelu(h)
        return h @ x

    def after(x):
        h = gk.gelu(x @ x)
        h = gk.sigmoid(h)
        return h @ x

    assert edits(traced(before, after)) == [("removed", ["tanh"], []), ("added", [], ["sigmoid"])]
    assert edits(traced(after, before)) == [("added", [], ["tanh"]), ("removed", ["sigmoid"], [])]


def test_an_op_with_new_attributes_is_found_between_two_rewrites():
    diff = traced(
        lambda x: gk.linear(gk.gelu(gk.linear(x, x)), x), lambda x: gk.gelu(x @ x.T, "tanh") @ x.T
    )
    rewritten = ("split", ["linear"], ["transpose", "matmul"])
    assert edits(diff) == [rewritten, ("changed", ["gelu"], ["gelu"]), rewritten]


def test_a_formula_replaced_by_an_op_is_merged():
    def by_hand(x):
        e = gk.exp(gk.tanh(x))
        return (e / e.sum(-1, keepdims=True)) @ x

    diff = traced(by_hand, lambda x: gk.softmax(gk.tanh(x)) @ x)
    assert edits(diff) == [("merged", ["exp", "sum", "div"], ["softmax"])]
    assert "merged 3 ops (exp, sum and div) -> softmax" in repr(diff)
    assert "2 kept and 1 merged (3 ops → 1)" in repr(diff)


def test_an_inserted_layer_does_not_shift_the_others():
    def model(params, x):
        for w in params.values():
            h = x @ w
            x = gk.tanh(h)
        return x

    before, after = (gk.trace(model, dict.fromkeys(names, X), X) for names in ("abc", "axbc"))
    diff = diffed(before, after)
    assert sorted(edits(diff)) == [("added", [], ["matmul"]), ("added", [], ["tanh"])]
    assert diff[after.readers[after["params.x"]][0]].kind == "added"


@pytest.mark.parametrize("seed", range(20))
def test_scattered_edits_of_a_chain_with_made_up_names_are_found(seed):
    rng = random.Random(seed)
    steps = [rng.choice([gk.sin, gk.tanh, lambda x: x + 1, lambda x: x * x]) for _ in range(60)]
    places = [rng.randrange(start, start + 8) for start in (2, 17, 32, 47)]
    longer = list(steps)
    for place in reversed(places):
        longer.insert(place, rng.choice([gk.exp, lambda x: x + 2]))

    def chain(functions):
        def model(x):
            results = [x]
            for function in functions:
                results.append(function(results[-1]))
            return results[-1]

        return model

    assert [e[0] for e in edits(traced(chain(steps), chain(longer)))] == ["added"] * 4
    assert [e[0] for e in edits(traced(chain(longer), chain(steps)))] == ["removed"] * 4


def test_unrelated_and_empty_graphs():
    diffed(transformer(), gk.grad(gk.trace(small, *small_arguments())))
    assert edits(traced(lambda x: x, gk.sin)) == [("added", [], ["sin"])]
    assert traced(lambda x: x, lambda x: x).matches == ()


def test_bad_arguments_are_refused():
    with pytest.raises(gk.GkvizError, match="takes a Graph or a Plan"):
        gk.diff(np.ones(3), np.ones(3))
    with pytest.raises(gk.GkvizError, match="Did you mean 'tanh'"):
        traced(gk.tanh, gk.sin)["tan"]


@pytest.mark.parametrize(
    "other",
    [
        lambda x: gk.cumsum(x, 1) * np.ones((40, 40), "float32"),
        lambda x: gk.cumsum(x, 0) * (1 + np.pad(np.ones((2, 2), "float32"), 19)),
    ],
)
def test_a_composite_that_differs_deep_in_its_body_has_changed(other):
    bodies = lambda x: gk.cumsum(x, 0) * np.ones((40, 40), "float32"), other
    graphs = (gk.trace(gk.composite(body, name="mine"), gk.spec((40, 40))) for body in bodies)
    assert [match.detail for match in gk.diff(*graphs).matches] == ["its body differs"]
