"""The web pages and the example workflows, in headless Chromium against the real server."""

import json
import os
import re
import shutil
import zipfile

import pytest
from playwright.sync_api import expect, sync_playwright

import kit
from tools import demo, examples, pictures
from tools.layout import DATA, ROOT
from tools.server import node
from tools.workflow import workflow

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome", "chrome"))), None)
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
EXAMPLES = sorted((ROOT / "example_workflows").glob("*.json"))
with zipfile.ZipFile(ROOT / "tests" / "released" / "0.1.0.workflows.zip") as released:
    WORKFLOWS = {f"0.1 {name}": json.loads(released.read(name)) for name in released.namelist()}
WORKFLOWS |= {file.name: json.loads(file.read_text("utf-8")) for file in EXAMPLES}
HOSTILE = '<img src=x onerror="window.hacked=1">'
STAND_INS = {
    **dict.fromkeys((examples.SD15, examples.SDXL, examples.FLUX), examples.POCKET),
    **dict.fromkeys((examples.POSE, examples.SCRIBBLE), examples.POCKET_CANNY),
    examples.CLIP: "clip",
    examples.VGG: "vit",
    examples.PARSER: "vit",
    examples.AURAFACE: "identity.onnx",
    examples.YUNET: "yunet_final.pth",
}
VALUES = "() => Object.fromEntries(app.graph.nodes.map((n) => [n.id, [n.type, n.serialize().widgets_values ?? []]]))"

pytestmark = pytest.mark.skipif(not CHROMIUM and not os.environ.get("FIGD_REQUIRE_BROWSER"), reason="needs Chromium on the PATH")
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


def is_ours(message):
    """The stock page asks for files that a bare server lacks, and for other sites, which this server forbids."""
    return "figd" in message.location["url"] or not re.search("Failed to load resource|Content Security Policy", message.text)


def opened(browser, server, address, vue):
    quiet = {"Comfy.TutorialCompleted": True, "Comfy.Workflow.ShowMissingModelsWarning": False, "Comfy.Workflow.Persist": False}
    server.request("/settings", quiet | {"Comfy.VueNodes.Enabled": vue, "Comfy.ColorPalette": "light" if vue else "dark"})
    page = browser.new_page(viewport={"width": 1700, "height": 1000})
    page.route(lambda url: not url.startswith(server.url), lambda route: route.abort())
    page.goto(address)
    page.wait_for_function("() => window.app?.graph && LiteGraph.registered_node_types.FIGD_KSampler && app.vueAppReady")
    page.wait_for_timeout(1500)
    page.errors = []
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    page.on("console", lambda message: message.type == "error" and is_ours(message) and page.errors.append(message.text))
    return page


@pytest.fixture(scope="module")
def classic(browser, server):
    pictures.sample("astronaut").resize((192, 192)).save(kit.BASE / "input" / examples.PICTURE)
    return opened(browser, server, server.url, vue=False)


@pytest.fixture(scope="module", params=["classic", "nodes 2.0"])
def page(request, browser, server, classic):
    return classic if request.param == "classic" else opened(browser, server, server.url, vue=True)


def load(page, graph):
    page.evaluate("(graph) => app.loadGraphData(graph)", graph)


def small_graph(server, patched=False, **palette):
    stage = examples.scene(examples.POCKET, "daisy")
    stage.inputs.update(steps=8, latent_image=node("EmptyLatentImage", width=64, height=64)[0])
    energy = node("FIGD_PaletteEnergy", **palette)[0]
    model = node("FIGD_ApplyGuidance", model=stage.inputs["model"], vae=stage.vae, energy=energy)[0]
    return workflow(server.schemas, [stage.saved(stage.stock(model=model) if patched else stage.guided(energy), "browser")], "")


@pytest.mark.parametrize("name", WORKFLOWS)
def test_every_workflow_opens_whole_and_runs_on_stand_ins(classic, server, name):
    graph = WORKFLOWS[name]
    load(classic, graph)
    assert classic.evaluate("() => app.graph.nodes.filter((n) => !LiteGraph.registered_node_types[n.type]).length") == 0
    loaded = classic.evaluate(VALUES)
    for saved in graph["nodes"]:
        assert loaded[str(saved["id"])][1][: len(saved["widgets_values"])] == saved["widgets_values"]
    assert classic.evaluate("() => app.graph.links.size") == len(graph["links"]) and not classic.errors
    prompt = classic.evaluate("async () => (await app.graphToPrompt()).output")
    if examples.YUNET in json.dumps(prompt) and not (DATA / "faces").exists():
        pytest.skip("running it needs the face detector under FIGD_DATA")
    for entry in prompt.values():
        smaller = {"steps": 3} | ({"width": 64, "height": 64} if "Latent" in entry["class_type"] else {})
        smaller |= {"megapixels": 0.01}
        entry["inputs"] = {
            k: smaller.get(k, STAND_INS.get(v, v) if isinstance(v, str) else v) for k, v in entry["inputs"].items()
        }
    assert any(
        output["images"][0]["type"] == "output" for output in server.wait(server.queue(prompt)).values() if "images" in output
    )


