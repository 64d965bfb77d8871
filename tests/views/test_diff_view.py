import re

import pytest
import torch

import gkviz as gk
from tests.models import residual, residual_arguments, small, small_arguments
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


def test_two_policies_side_by_side(tmp_path):
    graph = gk.trace(residual, *residual_arguments())
    plans = gk.fuse(graph), gk.fuse(graph, split="h")
    explorer = gk.explore(gk.diff(*plans))
    shown = texts(explorer, "diff")
    assert shown[0].startswith("4 against 5 kernels")
    assert {"kernel 1 · row by row · differs", "kernel 3 · elementwise"} <= set(shown)
    explorer.selected = "h", "after:n"
    verdicts = re.findall(r"<b>(.*?)</b>", explorer._focus["card"])
    assert verdicts[0].startswith("h and n are fused.")
    assert verdicts[1].startswith("h and n are not fused: USER_SPLIT")
    explorer.selected = "n"
    assert re.findall(r"<b>(Kernel \d)</b>", explorer._focus["card"]) == ["Kernel 1", "Kernel 2"]
    explorer.save(tmp_path / "plans.html")


def test_gkviz_beside_inductor_links_ops_by_where_they_were_written(tmp_path):
    class Wave(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x).sin()

    model, x = torch.nn.Sequential(Wave(8, 8), torch.nn.Linear(8, 8)), torch.ones(4, 8)
    ours = gk.fuse(gk.vjp(gk.from_torch(model, x)))
    theirs = gk.from_inductor(model, x, backward=True)
    explorer = gk.explore(gk.diff(ours, theirs))
    for op in ("sin", "cos"):  # one in each pass
        nodes, kernels = [], []
        for plan in (ours, theirs):
            nodes += [node for node in plan.graph.nodes if node.op == op]
            kernels += [str(i) for i, k in enumerate(plan.kernels) if nodes[-1] in k.nodes]
        for name in (nodes[0].name, explorer._bench.subject.name(1, nodes[1].name)):
            explorer.selected = name
            assert re.findall(r"<b>Kernel (\d+)</b>", explorer._focus["card"]) == kernels
    explorer.save(tmp_path / "plans.html")
