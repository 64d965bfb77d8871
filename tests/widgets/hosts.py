"""`make hosts`: the explorer in real Notebook 7, Voila and marimo, in Chromium."""

import sys
import textwrap
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.browser import TOKEN, WatchedPage, box, chromium, server, show_view, write_notebook

expect.set_options(timeout=90_000)

SETUP = """\
import numpy as np
import gkviz as gk
def model(x, w):
    h = gk.tanh(x @ w)
    return gk.sum(h)
arrays = np.ones((2, 3), "float32"), np.ones((3, 4), "float32")
graph = gk.trace(model, *arrays)"""
CELLS = ["gk.explore(model, *arrays)", "graph", "gk.fuse(graph)", "gk.tape(model, *arrays)"]


@contextmanager
def notebook(page, folder):
    write_notebook(folder / "trial.ipynb", SETUP, *CELLS)
    command = [sys.executable, "-m", "notebook", "--no-browser", "--allow-root", "--ip=127.0.0.1"]
    command += [f"--IdentityProvider.token={TOKEN}", "--expose-app-in-browser"]
    with server(folder, command, "/api") as address:
        page.goto(f"{address}/notebooks/trial.ipynb?token={TOKEN}")
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status"
            " === 'idle'"
        )
        page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells'); }")
        yield


@contextmanager
def voila(page, folder):
    write_notebook(folder / "trial.ipynb", SETUP, *CELLS)
    command = [sys.executable, "-m", "voila", "trial.ipynb", "--no-browser", "--Voila.ip=127.0.0.1"]
    with server(folder, command, "/voila/static/voila.js") as address:
        page.goto(address)
        yield


@contextmanager
def marimo(page, folder):
    cells = [f"@app.cell\ndef _():\n{textwrap.indent(c, '    ')}\n" for c in [SETUP, *CELLS]]
    (folder / "trial.py").write_text("import marimo\napp = marimo.App()\n" + "".join(cells))
    command = [sys.executable, "-m", "marimo", "run", "trial.py", "--headless", "--host=127.0.0.1"]
    with server(folder, command, "/health", MARIMO_SERVER_SKIP_UPDATE_CHECK="1") as address:
        page.goto(address)
        yield


@pytest.mark.parametrize("host", [notebook, voila, marimo])
def test_it_shows_once_and_answers_clicks(host, tmp_path):
    with chromium() as browser:
        page = WatchedPage(browser, height=3400).page
        page.set_default_timeout(180_000)
        with host(page, tmp_path):
            widgets = page.locator(".gkviz-live")
            expect(widgets).to_have_count(3)
            for index, view in enumerate(["graph", "graph", "fusion"]):
                expect(widgets.nth(index)).to_have_attribute("data-view", view)
            expect(page.locator(".gk-tape-page math").first).to_be_visible()
            for widget in widgets.first, widgets.nth(1):
                box(widget, "h = tanh").click()
                expect(widget.locator(".gk-selected")).to_contain_text("h = tanh")
                show_view(widget, "Gradient")
                widget.get_by_label("Search").fill("w_grad")
                widget.get_by_label("Search").press("Enter")
                expect(widget.locator(".gk-card")).to_contain_text("w_grad")
                widget.get_by_role("button", name="Play").press("ArrowLeft")
                expect(widget.locator(".gk-step-caption")).to_contain_text("step 6 of 7")
            stills = page.locator("svg.gkviz-still, img[src*=gkviz-still]")
            assert [still.is_visible() for still in stills.all()] == [False] * stills.count()
            assert stills.count() == (0 if host is marimo else 3)
            page.screenshot(path=tmp_path / "page.png")
