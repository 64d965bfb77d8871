"""Run the notebooks and store their outputs: `make notebooks`, or `ARGS="03 08"` for some."""

import os
import sys
import tempfile

import nbformat
from nbclient import NotebookClient

from tests.browser import ROOT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
WIDGET = "application/vnd.jupyter.widget-view+json"


def execute(notebook, **options):
    """Give a notebook fresh outputs, in an empty folder. Of a widget, only its picture is kept."""
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(
            notebook, store_widget_state=False, record_timing=False, timeout=600, **options
        )
        client.coalesce_streams = True
        client.execute(cwd=folder, env={**os.environ, "PYTHONPATH": str(ROOT)})
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = list(filter(_is_lasting, cell.outputs))
    return notebook


def _is_lasting(output):
    """A widget needs its kernel, and a progress bar leaves blanks where it was."""
    is_blank = output.get("data") == {"text/plain": ""}
    return not is_blank and WIDGET not in output.get("data", {})


if __name__ == "__main__":
    for path in NOTEBOOKS:
        if path.name.startswith(tuple(sys.argv[1:]) or ""):
            nbformat.write(execute(nbformat.read(path, 4)), path)
