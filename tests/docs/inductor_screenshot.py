"""Take the screenshot of a plan from Inductor in real JupyterLab for the manual."""

import tempfile
from pathlib import Path

from tests.browser import ROOT, Notebook, box, chromium, lab_server, write_notebook

CELL = "from tests.frontends.inductor_models import *\ngk.from_inductor(Block(), X)"


def main(folder):
    write_notebook(folder / "inductor.ipynb", CELL)
    with chromium() as browser, lab_server(folder) as address:
        notebook = Notebook(browser, address, "inductor.ipynb", device_scale_factor=1.5)
        widget = notebook.explorer(0)
        box(widget, "h = gelu").click()
        widget.locator(".gk-selected").first.wait_for()
        box(widget, "y = add").click(modifiers=["Shift"])
        widget.get_by_text("Blocking path").wait_for()
        notebook.page.wait_for_timeout(1500)
        widget.screenshot(path=ROOT / "docs" / "images" / "inductor.png")
        assert notebook.faults == []


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
