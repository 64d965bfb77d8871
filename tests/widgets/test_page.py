"""The offline page in real Chromium."""

import pytest
from playwright.sync_api import expect

import gkviz as gk
from tests import models
from tests.browser import WatchedPage, box, chromium, show_view
from tests.views.test_pictures import awkward_graph


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def open_page(browser, tmp_path):
    watched = WatchedPage(browser, offline=True)

    def open_(explorer):
        explorer.save(tmp_path / "page.html")
        watched.page.goto((tmp_path / "page.html").as_uri())
        return watched.page.locator(".gkviz-live")

    yield open_
    watched.page.close()
    assert watched.faults == []


def test_views_selection_and_reasons_work(open_page):
    widget = open_page(gk.explore(models.residual, *models.residual_arguments()))
    details = widget.locator(".gk-details")
    box(widget, "h = gelu").click()
    expect(details).to_contain_text("h = gk.gelu(z)")
    show_view(widget, "Gradient")
    expect(widget.locator(".gk-related")).to_contain_text("gelu_grad")
    show_view(widget, "Fusion")
    box(widget, "h = gelu", 1).locator(".gk-button").click()
    expect(box(widget, "erf", 1)).to_be_visible()
    widget.get_by_title("Show the whole picture").last.click()
    widget.locator(".gk-tag", has_text="cycle").click()
    expect(details).to_contain_text("CYCLE")
    box(widget, "z = add").click()
    box(widget, "y = add").click(modifiers=["Shift"])
    expect(details).to_contain_text("needs a kernel")


def test_nested_groups_open_and_close(open_page):
    def model(x):
        for block in ("first", "second", "third"):
            for part in ("inner", "other"):
                with gk.scope(block), gk.scope(part):
                    for _ in range(8):
                        x = gk.tanh(x)
        return x

    widget = open_page(gk.explore(model, gk.spec(3)))
    box(widget, "second").click()
    box(widget, "inner").click()
    expect(box(widget, "x_17 = tanh")).to_be_visible()
    widget.locator(".gk-heading:not(.gk-backing)", has_text="second").click()
    expect(widget.locator(".gk-box")).to_have_count(4)


def test_names_stay_text(open_page):
    widget = open_page(gk.explore(awkward_graph()))
    widget.get_by_title("Show the whole picture").click()
    widget.locator("[data-key*='</script>'] ~ .gk-box", has_text="float32[</script>]").first.click()
    expect(widget.locator(".gk-details")).to_contain_text("float32[</script>]")
    assert widget.page.locator("script").count() == 2
