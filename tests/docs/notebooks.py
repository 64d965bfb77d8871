"""Run the notebooks and store their outputs: `make notebooks`."""

import nbformat
from nbclient import NotebookClient

from tests.browser import ROOT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
WIDGET = "application/vnd.jupyter.widget-view+json"


def execute(path):
    """The notebook with fresh outputs. Of a widget, only its picture is kept."""
    notebook = nbformat.read(path, 4)
    NotebookClient(notebook, store_widget_state=False, record_timing=False, timeout=600).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [o for o in cell.outputs if WIDGET not in o.get("data", {})]
    return notebook


if __name__ == "__main__":
    for path in NOTEBOOKS:
        nbformat.write(execute(path), path)
