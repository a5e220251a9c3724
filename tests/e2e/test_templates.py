"""The example workflows, in headless Chromium against the real server."""

import json
import zipfile

import pytest

from browser_kit import VALUES, load, opened
from tools import demo, examples
from tools.layout import DATA, ROOT

EXAMPLES = sorted((ROOT / "example_workflows").glob("*.json"))
with zipfile.ZipFile(ROOT / "tests" / "released" / "0.1.0.workflows.zip") as released:
    WORKFLOWS = {f"0.1 {name}": json.loads(released.read(name)) for name in released.namelist()}
WORKFLOWS |= {file.name: json.loads(file.read_text("utf-8")) for file in EXAMPLES}
STAND_INS = {
    **dict.fromkeys((examples.SD15, examples.SDXL, examples.FLUX), examples.POCKET),
    **dict.fromkeys((examples.POSE, examples.SCRIBBLE), examples.POCKET_CANNY),
    examples.CLIP: "clip",
    examples.VGG: "vit",
    examples.PARSER: "vit",
    examples.AURAFACE: "identity.onnx",
    examples.YUNET: "yunet_final.pth",
}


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
