"""The MathML means what the text does, to a reader who sees no grouping but the printed one."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gkviz as gk
from gkviz.typeset.expressions import Apply, Number, Symbol
from gkviz.typeset.mathml import as_mathml
from gkviz.typeset.text import as_text
from tests.typeset.programs import baydin, network, network_arrays

MINUS, TIMES = "\N{MINUS SIGN}", "\N{MULTIPLICATION SIGN}"
PYTHON = {MINUS: "-", "·": "*", TIMES: "*", "ln": "log"}
CHILDREN = {"mfrac": 2, "msub": 2, "msup": 2, "msubsup": 3, "mover": 2}


def read(element):
    """As Python. A row adds no brackets, as it shows none."""
    parts = list(map(read, element))
    match element.tag:
        case "mfrac":
            return f"[({parts[0]})/({parts[1]})][0]"
        case "msqrt":
            return f"sqrt({''.join(parts)})"
        case "msub":
            return "".join(parts)
        case "msup" | "msubsup":
            return f"{''.join(parts[:-1])}**({parts[-1]})"
        case "mspace":
            return " "
    return PYTHON.get(element.text, element.text) or "".join(parts)


LEAVES = st.sampled_from([Symbol("a"), Symbol("x1"), *map(Number, ["2", "-1.5", "2.5e-05"])])


def larger(parts):
    binary = st.tuples(
        st.sampled_from(["add", "sub", "mul", "div", "pow"]), st.tuples(parts, parts)
    )
    unary = st.tuples(st.sampled_from(["neg", "sqrt", "exp", "cos", "log"]), st.tuples(parts))
    return (binary | unary).map(lambda pair: Apply(*pair))


def value_of(formula, variables):
    if isinstance(formula, Apply):
        names = {"sub": "subtract", "mul": "multiply", "div": "divide", "neg": "negative"}
        operands = [value_of(x, variables) for x in formula.operands]
        return getattr(np, names.get(formula.op, formula.op))(*operands)
    return variables[formula.name] if isinstance(formula, Symbol) else np.float64(formula.text)


@settings(max_examples=300)
@given(st.recursive(LEAVES, larger, max_leaves=6))
def test_brackets_stand_wherever_they_are_needed(formula):
    variables = {"a": np.float64(0.7), "x1": np.float64(1.9), "e": np.e, "f": np.float64}
    variables |= {name: getattr(np, name) for name in ["sqrt", "exp", "cos", "log"]}
    typeset = read(ElementTree.fromstring(as_mathml(formula)))
    # A function with no brackets takes all of the product after it.
    typeset = re.sub(r"(cos|log) ((?:[\w.*]|\(-?\d\))+)", r"\1(\2)", typeset)
    with np.errstate(all="ignore"):
        expected = value_of(formula, variables)
        for code in typeset, as_text(formula):
            floats = re.sub(r"(?<![\w\[])\d[\d.]*(e-\d+)?", r"f(\g<0>)", code)
            np.testing.assert_allclose(eval(floats, variables), expected, 1e-9, 1e-12, err_msg=code)


def tree_of(tape):
    markup = re.sub("<style>.*?</style>|<br>", "", tape._repr_html_(), flags=re.S)
    return ElementTree.fromstring(markup)


@pytest.mark.parametrize(
    ("mode", "mark"), [("reverse", "\N{MACRON}"), ("forward", "\N{DOT ABOVE}")]
)
def test_a_tape_is_well_formed_and_needs_nothing_from_elsewhere(mode, mark):
    tape = gk.tape(network, *network_arrays(), mode=mode)
    tree = tree_of(tape)
    assert {accent[1].text for accent in tree.iter("mover")} == {mark}
    assert [x.tag for x in tree.iter() if CHILDREN.get(x.tag, len(x)) != len(x)] == []
    assert not re.search("<script|@font-face|@import|url\\(|http", tape._repr_html_())


def test_the_table_has_the_figures():
    cells = [cell.text for cell in tree_of(gk.tape(baydin, 2.0, 5.0)).iter("span")]
    assert {"11.65", "5.5", "1.716"} < set(cells)


def test_names_stay_text():
    name = "<img src=x>&$θ"

    def fn(**given):
        with gk.scope("<b>"):
            return np.sin(given[name])

    tree = tree_of(gk.tape(fn, **{name: np.ones(9)}))
    assert {"img", "b"}.isdisjoint(element.tag for element in tree.iter())
    assert {name, "<b>"} < {element.text for element in tree.iter()}
