"""A long program is shown by scope, and says what it leaves out."""

import re

import numpy as np
import pytest

import gkviz as gk
from tests.typeset.working import table_of


def blocks(x):
    for i in range(10):
        with gk.scope(f"block{i}"):
            for _ in range(10):
                x = x * 1.01
    return x


def chain(x):
    for _ in range(100):
        x = x * 1.01
    return x


@pytest.mark.parametrize("mode", ["reverse", "forward"])
@pytest.mark.parametrize("fn", [blocks, chain])
def test_each_op_is_shown_or_counted(fn, mode):
    tape = gk.tape(fn, 2.0, mode=mode)
    text, lines = str(tape), table_of(tape)[1]
    shown = sum(bool(re.fullmatch(r"x_\d+ = x(_\d+)? \* 1.01", formula)) for formula, _ in lines)
    folded = sum(map(int, re.findall(r"# (\d+) ops left out", text)))
    assert 30 <= shown <= 48
    assert shown + folded == 100
    assert f"{folded} of the 100 ops are left out" in text
    assert lines[-1][1] == [f"{1.01**100:.4g}"]


def test_a_folded_scope_has_its_values_and_its_jacobian():
    lines = dict(table_of(gk.tape(blocks, 2.0))[1])
    assert "x_1 = x * 1.01" in lines
    assert lines["x_100 = block9(x_90)"] == [f"{2 * 1.01**100:.4g}"]
    assert lines["x_90_bar = vjp(x_100, x_90, x_100_bar)"] == [f"{1.01**10:.4g}"]


def test_a_value_that_wrt_names_is_shown_although_it_is_in_a_fold():
    assert table_of(gk.tape(blocks, 2.0, wrt="x_95"))[1][-1] == (
        "x_95_bar = dx_100/dx_95",
        [f"{1.01**5:.4g}"],
    )


def test_a_long_loop_is_one_line_and_so_is_its_gradient():
    def power(x):
        return gk.scan(lambda c, _: (c * x, None), x, None, length=999)[0]

    tape = gk.tape(power, 1.0)
    assert "y = scan(x, x)  # its iterations left out" in str(tape)
    assert table_of(tape)[1][-2] == ("x_bar = vjp(y, x, y_bar)", ["1000"])


def test_a_loop_that_draws_numbers_keeps_them():
    def noisy(x):
        return gk.scan(lambda c, _: (c + gk.rand(()), None), x, None, length=3)[0]

    graph = gk.trace(noisy, np.float64(0))
    expected = graph(np.float64(0), key=gk.key(5))
    assert table_of(gk.tape(graph, 0.0, key=gk.key(5)))[1][1][1] == [f"{expected:.4g}"]
