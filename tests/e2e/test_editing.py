"""Editing a graph: the palette editor, the search, the help and mistakes. In headless Chromium against the real server."""

import pytest
from playwright.sync_api import expect

from browser_kit import change, on_node, reload, show
from tools.server import node

PALETTE = "FIGD_PaletteEnergy"
THREE = "#ff0000, #00ff00, #0000ff"


def show_palette(page, server, **inputs):
    show(page, server, [node("PreviewAny", source=node(PALETTE, **inputs)[0])[0]], PALETTE)


def open_editor(page, server, colors, count, **inputs):
    show_palette(page, server, colors=colors, **inputs)
    swatches = page.locator(".figd-swatch")
    expect(swatches).to_have_count(count)
    return swatches


def text(page):
    return on_node(page, PALETTE, "return node?.widgets[0].value")


def wait_for_text(page, wanted):
    page.wait_for_function(f"(wanted) => app.graph.findNodesByType('{PALETTE}')[0]?.widgets[0].value == wanted", arg=wanted)


def wait_for_last_part(page, percent):
    """The bar shows what the server has read."""
    part = "Math.round(100 * document.querySelector('.figd-bar span:last-child')?.style.flexGrow)"
    page.wait_for_function(f"(percent) => `${{{part}}}%` == percent", arg=percent)


def add_button(page):
    return page.locator("[title='Add a colour']")


def test_shares_typed_one_after_another_are_all_kept(page, server):
    shares = open_editor(page, server, "red, lime, rgb(0, 0, 255)", 3).locator("[type=number]")
    shares.nth(0).click()
    page.keyboard.type("50")
    shares.nth(1).click()
    wait_for_last_part(page, "25%")
    page.keyboard.type("12.2")
    wait_for_last_part(page, "38%")
    for rest in ("37%", "36%"):
        page.keyboard.press("ArrowUp")
        wait_for_last_part(page, rest)
    expect(shares.nth(1)).to_be_focused()
    assert text(page) == "#ff0000 50%, #00ff00 14.2%, #0000ff"


def test_each_change_is_one_undo_and_the_last_survives_a_reload(page, server):
    swatches = open_editor(page, server, THREE, 3)
    swatches.nth(0).locator("[type=color]").fill("#123456")
    expect(page.locator(".figd-bar span").first).to_have_css("background-color", "rgb(18, 52, 86)")
    swatches.nth(2).locator("button").click()
    expect(swatches).to_have_count(2)
    page.keyboard.press("Control+z")
    wait_for_text(page, "#123456, #00ff00, #0000ff")
    expect(swatches).to_have_count(3)
    swatches.nth(1).locator("[type=color]").fill("#abcdef")
    reload(page)
    wait_for_text(page, "#123456, #abcdef, #0000ff")


def test_a_double_click_removes_one_colour(page, server):
    open_editor(page, server, THREE, 3).nth(0).locator("button").dblclick()
    assert text(page) == "#00ff00, #0000ff"


def test_a_paste_is_not_overwritten_while_the_server_is_away(page, server):
    swatches = open_editor(page, server, THREE, 3)
    page.errors, errors = [], page.errors
    page.route("**/figd/palette", lambda route: route.abort())
    try:
        with page.expect_request("**/figd/palette"):
            page.locator("textarea:visible").first.fill("gold, teal")
        add_button(page).click(force=True)
        assert text(page) == "gold, teal"
        expect(page.locator(".figd-palette")).to_contain_text("Waiting for the server")
    finally:
        page.unroute("**/figd/palette")
    expect(swatches).to_have_count(2)
    # The browser logs each request that fails.
    page.errors = errors + [error for error in page.errors if "ERR_FAILED" not in error]


def test_a_colour_added_to_full_shares_gets_an_equal_part(page, server):
    swatches = open_editor(page, server, "red 60%, white 20%, blue 20%", 3)
    add_button(page).click()
    assert text(page) == "#ff0000 45%, #ffffff 15%, #0000ff 15%, #808080"
    expect(swatches).to_have_count(4)
    wait_for_last_part(page, "25%")


