"""The Summary view: its table, and how that goes with the picture."""

import json
import xml.etree.ElementTree as ET

import numpy as np
import pytest
import torch
from torch import nn

import gkviz as gk
from tests.views.test_run_view import words


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(50, 8), nn.Linear(8, 50, bias=False)
        self.mlp = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 8), nn.Tanh())
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.mlp(self.embed(tokens)))


@pytest.fixture(scope="module")
def tied():
    with torch.device("meta"):
        return gk.from_torch(Tied(), torch.zeros(3, dtype=torch.long))


def summary_of(*args):
    explorer = gk.explore(*args)
    explorer.view = "summary"
    return explorer


def lines(explorer):
    return list(ET.fromstring(explorer._panes[0]["board"]).find(".//tbody"))


def cells(line):
    return ["".join(cell.itertext()).lstrip("▾▸") for cell in line]


def table(explorer):
    return {name: rest for name, *rest in map(cells, lines(explorer))}


def marked(explorer):
    keys = explorer._focus["rows"]
    return [cells(x)[0] for x in lines(explorer) if json.loads(x.get("data-row")) in keys]


def fold(explorer, name):
    (line,) = (each for each in lines(explorer) if cells(each)[0] == name)
    explorer._serve({"toggle": json.loads(line.find(".//*[@aria-expanded]").get("data-toggles"))})


def test_the_table_has_each_modules_costs_with_no_weights(tied):
    explorer = summary_of(tied)
    rows = table(explorer)
    assert rows["embed"][:4] == ["Embedding", "[3, 8]", "400", ""]
    assert rows["mlp"][:5] == ["Sequential", "[3, 8]", "280", "1.54 k", "576 B"]
    assert rows["mlp.0"][:4] == ["Linear", "[3, 16]", "144", "768"]
    assert rows["head"][:4] == ["Linear", "[3, 50]", "tied to embed", "2.4 k"]
    headline = "680 parameters, 2.66 KiB · 3.94 kFLOP forward, 7.87 kFLOP backward"
    assert words(explorer._frame["summary"]).startswith(headline)
    assert ("mlp.1", "Tanh", "") in explorer._bench.navigator("summary").view.index()
    assert "tied to embed" in explorer.to_svg()


def test_rows_fold_with_the_picture_and_share_its_selection(tied):
    explorer = summary_of(tied)
    fold(explorer, "mlp")
    assert "mlp.0" not in table(explorer) and "[3, 16]" not in explorer._panes[0]["svg"]
    explorer.selected = "mlp"
    assert marked(explorer) == ["mlp"] and "mlp.0" not in table(explorer)
    explorer.selected = next(node.name for node in tied.nodes if node.op == "tanh")
    assert marked(explorer) == ["mlp.1"]
    fold(explorer, "mlp")
    assert marked(explorer) == ["mlp"]
    explorer.selected, explorer.view = "mlp", "graph"
    assert "tanh" in words(explorer._focus["card"])


def test_repeated_blocks_are_one_row_and_those_inside_it_have_their_totals():
    def stack(x, weights):
        for index, (a, b) in enumerate(weights):
            with gk.scope(f"block{index}"):
                with gk.scope("up"):
                    h = gk.tanh(x @ a)
                with gk.scope("down"):
                    h = gk.tanh(h @ b)
                x = x + h * 2
        return x

    explorer = summary_of(stack, gk.spec((1, 5)), [(gk.spec((5, 2)), gk.spec((2, 5)))] * 8)
    explorer.selected = "block3.up"
    rows = table(explorer)
    assert rows["block0 to block7"][:4] == ["8 \N{MULTIPLICATION SIGN} block", "[1, 5]", "", "320"]
    assert rows["up"][1:5] == ["[1, 2]", "", "160", "128 B"]
    assert rows["16 other ops"][4] == "320 B" and marked(explorer) == ["up"]
    assert "20 FLOP ·" in words(explorer._focus["card"])
    explorer.selected = "block5"
    assert marked(explorer) == ["block0 to block7"]


def test_sizes_are_formulas_until_they_are_bound():
    def layer(x, w):
        h = x @ w
        return gk.sum(h)

    explorer = summary_of(layer, gk.spec(("B", 10)), gk.spec((10, 20)))
    assert table(explorer)["h"][3:5] == ["B × 400", "B × 80 bytes"]
    explorer._bench.set(["size", "B"], "2")
    explorer._redraw()
    assert table(explorer)["h"][3:5] == ["800", "160 B"]


def test_a_module_whose_name_an_op_has_too_can_be_selected():
    def program(x):
        h = x + 1
        with gk.scope("h"):
            y = gk.tanh(h) * 2
        return y

    explorer = summary_of(program, gk.spec(3))
    explorer.selected = "h."
    assert "scope='h'" in words(explorer._focus["card"])
    explorer.selected = "h"
    assert "extract('h')" in words(explorer._focus["card"])


def test_a_graph_with_no_gradient_says_so():
    explorer = summary_of(lambda x: x @ x, gk.spec((2, 2), "int32"))
    assert words(explorer._frame["summary"]).endswith("16 FLOP forward · no gradient")
    assert "nothing to differentiate" in explorer._focus["card"]


def test_the_line_that_extracts_a_module_runs():
    def program(x):
        with gk.scope("twice"):
            y = x * 2
        return y + 1

    explorer = summary_of(program, gk.spec(2))
    explorer.selected = "twice"
    *setup, last = ET.fromstring(f"<p>{explorer._focus['card']}</p>").find("div").text.split(";  ")
    namespace = dict(globals())
    exec("\n".join(setup), namespace)
    assert np.ravel(eval(last, namespace)(np.float32([1, 2]))).tolist() == [2, 4]
