"""The result panel, in headless Chromium against the real server."""

import itertools
import re

import pytest
from playwright.sync_api import expect

from browser_kit import OPEN_TEMPLATE, VALUES, change, on_node, queue, reload, run, set_widget, show, small_scene
from tools.server import node

SAMPLER, APPLY = "FIGD_KSampler", "FIGD_ApplyGuidance"
SIZES = "() => app.graph.nodes.filter((n) => n.type.startsWith('FIGD')).map((n) => [...n.size])"
FIGURES = re.compile(r"0\.\d+")
# Another pack that takes its time over the next graph, so that the graph is drawn well before its tab comes to the front.
SLOW_PACK = """() => {
  let pauses = 1;
  const afterConfigureGraph = () => pauses-- > 0 && new Promise((resolve) => setTimeout(resolve, 500));
  app.registerExtension({ name: `slow ${app.extensions.length}`, afterConfigureGraph });
}"""
# So that no test is served from another's cache.
seeds = itertools.count(100)


def panel(page):
    return page.locator(".figd-panel:not(:has(button)):visible")


def open_graph(page, server, kind=SAMPLER, prefix="browser", **palette):
    stage, energy = small_scene(seed=next(seeds)), node("FIGD_PaletteEnergy", colors="navy 60%, crimson 40%", **palette)[0]
    if kind == APPLY:
        latent = stage.stock(model=node(APPLY, model=stage.inputs["model"], vae=stage.vae, energy=energy)[0])
        return show(page, server, [stage.saved(latent, prefix)], APPLY)
    latent = stage.guided(energy)
    show(page, server, [stage.saved(latent, prefix), node("PreviewAny", source=latent._replace(slot=1))[0]], SAMPLER)


def reported(server, prompt_id):
    """The palette's figures in the `report` output, as a pattern."""
    (report,) = (output["text"][0] for output in server.wait(prompt_id).values() if "text" in output)
    return re.compile(".*".join(map(re.escape, re.search(r"palette: (\S+) -> (\S+)", report).groups())))


def filled(page):
    """The panel's text, once it shows a finished run."""
    expect(panel(page)).to_contain_text(re.compile(r"\d s\b"))
    return panel(page).text_content()


def front_tab(page):
    return page.evaluate("() => app.extensionManager.workflow.activeWorkflow.filename")


def click_tab(page, name):
    page.locator(".workflow-label").get_by_text(name, exact=True).dispatch_event("click")
    page.wait_for_function("(name) => app.extensionManager.workflow.activeWorkflow.filename == name", arg=name)


def test_the_panel_says_what_the_report_does_and_is_not_saved(page, server):
    prefix = f"png{next(seeds)}"
    open_graph(page, server, prefix=prefix, mask=node("SolidMask", value=0.0, width=64, height=64)[0])
    before = page.evaluate(VALUES)
    expect(panel(page)).to_contain_text(reported(server, run(page)))
    for words in (
        r"palette: \d+% closer",
        r"step \d+.*result",
        "Less is closer",
        r"step 2.*step 4",
        r"took \d+\.\d\d s",
        "unpainted",
    ):
        expect(panel(page)).to_contain_text(re.compile(words))
    assert "figd_" not in page.evaluate("async () => JSON.stringify(await app.graphToPrompt())")
    (png,) = (server.base / "output").glob(f"{prefix}_*")
    drop(page, png)
    assert [page.evaluate(VALUES)[key] for key in before if "FIGD" in before[key][0]] == [
        values for values in before.values() if "FIGD" in values[0]
    ]


@pytest.mark.parametrize("kind", [SAMPLER, APPLY])
def test_a_result_goes_to_the_tab_that_ran_and_stays_there(page, server, kind):
    open_graph(page, server, kind)
    other = front_tab(page)
    open_graph(page, server, kind)
    own, stage = front_tab(page), small_scene(steps=5000)
    blocker = server.queue(server.prompt([stage.saved(stage.stock())]))

    def leave():
        click_tab(page, other)
        server.request("/interrupt", {"prompt_id": blocker})

    run(page, leave)
    page.wait_for_timeout(300)
    assert not FIGURES.search("".join(page.locator(".figd-panel:not(:has(button))").all_text_contents()))
    click_tab(page, own)
    assert "closer" in filled(page)


def drop(page, file):
    page.evaluate(
        "([bytes, name]) => app.handleFile(new File([new Uint8Array(bytes)], name, { type: 'image/png' }))",
        [list(file.read_bytes()), file.name],
    )
    page.wait_for_function("(name) => app.extensionManager.workflow.activeWorkflow.filename == name", arg=file.stem)


def open_as_template(page):
    """The graph in front, again in a new tab, and in the same view."""
    page.evaluate(OPEN_TEMPLATE, page.evaluate("() => ({ ...app.graph.serialize(), id: undefined })"))
    page.evaluate("() => { Object.assign(app.canvas.ds, { scale: 1, offset: [120, 150] }); app.canvas.setDirty(true, true) }")


def test_a_template_or_a_dropped_png_does_not_show_the_last_tabs_result(page, server):
    open_graph(page, server, prefix=(prefix := f"dropped{next(seeds)}"))
    own = front_tab(page)
    run(page)
    shown = filled(page)
    (png,) = (server.base / "output").glob(f"{prefix}_*")
    for open_another in (lambda: open_as_template(page), lambda: drop(page, png)):
        page.evaluate(SLOW_PACK)
        open_another()
        expect(panel(page)).to_contain_text("After a run", timeout=10_000)
        click_tab(page, own)
        expect(panel(page)).to_have_text(shown)


