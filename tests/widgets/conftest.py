import pytest
from playwright.sync_api import expect

from tests.browser import WatchedPage, chromium

expect.set_options(timeout=30_000)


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
        widget = watched.page.locator(".gkviz-live")
        widget.wait_for()
        return widget

    yield open_
    watched.page.close()
    assert watched.faults == []
