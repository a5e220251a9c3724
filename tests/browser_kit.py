"""Driving ComfyUI's page in Chromium."""

import re

VALUES = "() => Object.fromEntries(app.graph.nodes.map((n) => [n.id, [n.type, n.serialize().widgets_values ?? []]]))"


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


def load(page, graph):
    page.evaluate("(graph) => app.loadGraphData(graph)", graph)
