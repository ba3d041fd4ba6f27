"""One Chromium for each file. Any error that a page logs fails its test."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.console import launch_chromium
from tests.support.toolchains import require

_TIMEOUT_MS = 60_000
expect.set_options(timeout=_TIMEOUT_MS)


# Not for the session: Playwright keeps an event loop running in this thread, where other tests
# start their own.
@pytest.fixture(scope="module")
def browser():
    require("chromium")
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture
def open_page(browser):
    """`open_page(url, **options)`. A page's `errors` are what it has logged."""
    pages = []

    def open_page(url, **options):
        page = browser.new_context(**options).new_page()
        page.set_default_timeout(_TIMEOUT_MS)
        page.errors = errors = []
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", lambda m: m.type in ("error", "warning") and errors.append(m.text))
        pages.append(page)
        page.goto(url)
        return page

    yield open_page
    logged = [error for page in pages for error in page.errors]
    for page in pages:
        page.context.close()
    assert logged == []
