"""The result panel and the palette editor, in headless Chromium against the real server."""

import pytest
from playwright.sync_api import expect

import kit
from browser_kit import VALUES, load
from tools import examples
from tools.server import node
from tools.workflow import workflow

HOSTILE = '<img src=x onerror="window.hacked=1">'


def small_graph(server, patched=False, **palette):
    stage = examples.scene(examples.POCKET, "daisy")
    stage.inputs.update(steps=8, latent_image=node("EmptyLatentImage", width=64, height=64)[0])
    energy = node("FIGD_PaletteEnergy", **palette)[0]
    model = node("FIGD_ApplyGuidance", model=stage.inputs["model"], vae=stage.vae, energy=energy)[0]
    return workflow(server.schemas, [stage.saved(stage.stock(model=model) if patched else stage.guided(energy), "browser")], "")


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
