import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gkviz as gk
from tests.ops.harness import Case, integers, normal, table
from tests.ops.numpy_checks import assert_as_in_numpy, complex_normal, refusals


def einsum(equation, *shapes, make=normal):
    return Case(
        "einsum",
        lambda *xs: np.einsum(equation, *xs),
        lambda *xs: torch.einsum(equation, *xs),
        [make(*shape, seed=i) for i, shape in enumerate(shapes)],
        label=equation,
    )


CASES = [
    einsum("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
    einsum("...ij, ...jk", (2, 1, 3, 4), (5, 4, 6)),
    einsum("iji->j", (3, 2, 3)),
    einsum("i,j->ji", (3,), (4,)),
    einsum("ia,jb,ab", (2, 3), (4, 5), (3, 5)),
    einsum("ij,j", (2, 3), (3,), make=complex_normal),
    einsum("ij,kj->k", (2, 3), (4, 3), make=integers),
    Case("einsum", lambda x: gk.einsum("i->", x), torch.sum, [np.int8([100, 100])], label="int8"),
]

test_op = table(CASES)

SIZES = {"a": 2, "B": 3, "c": 4, "d": 1, "e": 0}


@st.composite
def problems(draw):
    """An equation, and operands for it in which any label or `...` may need broadcasting."""
    terms, arrays = [], []
    for seed in range(draw(st.integers(1, 4))):
        letters = draw(st.lists(st.sampled_from("aaBBccde"), max_size=3))
        stretched = draw(st.sampled_from(["", *SIZES]))
        shape = [1 if letter == stretched else SIZES[letter] for letter in letters]
        if draw(st.booleans()):
            place = draw(st.integers(0, len(letters)))
            letters.insert(place, "...")
            shape[place:place] = draw(st.sampled_from([[], [1], [3], [2, 1], [2, 3]]))
        terms.append("".join(letters))
        arrays.append(np.asarray(normal(*shape, seed=seed)))
    equation = ",".join(terms)
    if draw(st.booleans()):
        kept = [letter for letter in SIZES if letter in equation and draw(st.booleans())]
        equation += "->" + "".join(draw(st.permutations([*kept, "..."])))
    return equation, arrays


@given(problems())
def test_any_equation_matches_numpy(problem):
    equation, arrays = problem
    assert_as_in_numpy(lambda *xs: np.einsum(equation, *xs), *arrays)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: np.einsum(x, [0, ..., 1], x, [1, ..., 27], [27, ..., 0]),
        lambda x: np.einsum(x, [1, 0, 1]),
        lambda x: np.einsum(",ijk->k", 2.0, x, optimize=True),
    ],
)
def test_options_match_numpy(fn):
    assert_as_in_numpy(fn, normal(3, 2, 3))


def test_two_names_for_one_label_may_broadcast():
    specs = [gk.spec(("N", "K"), "float64"), gk.spec("M", "float64")]
    for size in (1, 3):
        arrays = normal(2, 3), normal(size)
        assert_as_in_numpy(lambda a, b: np.einsum("ij,j", a, b), *arrays, specs=specs)


def test_it_is_one_node_that_expands_to_a_matmul():
    graph = gk.trace(lambda a, b: gk.einsum("ij,kj->ik", a, b), normal(2, 3), normal(4, 3))
    assert [node.op for node in graph.nodes] == ["einsum"]
    assert [node.op for node in gk.expand(graph).nodes] == ["transpose", "matmul"]


def test_a_chain_never_forms_an_outer_product():
    x = gk.spec((9, 9))
    graph = gk.expand(gk.trace(lambda *xs: gk.einsum("ia,jb,ab->ij", *xs), x, x, x))
    assert {node.outputs[0].shape for node in graph.nodes} == {(9, 9)}


test_bad_input = refusals(
    normal(2, 3),
    [
        (lambda x: gk.einsum("i1->i", x), "not an equation"),
        (lambda x: gk.einsum("ij,jk", x), "for 2 operands, not 1"),
        (lambda x: gk.einsum("ijk...", x), "does not fit"),
        (lambda x: gk.einsum("ij->ii", x), "cannot have this 'i'"),
        (lambda x: gk.einsum("ij->k", x), "cannot have this 'k'"),
        (lambda x: gk.einsum("i...->i", x), "leaves out"),
        (lambda x: gk.einsum("ii", x), "labelled 'i' differ"),
        (lambda x: gk.einsum("ij,jk", x, x), "'j' stands for both 3 and 2"),
        (lambda x: gk.einsum(x, "ij"), "equation first"),
        (lambda x: gk.einsum("ij", x, optimize=["einsum_path", (0,)]), "not supported"),
    ],
)
