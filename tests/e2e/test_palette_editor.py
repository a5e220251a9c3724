"""The palette editor, in headless Chromium against the real server."""

from playwright.sync_api import expect

from browser_kit import change, on_node, reload, show
from tools.server import node

PALETTE = "FIGD_PaletteEnergy"
THREE = "#ff0000, #00ff00, #0000ff"


def open_editor(page, server, colors, count, **inputs):
    swatch = node(PALETTE, colors=colors, **inputs)[1]
    show(page, server, [node("PreviewImage", images=swatch)[0]], PALETTE)
    swatches = page.locator(".figd-swatch")
    expect(swatches).to_have_count(count)
    return swatches


def text(page):
    return on_node(page, PALETTE, "return node?.widgets[0].value")


def wait_for_text(page, wanted):
    page.wait_for_function(f"(wanted) => app.graph.findNodesByType('{PALETTE}')[0]?.widgets[0].value == wanted", arg=wanted)


def add_button(page):
    return page.locator("[title='Add a colour']")


def test_shares_typed_one_after_another_are_all_kept(page, server):
    shares = open_editor(page, server, "red, lime, rgb(0, 0, 255)", 3).locator("[type=number]")
    shares.nth(0).click()
    page.keyboard.type("50")
    shares.nth(1).click()
    expect(shares.nth(2)).to_have_attribute("placeholder", "25%")
    page.keyboard.type("12.2")
    expect(shares.nth(2)).to_have_attribute("placeholder", "38%")
    for rest in ("37%", "36%"):
        page.keyboard.press("ArrowUp")
        expect(shares.nth(2)).to_have_attribute("placeholder", rest)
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
    expect(swatches.nth(3).locator("[type=number]")).to_have_attribute("placeholder", "25%")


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
    open_editor(page, server, '<img src=x onerror="window.hacked=1">', 0)
    expect(page.locator(".figd-palette")).to_contain_text("'<img' is not a colour")
    expect(add_button(page)).to_be_disabled()
    assert page.locator(".figd-panel img").count() == 0
