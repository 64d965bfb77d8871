"""The widget from Python's side."""

import xml.etree.ElementTree as ET

import pytest

import gkviz as gk
from tests.models import small, small_arguments


@pytest.fixture
def explorer():
    return gk.explore(small, *small_arguments())


def test_the_selection_is_a_tuple_of_names_whatever_sets_it(explorer):
    seen = []
    explorer.observe(lambda change: seen.append(change.new), "selected")
    graph = gk.trace(small, *small_arguments())
    for given in ("h", ["z", "w_grad"], graph["x"], [graph.nodes[0]], None):
        explorer.selected = given
    assert seen == [("h",), ("z", "w_grad"), ("x",), ("matmul",), ()]


def test_a_wrong_name_or_view_is_refused_and_changes_nothing(explorer):
    explorer.selected = "h"
    with pytest.raises(gk.GkvizError, match="Did you mean 'loss'"):
        explorer.selected = "los"
    with pytest.raises(gk.GkvizError, match="Did you mean 'fusion'"):
        explorer.view = "fuson"
    assert (explorer.selected, explorer.view) == (("h",), "graph")


def test_it_opens_on_the_view_that_suits_the_thing():
    graph = gk.trace(small, *small_arguments())
    views = [gk.explore(thing).view for thing in (graph, gk.grad(graph), gk.fuse(graph))]
    assert views == ["graph", "gradient", "fusion"]
    with pytest.raises(gk.GkvizError, match="cannot show a int"):
        gk.explore(3)


def test_an_error_in_one_view_stays_in_that_view(tmp_path):
    explorer = gk.explore(lambda x: x + 1, gk.spec(3, "int64"))
    explorer.view = "gradient"
    assert "nothing to differentiate" in explorer._frame["error"]
    explorer.save(tmp_path / "page.html")
    explorer.view = "fusion"
    assert "kernel 0" in explorer.to_svg()


@pytest.mark.parametrize("fn", [lambda x: x, lambda x: 2.0, lambda x: (x.sum(), gk.ones(3), x)])
def test_graphs_with_next_to_nothing_in_them_draw(fn, tmp_path):
    explorer = gk.explore(fn, gk.spec(3))
    for view in ("graph", "gradient", "expand", "fusion"):
        explorer.view = view
        assert "float32[3]" in explorer.to_svg()
    explorer.save(tmp_path / "page.html")


def test_saving(explorer, tmp_path):
    explorer.save(tmp_path / "figure.SVG")
    root = ET.parse(tmp_path / "figure.SVG").getroot()
    assert root.get("viewBox") == f"0 0 {root.get('width')} {root.get('height')}"
    assert "var(" not in explorer.to_svg()
    for path, message in [("figure.png", ".svg or .html"), ("no/figure.svg", "no folder")]:
        with pytest.raises(gk.GkvizError, match=message):
            explorer.save(tmp_path / path)
