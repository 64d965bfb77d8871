"""gkviz in a real kernel, of whichever IPython is installed."""

import os

import nbformat
import pytest
from nbclient import NotebookClient

from tests.browser import ROOT

DEFINITION = "\ndef f(x):\n    h = gk.tanh(x)\n    return h.sum()\n\n"
WHERE = "print(gk.trace(f, x).nodes[0].source)"
MODULE = """
import torch
class Net(torch.nn.Module):
    def forward(self, x):
        h = x.tanh(); y = h.sin()
        return y
print(*(f"{n.name} {n.source.place}" for n in gk.from_torch(Net(), x).nodes), sep="; ")
"""
CELLS = [
    "import numpy as np, gkviz as gk\nx = np.ones(3, 'float32')",
    DEFINITION,
    WHERE,
    "not python",
    DEFINITION,
    WHERE,
    "%xmode Plain\ngk.trace(lambda x: x @ gk.ones(2), x)",
    "explorer = gk.explore(f, x)\nexplorer",
    "explorer.selected = 'h'\nprint(explorer._focus['card'])\nexplorer.view = 'fusion'",
    "gk.fuse(gk.grad(gk.trace(f, x)))",
    MODULE,
]


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """Each cell's outputs, by its number."""
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    folder = tmp_path_factory.mktemp("cells")
    variables = {**os.environ, "PYTHONPATH": str(ROOT), "IPYTHONDIR": str(folder)}
    NotebookClient(notebook, allow_errors=True, timeout=300).execute(cwd=folder, env=variables)
    return {cell.execution_count: cell.outputs for cell in notebook.cells}


def printed(outputs):
    return "".join(output.text for output in outputs if output.get("name") == "stdout").strip()


def test_a_source_is_the_cell_and_the_line_that_the_notebook_shows(outputs):
    assert printed(outputs[3]) == "cell 2, line 2:  h = gk.tanh(x)"


def test_a_cell_that_ran_again_has_its_new_number(outputs):
    assert printed(outputs[6]) == "cell 5, line 2:  h = gk.tanh(x)"


def test_an_error_names_its_cell(outputs):
    assert outputs[7][-1].ename == "ShapeError" and "cell 7, line 2" in outputs[7][-1].evalue


@pytest.mark.parametrize("cell", [8, 10])
def test_a_result_shows_as_a_widget_and_a_picture_of_its_last_view(outputs, cell):
    widget, picture = (output.data for output in outputs[cell])
    assert "application/vnd.jupyter.widget-view+json" in widget
    assert "kernel 0" in picture["image/svg+xml"]


def test_a_card_names_the_cell(outputs):
    assert "cell 5, line 2" in printed(outputs[9])


def test_a_module_from_a_cell_has_its_lines_and_variables(outputs):
    assert printed(outputs[11]) == "h cell 11, line 4; y cell 11, line 4"
