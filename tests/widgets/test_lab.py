"""The widget in real JupyterLab."""

import inspect

import nbformat
import pytest
from playwright.sync_api import expect

from tests import models
from tests.browser import Notebook, box, chromium, lab_server, show_view, write_notebook

expect.set_options(timeout=30_000)

SETUP = "import gkviz as gk\nfrom tests.models import *\n"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with chromium() as browser, lab_server(folder) as address:
        yield folder, browser, address


@pytest.fixture
def open_notebook(lab, request):
    folder, browser, address = lab
    opened = []

    def open_(*cells):
        write_notebook(folder / f"{request.node.name}.ipynb", *cells)
        opened.append(Notebook(browser, address, f"{request.node.name}.ipynb"))
        return opened[-1]

    yield open_
    for notebook in opened:
        notebook.page.close()
        assert notebook.faults == []


def zoom(widget):
    return widget.locator(".gk-canvas > g").first.evaluate("g => g.getCTM().a")


def test_click_select_pan_zoom_and_fold(open_notebook):
    notebook = open_notebook(
        SETUP + inspect.getsource(models.small), "ex = gk.explore(small, *small_arguments())\nex"
    )
    notebook.run(0)
    widget = notebook.explorer(1)
    details, page = widget.locator(".gk-details"), notebook.page
    expect(notebook.cell(1).locator(".jp-RenderedSVG")).to_be_hidden()

    box(widget, "h = gelu").click()
    expect(details.locator(".gk-here")).to_have_text("h = gk.gelu(z)")
    expect(details).to_contain_text("cell 1, line")
    assert notebook.python("print(ex.selected)") == "('h',)"

    show_view(widget, "Gradient")
    expect(widget.locator(".gk-related")).to_contain_text("gelu_grad")
    expect(widget.locator(".gk-overlay-saved")).to_have_count(2)
    assert notebook.python("print(ex.view, ex.selected)") == "gradient ('h',)"

    notebook.python("ex.view = 'graph'; ex.selected = ['z']")
    expect(widget.locator(".gk-selected")).to_contain_text("z = add")
    expect(widget).to_have_attribute("data-view", "graph")
    widget.locator(".gk-button").click()
    expect(box(widget, "hidden")).to_contain_text("3 ops")
    box(widget, "hidden").click()
    expect(box(widget, "z = add")).to_be_visible()

    before = box(widget, "z = add").bounding_box()
    page.mouse.move(before["x"] + 9, before["y"] + 9)
    page.mouse.down()
    page.mouse.move(before["x"] + 69, before["y"] + 29, steps=4)
    page.mouse.up()
    assert box(widget, "z = add").bounding_box()["x"] == pytest.approx(before["x"] + 60, abs=1)
    widget.get_by_title("Zoom in").click()
    assert zoom(widget) == pytest.approx(1.25)

    widget.locator(".gk-pane").focus()
    page.keyboard.press("ArrowDown")
    expect(details.locator("h3")).to_have_text("h = gelu")


def test_ask_why_two_ops_are_apart(open_notebook):
    notebook = open_notebook(SETUP + "ex = gk.explore(residual, *residual_arguments())\nex")
    widget = notebook.explorer(0)
    details = widget.locator(".gk-details")
    show_view(widget, "Fusion")
    widget.locator(".gk-tag", has_text="library call").first.click()
    expect(details).to_contain_text("LIBRARY_CALL")
    box(widget, "h = gelu").click()
    expect(details.locator("h3")).to_have_text("h = gelu")
    box(widget, "y = add").click(modifiers=["Shift"])
    expect(details).to_contain_text("CYCLE")
    expect(details).to_contain_text("h → n → m → y")
    expect(widget.locator(".gk-blocks")).to_have_count(3)
    assert notebook.python("print(ex.selected)") == "('h', 'y')"


def test_minilm_is_readable_on_opening(open_notebook):
    notebook = open_notebook(SETUP + f"gk.explore({models.minilm_path()!r})")
    widget = notebook.explorer(0)
    for view in ("Graph", "Gradient", "Fusion"):
        show_view(widget, view)
        assert zoom(widget) >= 0.79
        for pane in range(widget.locator(".gk-pane").count()):
            expect(box(widget, "layer.0", pane)).to_be_in_viewport(ratio=0.99)
    box(widget, "layer.0", 1).click()
    expect(box(widget, "attention", 0)).to_be_in_viewport()


def test_a_saved_notebook_shows_its_pictures_with_no_kernel(open_notebook, lab, request):
    notebook = open_notebook(SETUP + "gk.trace(small, *small_arguments())")
    show_view(notebook.explorer(0), "Gradient")
    notebook.python("pass")
    notebook.command("docmanager:save")
    saved = nbformat.read(lab[0] / f"{request.node.name}.ipynb", 4)
    assert "gelu_grad" in saved.cells[0].outputs[1].data["image/svg+xml"]

    notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    assert notebook.faults == []
    notebook.page.reload()
    picture = notebook.cell(0).locator(".jp-RenderedSVG img")
    expect(picture).to_be_visible()
    assert picture.evaluate("image => image.naturalWidth") > 400
    notebook.faults[:] = [fault for fault in notebook.faults if "model not found" not in fault]


def test_the_tour_opens_with_its_pictures(lab):
    _, browser, address = lab
    notebook = Notebook(browser, address, None)
    assert notebook.page.evaluate("jupyterapp.shell.currentWidget.context.path") == "01-tour.ipynb"
    expect(notebook.page.locator(".jp-RenderedSVG img").first).to_be_visible()
    notebook.page.close()
    assert notebook.faults == []
