"""The system's Chromium, which has H.264."""

import shutil
from contextlib import contextmanager

import pytest


@contextmanager
def page_in_a_browser(address):
    program = shutil.which("chromium") or pytest.skip("chromium is not installed")
    api = pytest.importorskip("playwright.sync_api")
    with (
        api.sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program) as browser,
    ):
        page = browser.new_page()
        page.goto(address)
        yield page