def test_colours_that_are_not_used_are_not_offered(page, server):
    swatches = open_editor(page, server, THREE, 3, image=node("EmptyImage")[0])
    expect(swatches.first).to_be_hidden()
    expect(page.locator(".figd-palette")).to_contain_text("connected image")
    change(page, "EmptyImage", "node.mode = 4")
    expect(swatches.first).to_be_visible()
    source = "const text = app.graph.add(LiteGraph.createNode('PrimitiveString')); text.pos = [0, 5000]"
    change(page, PALETTE, f"{source}; text.connect(0, node, node.findInputSlot('colors'))")
    expect(swatches.first).to_be_hidden()


def test_what_a_user_types_stays_text(page, server):
    open_editor(page, server, '<img/src=x onerror="window.hacked=1">', 0)
    expect(page.locator(".figd-palette")).to_contain_text("'<img' is not a colour")
    expect(add_button(page)).to_be_disabled()
    assert page.locator(".figd-panel img").count() == 0


def needs_setting(page, name, what):
    if page.evaluate("(name) => app.extensionManager.setting.get(name)", name) is None:
        pytest.skip(f"this version of ComfyUI has no {what}")


@pytest.fixture
def help_page(page, server):
    show_palette(page, server)
    on_node(page, PALETTE, "app.canvas.selectItems([node])")
    page.get_by_test_id("info-button").dispatch_event("click")
    return page.locator(".markdown-content")


def test_the_help_fits_the_side_panel_and_says_what_an_energy_is(help_page):
    expect(help_page).to_contain_text("How hard this energy pulls")
    too_wide = "(help) => [help, ...help.querySelectorAll('*')].filter((each) => each.scrollWidth > each.clientWidth + 1).length"
    assert help_page.evaluate(too_wide) == 0
    expect(help_page).to_contain_text("An energy is a goal for the picture")


def test_the_side_panel_leaves_our_panels_alone(page, help_page):
    needs_setting(page, "Comfy.RightSidePanel.ShowErrorsTab", "side panel for a node's inputs")
    width = page.locator(".figd-palette").bounding_box()["width"]
    page.get_by_role("tab", name="Parameters").click()
    side = page.get_by_test_id("properties-panel")
    expect(side).to_contain_text("start_percent")
    assert "figd_" not in side.inner_text()
    assert page.locator(".figd-palette").bounding_box()["width"] == width


def test_the_search_finds_our_nodes_by_an_artists_words(page, server):
    if "search_aliases" not in server.schemas["KSampler"]:
        pytest.skip("this version of ComfyUI searches only names")
    wanted = {"guided": "FIGD KSampler", "style transfer": "Style Energy", "color": "Palette Energy", "reference": "Style Energy"}
    page.evaluate("() => app.extensionManager.command.execute('Workspace.SearchBox.Toggle')")
    try:
        for words, title in wanted.items():
            page.get_by_role("dialog").get_by_role("combobox").fill(words)
            expect(page.get_by_role("option").filter(has_text=title)).to_be_visible()
    finally:
        page.keyboard.press("Escape")


@pytest.mark.parametrize("linked", [False, True], ids=["typed", "linked"])
def test_a_mistake_is_shown_by_the_host_alone(page, server, linked):
    needs_setting(page, "Comfy.RightSidePanel.ShowErrorsTab", "tab that hides the message")
    start = 0.7 if linked else 0.8
    show_palette(page, server, start_percent=start, end_percent=0.3)
    if linked:
        source = f"const n = app.graph.add(LiteGraph.createNode('PrimitiveFloat')); n.widgets[0].value = {start}"
        change(page, PALETTE, f"{source}; n.connect(0, node, node.findInputSlot('start_percent'))")
    page.evaluate("() => app.queuePrompt(0)")
    card = page.get_by_test_id("error-overlay")
    expect(card).to_be_in_viewport()
    assert page.locator(".p-toast-message").count() == 0
    if linked:
        card.get_by_role("button", name="View details").click()
    message = (page if linked else card).get_by_text(f"{start} to 0.3, is empty").first
    expect(message).to_be_in_viewport()
    blamed = page.evaluate("() => Object.values(app.lastNodeErrors ?? {}).flatMap(({ errors }) => errors)")
    assert {error["extra_info"]["input_name"] for error in blamed} == (set() if linked else {"start_percent"})
    # The host logs a refused prompt.
    page.errors[:] = [error for error in page.errors if "Prompt execution failed" not in error]