def test_runs_outlive_a_reload_whether_they_end_during_it_or_after_it(page, server):
    def held_up_run():
        stage = small_scene(steps=5000, seed=next(seeds))
        blocker = server.queue(server.prompt([stage.saved(stage.stock())]))
        set_widget(page, SAMPLER, "seed", next(seeds))
        return blocker, queue(page)

    def finish(blocker, prompt_id):
        while not server.request(f"/history/{prompt_id}"):
            server.request("/interrupt", {"prompt_id": blocker})
            page.wait_for_timeout(100)

    open_graph(page, server)
    first, second = held_up_run(), held_up_run()
    reload(page, lambda: finish(*first))
    try:
        expect(panel(page)).to_contain_text(reported(server, first[1]), timeout=20_000)
    finally:
        finish(*second)
    expect(panel(page)).to_contain_text(reported(server, second[1]))


def test_a_result_stays_when_its_workflow_is_renamed(page, server):
    open_graph(page, server)
    run(page)
    shown = filled(page)
    page.evaluate(
        "(path) => app.extensionManager.workflow.renameWorkflow(app.extensionManager.workflow.activeWorkflow, path)",
        f"workflows/named{next(seeds)}.json",
    )
    change(page, SAMPLER, "node.title = 'Changed'")
    page.evaluate("() => new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))")
    assert panel(page).text_content() == shown


def test_after_an_undo_the_next_run_is_shown(page, server):
    open_graph(page, server)
    run(page)
    expect(panel(page)).to_contain_text(FIGURES)
    first = panel(page).text_content()
    change(page, SAMPLER, "node.title = 'Changed'")
    page.keyboard.press("Control+z")
    page.wait_for_function(f"() => app.graph.findNodesByType('{SAMPLER}')[0]?.title == 'FIGD KSampler'")
    expect(panel(page)).to_have_text(first)
    set_widget(page, SAMPLER, "seed", next(seeds))
    second = reported(server, run(page))
    assert not second.search(first)
    expect(panel(page)).to_contain_text(second)


def test_a_cached_run_fills_the_panels(page, server):
    stage = small_scene(seed=next(seeds))
    model = node(APPLY, model=stage.inputs["model"], vae=stage.vae, energy=node("FIGD_PaletteEnergy", colors="red")[0])[0]
    latents = stage.guided(node("FIGD_PaletteEnergy")[0]), stage.stock(model=model)
    show(page, server, [stage.saved(latent) for latent in latents], SAMPLER, APPLY)
    run(page)
    expect(panel(page)).to_contain_text([FIGURES, FIGURES])
    before = panel(page).all_text_contents()
    # A new tab has no results, and all of its run comes from the cache.
    open_as_template(page)
    expect(panel(page)).to_contain_text(["After a run"] * 2)
    run(page)
    expect(panel(page).filter(has_text=FIGURES)).to_have_count(2)
    assert sorted(panel(page).all_text_contents()) == sorted(before)


@pytest.mark.parametrize(
    ("kind", "way", "words"),
    [(APPLY, "bypass", "No sampler took a step"), (APPLY, "KSampler", "No sampler took a step"), (SAMPLER, SAMPLER, "no steps")],
    ids=["bypassed", "denoise 0 in the stock sampler", "denoise 0"],
)
def test_no_chart_stands_beside_an_unguided_picture(page, server, kind, way, words):
    open_graph(page, server, kind)
    run(page)
    expect(panel(page)).to_contain_text(FIGURES)
    if way == "bypass":
        change(page, kind, "node.mode = 4")
    else:
        set_widget(page, way, "denoise", 0)
    run(page)
    expect(panel(page)).not_to_contain_text(FIGURES)
    expect(panel(page)).to_contain_text(words)


def test_a_panel_inside_a_subgraph_is_filled(page, server):
    open_graph(page, server)
    on_node(page, SAMPLER, "window.made = app.graph.convertToSubgraph(new Set([node]))")
    figures = reported(server, run(page))
    page.evaluate("() => app.canvas.openSubgraph(made.subgraph, made.node)")
    expect(panel(page)).to_contain_text(figures)


def test_a_run_resizes_no_node_and_the_wheel_zooms_over_the_panel(page, server):
    source = node("EmptyImage", width=64, height=64, batch_size=2, color=next(seeds))[0]
    fused = node("FIGD_FuseSources", image_a=source, mode="blend", balance=0.8)[0]
    show(page, server, [node("PreviewImage", images=fused)[0]], "FIGD_FuseSources")
    expect(panel(page)).to_be_visible()
    # Nodes 2.0 measures a new node some frames after it has drawn it.
    page.wait_for_timeout(500)
    sizes = page.evaluate(SIZES)
    run(page)
    expect(panel(page)).to_contain_text("'balance' did nothing")
    assert page.evaluate(SIZES) == sizes
    panel(page).hover()
    page.mouse.wheel(0, 120)
    page.wait_for_function("() => app.canvas.ds.scale < 1")


def test_what_other_packs_write_stays_text(page, server):
    hostile, stage = '<img src=x onerror="window.hacked=1">', small_scene()
    show(page, server, [stage.saved(stage.guided(node("FIGD_PaletteEnergy")[0]))], SAMPLER)
    prompt_id = run(page)
    filled(page)
    line = {"name": hostile, "points": [[1, 1]], "when": hostile, "result": 1}
    page.evaluate(
        """([prompt_id, result]) => app.api.dispatchCustomEvent("figd.result", {
            prompt_id, nodes: [String(app.graph.findNodesByType("FIGD_KSampler")[0].id)], result: JSON.stringify(result) })""",
        [prompt_id, {"text": hostile, "warnings": [hostile], "lines": [line], "advice": hostile}],
    )
    expect(panel(page)).to_contain_text(re.compile(".*".join([re.escape(hostile)] * 5)))
    assert page.locator(".figd-panel img").count() == 0
