"""Working through a printed tape as a reader would, each line from those above it."""

import ast
import contextlib
import re
from functools import partial

import numpy as np
import scipy.special

import gkviz as gk
from gkviz.ir.registry import FUNCTIONS, OPS

NUMPY = {name: getattr(np, name) for name in ["sin", "cos", "tanh", "exp", "log", "sqrt", "abs"]}
NUMPY |= {name: getattr(np, name) for name in ["sign", "where", "sum", "mean", "max", "stack"]}
NUMPY |= {name: getattr(np, name) for name in ["zeros", "ones", "outer", "transpose", "maximum"]}
NUMPY |= {
    "reshape": lambda x, shape: np.reshape(x, shape),
    "broadcast_to": lambda x, shape: np.broadcast_to(x, shape),
    "cast": lambda x, dtype: np.asarray(x).astype(dtype),
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": scipy.special.expit,
    "softmax": lambda x, axis=-1: scipy.special.softmax(x, axis),
    "inf": np.inf,
    "nan": np.nan,
}


class Variables(dict):
    """Beyond NumPy's functions, a name is that of an op."""

    def __missing__(self, name):
        if name in NUMPY:
            return NUMPY[name]
        if name not in OPS:
            raise KeyError(name)
        return partial(call, name)


def call(name, *operands, **attrs):
    """As a user calls it, or else as the op is defined."""
    with contextlib.suppress(KeyError, gk.GkvizError):
        return FUNCTIONS[name](*operands, **attrs)
    attrs |= {"dtype": np.dtype(attrs["dtype"])} if "dtype" in attrs else {}
    return OPS[name](*operands, **({"axis": 0} if name == "concat" else {}) | attrs)


def figure_of(text):
    numbers = re.sub(r"\bnan\b", "1e999-1e999", text).replace("inf", "1e999")
    return np.array(eval(numbers, {}))


def assert_figure(value, text, line):
    value = np.asarray(value)
    if text.startswith("norm "):
        value, text = np.linalg.norm(value.ravel()), text.removeprefix("norm ")
    elif text.endswith(" true"):
        value, text = value.sum(), text.removesuffix(" true")
    elif " to " in text:
        value, text = [value.min(), value.max()], text.replace(" to ", ",")
    elif text == "empty":
        value, text = value.size, "0"
    found, printed = np.asarray(value) + 0.0, figure_of(text) + 0.0
    np.testing.assert_allclose(found, printed, rtol=1e-3, atol=1e-9, err_msg=line)


def table_of(tape):
    """The headings of the columns of derivatives, and each formula with its figures."""
    rows = [re.split(r"\s{3,}", line.strip()) for line in str(tape).splitlines()[2:]]
    is_forward = "tangent" in rows[0]
    heading = rows[0] if is_forward else next(row for row in rows if row[0] == "backward")
    columns = heading[heading.index("tangent") + 1 :] if is_forward else heading[1:]
    columns = [column for column in columns if column != "shape"]
    lines, is_backward = [], False
    for row in rows[1:]:
        is_backward |= row[0] == "backward"
        if len(row) < 2 or row[0] == "backward":
            continue
        split = len(row) - len(columns) - 1
        if is_backward:
            lines.append((row[0], row[-len(columns) :]))
        elif is_forward and split >= 0 and re.match(r"\w+_dot\b", row[split]):
            lines += [(row[0], [row[split - 1]] * len(columns))] * bool(split)
            lines.append((row[split], row[split + 1 :]))
        else:
            lines.append((row[0], [row[-1]] * len(columns)))
    return columns, [(formula.partition("  #")[0], figures) for formula, figures in lines]


def work_through(tape, **given):
    """Check every figure, from the inputs and each column's heading alone. Gives the variables."""
    columns, lines = table_of(tape)
    return [_sweep(heading, i, lines, given) for i, heading in enumerate(columns)]


def _sweep(heading, column, lines, given):
    variables = Variables({name: np.asarray(x) for name, x in given.items()})
    for formula, figures in lines:
        statement = ast.parse(formula).body[0]
        name = re.match(r"\w+(, \w+)*", formula)[0]
        if isinstance(statement, ast.Expr) and name not in variables:
            if name.endswith(("_dot", "_bar")):  # a seed, which the heading gives
                variables[name] = np.zeros(np.shape(variables[name[:-4]]))
                if re.match(rf"{name}\b", heading):
                    exec(re.sub(r"^(\w+) =", r"\1[...] =", heading), {}, variables)
            else:  # a constant
                variables[name] = figure_of(figures[column])
        elif not re.search(r"= d\w+/d\w+$", formula):
            with np.errstate(all="ignore"):
                exec(formula, {"__builtins__": {}}, variables)
        for each, figure in zip(name.split(", "), figures[column].split("; "), strict=True):
            held = np.array(variables[each])  # a copy, so that `+=` changes no other
            variables[each] = np.array(held + 0.0) if "_bar" in each else held
            assert_figure(variables[each], figure, formula)
    return variables
