"""Take the manual's screenshots of the tour in real JupyterLab: `make screenshots`."""

import tempfile
from pathlib import Path

import nbformat

from tests.browser import ROOT, Notebook, box, chromium, lab_server

IMAGES = ROOT / "docs" / "images"


def main(folder):
    with chromium() as browser, lab_server(folder) as address:
        notebook = Notebook(browser, address, "01-tour.ipynb", device_scale_factor=1.5)
        shown = {}
        for index, cell in enumerate(nbformat.read(folder / "01-tour.ipynb", 4).cells):
            if cell.cell_type == "code":
                shown[cell.source.splitlines()[-1]] = notebook.run(index).locator(".gkviz-live")

        def shoot(widget, name):
            widget.evaluate("element => element.scrollIntoView({block: 'center'})")
            notebook.page.wait_for_timeout(1500)
            widget.screenshot(path=IMAGES / f"{name}.png")

        box(shown["step"], "h = tanh").click()
        shoot(shown["step"], "gradient")
        box(shown["plan"], "h = gelu").click()
        shown["plan"].locator(".gk-selected").first.wait_for()
        box(shown["plan"], "y = add").click(modifiers=["Shift"])
        shoot(shown["plan"], "fusion")
        shoot(shown["gk.explore(path)"], "minilm")
        assert notebook.faults == []


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
