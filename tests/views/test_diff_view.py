import pytest

import gkviz as gk
from tests.models import small, small_arguments
from tests.views.test_pictures import texts


def selected_keys(explorer):
    return sorted((pane, key) for pane, key, *_ in explorer._focus["selected"])


def test_a_selection_is_linked_across_names_that_have_shifted():
    before = gk.trace(lambda x: gk.exp(x * 2), gk.spec(3))
    after = gk.trace(lambda x: gk.exp(gk.sin(x) * x * 2), gk.spec(3))
    explorer = gk.explore(gk.diff(before, after))
    explorer.selected = "mul"
    assert selected_keys(explorer) == [(0, "=mul"), (1, "=mul_1")]
    explorer.selected = "after:mul"
    assert selected_keys(explorer) == [(1, "=mul")]
    assert "added" in explorer._focus["card"]
    assert 'data-selects="[&quot;after:mul&quot;]"' in explorer._panes[1]["svg"]
    with pytest.raises(gk.GkvizError, match="no value called"):
        explorer.selected = "after:cos"


def test_the_ops_that_became_one_share_a_frame(tmp_path):
    graph = gk.trace(small, *small_arguments())
    explorer = gk.explore(gk.diff(gk.expand(graph), graph))
    assert {"5 ops → gelu", "merged: 5 → 1"} <= set(texts(explorer, "diff"))
    explorer.selected = "h.erf"
    assert (1, "=h") in selected_keys(explorer)
    explorer.save(tmp_path / "diff.html")


def test_equal_graphs_say_so():
    explorer = gk.explore(gk.diff(*(gk.trace(small, *small_arguments()) for _ in range(2))))
    assert "Nothing changed" in explorer._focus["card"]
