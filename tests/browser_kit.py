"""Driving ComfyUI's page in Chromium."""

import re
from urllib.parse import urljoin

from tools.server import node
from tools.workflows import examples
from tools.workflows.workflow import workflow

VALUES = "() => Object.fromEntries(app.graph.nodes.map((n) => [n.id, [n.type, n.serialize().widgets_values ?? []]]))"

# As the template browser opens one.
OPEN_TEMPLATE = "(graph) => app.loadGraphData(graph, true, true, 'template', { openSource: 'template' })"


def is_ours(message):
    """The stock page asks for files that a bare server lacks, and for other sites, which this server forbids.

    The minimap of older pages complains when a subgraph is opened.
    """
    stock = "Failed to load resource|Content Security Policy|listeners for graph that was never set up"
    return "figd" in message.location["url"] or not re.search(stock, message.text)


def wait_until_ready(page):
    page.wait_for_function("() => window.app?.vueAppReady && LiteGraph.registered_node_types.FIGD_KSampler && app.graph")
    page.wait_for_timeout(1500)


def opened(browser, server, address, vue, settings=None):
    quiet = {"Comfy.TutorialCompleted": True, "Comfy.Workflow.ShowMissingModelsWarning": False, "Comfy.Workflow.Persist": False}
    server.request(
        "/settings", quiet | {"Comfy.VueNodes.Enabled": vue, "Comfy.ColorPalette": "light" if vue else "dark"} | (settings or {})
    )
    page = browser.new_page(viewport={"width": 1700, "height": 1000})
    page.route(lambda url: not url.startswith(server.url), lambda route: route.abort())
    page.goto(address)
    wait_until_ready(page)
    page.errors = []
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    page.on("console", lambda message: message.type == "error" and is_ours(message) and page.errors.append(message.text))
    return page


def load(page, graph):
    page.evaluate("(graph) => app.loadGraphData(graph)", graph)


def small_scene(**inputs):
    stage = examples.scene(examples.POCKET, "daisy")
    stage.inputs.update({"steps": 4, "latent_image": node("EmptyLatentImage", width=64, height=64)[0]} | inputs)
    return stage


def show(page, server, outputs, *kinds):
    """Opens a graph in a new tab, with the nodes of these `kinds` side by side at full size, and the others out of view."""
    graph = workflow(server.schemas, outputs, "")
    for saved in graph["nodes"]:
        saved["pos"] = [450 * kinds.index(saved["type"]), 0] if saved["type"] in kinds else [saved["pos"][0], 5000]
    graph["extra"]["ds"] = {"scale": 1, "offset": [120, 150]}
    load(page, graph)


def on_node(page, kind, code):
    """Runs JavaScript in which `node` is the first node of this kind."""
    return page.evaluate(f"(kind) => {{ const [node] = app.canvas.graph.findNodesByType(kind); {code} }}", kind)


def change(page, kind, code):
    """The same, as one step of undo."""
    on_node(page, kind, f"app.canvas.emitBeforeChange(); {code}; app.canvas.emitAfterChange(); app.canvas.setDirty(true, true)")


def set_widget(page, kind, name, value):
    change(page, kind, f"node.widgets.find(({{ name }}) => name == {name!r}).value = {value!r}")


def queue(page):
    """Presses Run, and gives the prompt's id."""
    with page.expect_response("**/api/prompt") as queued:
        page.evaluate("() => app.queuePrompt(0)")
    return queued.value.json()["prompt_id"]


def run(page, meanwhile=lambda: None):
    """Presses Run, waits for the end, and gives the prompt's id. `meanwhile` is called once the run is queued."""
    page.evaluate("() => app.api.addEventListener('execution_success', ({ detail }) => (window.ran = detail), { once: true })")
    prompt_id = queue(page)
    meanwhile()
    page.wait_for_function("(id) => window.ran?.prompt_id == id", arg=prompt_id, timeout=90_000)
    return prompt_id


def reload(page, while_away=None):
    # The host saves a changed workflow after half a second.
    page.wait_for_timeout(1000)
    known = len(page.errors)
    if while_away:
        address = page.url
        page.goto(urljoin(address, "/system_stats"))
        while_away()
        page.goto(address)
    else:
        page.reload()
    wait_until_ready(page)
    # The stock page logs errors of its own while it starts.
    page.errors[known:] = [error for error in page.errors[known:] if "figd" in error]
