"""What Python makes of the stepper's place, and of a check at a step."""

import xml.etree.ElementTree as ET

import numpy as np
import pytest

import gkviz as gk


def program(a, b):
    h = gk.tanh(a)
    y = h * b
    return y, h + b


def stepped_to(step, show="graph", fn=program):
    explorer = gk.explore(fn, 2.0, 5.0)
    explorer._bench.set(["show"], show)
    explorer.view = "gradient"
    explorer.selected = explorer._frame["steps"][step]
    explorer._on_message(explorer, {"select": list(explorer.selected), "stepping": True}, [])
    return explorer


def pending(explorer):
    parts = ET.fromstring(explorer.to_svg()).iter()
    return " ".join("".join(p.itertext()) for p in parts if "gk-pending" in p.get("class", ""))


@pytest.mark.parametrize(
    ("show", "done", "to_come"),
    [
        ("graph", "h = tanh", "y = mul"),
        ("tape", "h = tanh", "y = h"),
        ("jacobian", "0.353", "0.07"),
    ],
)
def test_a_figure_is_of_the_step_on_show(show, done, to_come):
    explorer = stepped_to(0, show)
    assert "Step 1 of" in explorer.to_svg() and done in "".join(
        ET.fromstring(explorer.to_svg()).itertext()
    )
    assert to_come in pending(explorer) and done not in pending(explorer)
    explorer.selected = ()
    assert pending(explorer) == ""


@gk.composite
def square(x):
    return x * x


@square.gradient
def _(g, y, x):
    return g * x


@pytest.mark.parametrize("show", ["graph", "tape"])
@pytest.mark.parametrize(("op", "sign"), [(gk.tanh, "✓"), (square, "✗")])
def test_checking_a_rule_stays_at_its_step(show, op, sign):
    def loss(a, b):
        h = op(a)
        return h * b

    explorer = stepped_to(-1, show, loss)
    selected = explorer.selected
    with explorer._worker.in_turn():
        explorer._serve({"do": ["check", "node", "h"]})
    assert explorer.selected == selected
    assert sign in explorer._frame["banner"] and "gk-facts" in explorer._focus["card"]
    assert ("at fault" in explorer.to_svg()) == (sign == "✗" and show == "graph")


def test_a_finding_stays_while_the_program_is_the_same():
    bench = gk.explore(lambda x: np.sqrt(x).sum(), np.float32([0, 1]))._bench
    bench.check("find_nan")
    finding = bench.subject.finding
    bench.set(["training"], True)
    assert bench.subject.finding is finding and not finding.ok
    assert "at fault" in [row.flag for row in bench.navigator("run").view.table().rows]
    bench.set(["dtype", "x"], "float64")
    assert bench.subject.finding is None
