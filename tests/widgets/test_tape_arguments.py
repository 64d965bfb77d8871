"""What `gk.tape` takes, and what it says of the rest."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import gkviz as gk
from tests.typeset.programs import baydin
from tests.typeset.working import table_of

GRAPH = gk.trace(baydin, 2.0, 5.0)


def power(x, n):
    return x if n == 1 else x * power(x, n - 1)


def repeated(x, n):
    for _ in range(n):
        x = x * x
    return x


@pytest.mark.parametrize(
    "call",
    [
        (baydin, 2, 5),
        (partial(baydin), 2, 5),
        (baydin, np.float32(2), np.array(5, np.float32)),
        (GRAPH, 2, 5),
        (gk.fuse(GRAPH), 2.0, 5.0),
        (gk.grad(GRAPH), 2.0, 5.0),
        (lambda x1, x2: x1.log() + x1 * x2 - x2.sin(), torch.tensor(2.0), torch.tensor(5.0)),
        (lambda x1, x2: jnp.log(x1) + x1 * x2 - jnp.sin(x2), jnp.array(2.0), jnp.array(5.0)),
    ],
)
def test_the_same_program_has_the_same_tape(call):
    assert table_of(gk.tape(*call)) == table_of(gk.tape(baydin, 2.0, 5.0))


def test_a_module_shows_the_gradients_of_what_it_trains():
    model, x = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)), torch.ones(1)
    model[1].requires_grad_(False)
    model(x).sum().backward()
    tape = gk.tape(model, x)
    assert "W1  # 0.weight" in str(tape)
    assert dict(table_of(tape)[1])["W1_bar"] == [f"[[{model[0].weight.grad.item():.4g}]]"]
    assert "W2_bar" not in str(tape)


def test_an_int_beside_other_inputs_is_fixed_and_the_tape_says_so():
    for tape in gk.tape(power, 2.0, 3), gk.tape(power, 2, 3, wrt="x"):
        assert table_of(tape)[1][-1][1] == ["12"]
        assert str(tape).endswith("so it has no derivative: n.")


def test_specs_give_formulas_and_shapes():
    text = str(gk.tape(lambda x, w: x @ w, gk.spec(("B", 3)), gk.spec((3, 2))))
    assert "w_bar = x.T @ y_bar" in text
    assert "B\N{MULTIPLICATION SIGN}2" in text
    assert "value" not in text


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        ((baydin, 2.0, 5.0), {"mode": "backward"}, "mode='backward' is not a mode"),
        ((baydin, 2.0, 5.0), {"wrt": "x3"}, "no value called 'x3'"),
        ((baydin, 2.0), {}, "missing a required argument: 'x2'"),
        ((GRAPH,), {}, "needs x1 and x2"),
        ((GRAPH, 2.0), {}, "without x2"),
        ((lambda x, i: x[i], np.ones(2), np.array(1)), {"wrt": "i"}, "i: int64.* has no gradient"),
        ((lambda x: x > 0, 1.0), {}, "no output to differentiate"),
        ((repeated, 2, 3), {}, "took x and n as floats"),
        ((lambda x: x @ x, np.ones((2, 3))), {}, "matmul cannot"),
        ((3.0,), {}, "gk.tape cannot show a float"),
    ],
)
def test_bad_input(call, options, message):
    with pytest.raises(gk.GkvizError, match=message):
        gk.tape(*call, **options)
