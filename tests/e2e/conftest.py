import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from booted import only_the_pocket_models_tiny_decoder  # noqa: F401
from browser_kit import opened

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome", "chrome"))), None)
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM and not os.environ.get("FIGD_REQUIRE_BROWSER"):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture(scope="module", params=["classic", "nodes 2.0"])
def renderer(request, browser, server):
    settings = {"Comfy.Workflow.Persist": True, "Comfy.VersionCompatibility.DisableWarnings": True}
    # Without a GPU, drawing takes most of the tests' time.
    settings |= {"LiteGraph.Canvas.MaximumFps": 15, "Comfy.Minimap.Visible": False, "Comfy.Graph.CanvasInfo": False}
    page = opened(browser, server, server.url, request.param != "classic", settings)
    page.set_viewport_size({"width": 1200, "height": 800})
    page.emulate_media(reduced_motion="reduce")
    yield page
    page.close()
    # The server keeps the settings, and whether the side panel is open, for the next page.
    (server.base / "user" / "default" / "comfy.settings.json").unlink()


@pytest.fixture
def page(renderer):
    """A page in each renderer, on which no test may cause an error."""
    renderer.errors.clear()
    yield renderer
    assert not renderer.errors
