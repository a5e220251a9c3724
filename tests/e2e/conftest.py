import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from booted import BASE
from browser_kit import opened
from tools import examples, pictures

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome", "chrome"))), None)
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM and not os.environ.get("FIGD_REQUIRE_BROWSER"):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture(scope="module")
def classic(browser, server):
    pictures.sample("astronaut").resize((192, 192)).save(BASE / "input" / examples.PICTURE)
    return opened(browser, server, server.url, vue=False)


@pytest.fixture(scope="module", params=["classic", "nodes 2.0"])
def page(request, browser, server, classic):
    return classic if request.param == "classic" else opened(browser, server, server.url, vue=True)