def test_the_template_browser_lists_every_example_with_its_thumbnail(server):
    assert {file.stem for file in EXAMPLES} <= set(server.request("/workflow_templates")["comfyui_figd"])
    assert all(file.with_suffix(".jpg").exists() for file in EXAMPLES)


def test_the_development_server_opens_on_the_pocket_graph(browser, server):
    page = opened(browser, server, demo.serve(server), vue=False)
    page.wait_for_function("() => app.graph.nodes.some((n) => n.type == 'FIGD_StyleEnergy')")
    assert examples.POCKET in json.dumps(page.evaluate(VALUES))
    page.close()


@pytest.mark.parametrize("patched", [False, True], ids=["our sampler", "stock sampler"])
def test_the_chart_fills_and_is_not_saved_and_the_png_reloads(page, server, patched):
    load(page, small_graph(server, patched, colors=f"tomato 30%, #{id(page) % 4096:03x}", weight=1.5))
    before, made = page.evaluate(VALUES), set((kit.BASE / "output").glob("browser*"))
    page.evaluate("() => app.queuePrompt(0)")
    line = page.locator(".figd-chart polyline")
    page.wait_for_function("() => document.querySelector('.figd-chart polyline')?.points.length == 7")
    expect(line).to_be_visible()
    expect(page.locator(".figd-legend")).to_contain_text("palette")
    assert line.evaluate("(line) => line.points[6].y > line.points[0].y")
    assert page.evaluate(VALUES) == before and "figd_" not in page.evaluate(
        "async () => JSON.stringify(await app.graphToPrompt())"
    )
    load(page, page.evaluate("() => JSON.parse(JSON.stringify(app.graph.serialize()))"))
    assert page.evaluate(VALUES) == before
    page.wait_for_function("async () => (await app.api.getQueue()).Running.length == 0")
    server.run([node("EmptyImage", width=8, height=8)[0]])
    (png,) = set((kit.BASE / "output").glob("browser*")) - made
    page.evaluate("() => app.graph.clear()")
    page.evaluate(
        "(bytes) => app.handleFile(new File([new Uint8Array(bytes)], 'made.png', { type: 'image/png' }))", list(png.read_bytes())
    )
    page.wait_for_function("() => app.graph.nodes.length > 0")
    assert page.evaluate(VALUES) == before and not page.errors


def test_the_palette_editor_follows_the_text_and_writes_it(page, server):
    def text():
        return page.evaluate("() => app.graph.findNodesByType('FIGD_PaletteEnergy')[0].widgets[0].value")

    load(page, small_graph(server, colors="red 60%, rgb(0, 0, 255)"))
    swatches = page.locator(".figd-swatch")
    expect(swatches).to_have_count(2)
    swatches.nth(1).locator("[type=color]").fill("#00ff00")
    assert text() == "#ff0000 60%, #00ff00"
    expect(page.locator(".figd-bar span").nth(1)).to_have_css("background-color", "rgb(0, 255, 0)")
    page.locator("[title='Add a colour']").click()
    expect(swatches).to_have_count(3)
    swatches.nth(2).locator("[type=number]").fill("15")
    page.keyboard.press("Tab")
    expect(swatches.nth(1).locator("[type=number]")).to_have_attribute("placeholder", "25%")
    swatches.nth(0).locator("button").click()
    assert text() == "#00ff00, #808080 15%" and not page.errors


def test_what_users_and_other_packs_write_stays_text(page, server):
    load(page, small_graph(server, colors=HOSTILE))
    expect(page.locator(".figd-palette")).to_contain_text("'<img' is not a colour")
    chart = {"steps": 2, "lines": [{"name": HOSTILE, "window": [0, 1], "points": [[0, 1]]}], "warnings": [HOSTILE]}
    page.evaluate(
        "(c) => app.api.dispatchCustomEvent('figd.chart', { ...c, node: app.graph.findNodesByType('FIGD_KSampler')[0].id })",
        chart,
    )
    expect(page.locator(".figd-legend")).to_contain_text(HOSTILE)
    expect(page.locator(".figd-chart .figd-warning")).to_have_text(HOSTILE)
    assert page.locator(".figd-panel img").count() == 0 and page.evaluate("() => window.hacked") is None
