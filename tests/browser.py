"""Opens pages in headless Chromium, from files and with no network."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}


@pytest.fixture(scope="module")
def chromium():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if program is None:
        pytest.skip("there is no chromium on PATH to open the page in")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*QUIET.split(), "--disable-sync"])


@pytest.fixture
def visit(chromium, tmp_path):
    """Opens some HTML in a new tab. The test fails if that logs anything, throws, or asks for another file."""
    complaints, file = [], tmp_path / "page.html"

    def opened(html, address="", **device):
        file.write_text(html, "utf-8")
        tab = chromium.new_page(offline=True, **device)
        tab.on("console", lambda message: complaints.append(message.text))
        tab.on("pageerror", lambda error: complaints.append(error.stack))
        tab.on("request", lambda request: request.is_navigation_request() or complaints.append(request.url))
        tab.goto(file.as_uri() + address)
        return tab

    yield opened
    for context in chromium.contexts:
        context.close()
    assert not complaints
