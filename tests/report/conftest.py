import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.compare.making import make_sweep
from tests.report.browser import Reader, write_report


@pytest.fixture(scope="package")
def browser():
    # The shell is the same engine without the browser around it, and opens a page far sooner.
    names = ("chromium-headless-shell", "chromium", "chromium-browser")
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None and not os.environ.get("CI"):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, timeout=240_000)


@pytest.fixture(scope="session")
def sweep(tmp_path_factory):
    """Only to be read."""
    return make_sweep(tmp_path_factory.mktemp("sweep"))


@pytest.fixture
def visit(browser):
    """Opens a file or an address offline, and fails on any error, dialog or request."""
    contexts, trouble = [], []

    def open_page(address, **device):
        address = address.as_uri() if isinstance(address, Path) else address
        device = {"viewport": {"width": 1400, "height": 1000}, **device}
        contexts.append(browser.new_context(offline=True, **device))
        page = contexts[-1].new_page()
        page.set_default_timeout(120_000)
        page.on("pageerror", trouble.append)
        page.on("dialog", trouble.append)
        page.on("console", lambda note: note.type == "error" and trouble.append(note.text))
        own = (address.partition("#")[0], "data:", "blob:")
        page.on("request", lambda call: call.url.startswith(own) or trouble.append(call.url))
        page.goto(address)
        return Reader(page)

    yield open_page
    for context in contexts:
        context.close()
    assert trouble == []


@pytest.fixture
def report(visit):
    return lambda *words, **device: visit(write_report(*words), **device)
