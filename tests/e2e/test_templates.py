"""The templates: as the page opens them, on the real server, and on each family's own model class."""

import itertools
import json
import re
import zipfile
from collections import Counter

import pytest

import kit
from browser_kit import OPEN_TEMPLATE, VALUES, load, opened
from comfyui_figd.networks.downloads import NETWORKS, current_name
from tools import demo, pictures, stand_ins
from tools.layout import DATA, ROOT
from tools.models import seeded
from tools.server import Failed, Link, in_order, node
from tools.workflows import examples, fusion_jobs, model_files, templates
from tools.workflows.columns import title_of

FILES = {file.stem: file for file in sorted((ROOT / "example_workflows").glob("*.json"))}
TEMPLATES = {name: json.loads(file.read_text("utf-8")) for name, file in FILES.items()}
RELEASED = ROOT / "tests" / "released"
OLD_WORKFLOWS = {
    (version, file.stem): json.loads(file.read_text("utf-8"))
    for version in ("0.1.0", "0.2.0")
    for file in zipfile.Path(RELEASED / f"{version}.workflows.zip").iterdir()
}
STAND_INS = {
    **dict.fromkeys((model_files.SD15, model_files.SDXL, "flux1-schnell-fp8.safetensors"), examples.POCKET),
    **dict.fromkeys((f"control_v11p_sd15_{kind}_fp16.safetensors" for kind in ("openpose", "scribble")), examples.POCKET_CANNY),
    **dict.fromkeys((examples.VGG, examples.DINO, "face-parsing"), "vit"),
    examples.CLIP: "clip",
    examples.AURAFACE: "identity.onnx",
    examples.YUNET: "yunet_final.pth",
}
FAMILIES = {"style_sdxl": "sdxl", "style_z_image": "zimage", "style_flux2_klein": "flux2", "style_qwen_image": "qwen"}
TINY = {"sdxl": "taesdxl", "zimage": "taef1", "flux2": "taef2", "qwen": "taew2_1"}
WINDOW = {"width": 1600, "height": 900}
# The tabs with the Run bar, the side bar, and the minimap with the zoom bar. The last two reach beyond the window's edge.
TOOLBARS = (0, 0, 1600, 92), (-1600, 0, 60, 1800), (1340, 640, 3200, 1800)
# What is on screen, in the page's pixels. A wire is behind a node if it crosses a rectangle just inside the node's sockets.
SEEN = """async () => {
  await new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)));
  const { canvas } = app, { ds, ctx } = canvas, origin = canvas.canvas.getBoundingClientRect();
  canvas.draw(true, true);
  const drawn = (node) => {
    const box = document.querySelector(`[data-node-id="${node.id}"]`)?.getBoundingClientRect();
    // Frontend 1.32 draws an empty body under a node that opens folded. No layout can help that, so only its title bar counts.
    if (box) return [box.left, box.top, box.right, node.collapsed ? box.top + 30 * ds.scale : box.bottom];
    const [x, y, width, height] = node.boundingRect, [left, top] = ds.convertOffsetToCanvas([x, y]);
    return [origin.x + left, origin.y + top, origin.x + left + width * ds.scale, origin.y + top + height * ds.scale];
  };
  const crossed = ([left, top, right, bottom]) => {
    const [[x0, y0], [x1, y1]] = [[left, top], [right, bottom]].map(([x, y]) => ds.convertCanvasToOffset([x - origin.x, y - origin.y]));
    const rim = [];
    for (let x = x0 + 20; x < x1 - 20; x += 4) rim.push([x, y0 + 6], [x, y1 - 6]);
    for (let y = y0 + 6; y < y1 - 6; y += 4) rim.push([x0 + 20, y], [x1 - 20, y]);
    return [...canvas.renderedPaths].some(({ path }) => path && rim.some(([x, y]) => ctx.isPointInStroke(path, x, y)));
  };
  ctx.save(), ctx.resetTransform(), (ctx.lineWidth = 4);
  const nodes = app.graph.nodes.map((node) => ({ title: node.title, box: drawn(node), crossed: crossed(drawn(node)) }));
  ctx.restore();
  return { nodes, wires: [...canvas.renderedPaths].filter(({ path }) => path).length, zoom: ds.scale };
}"""
LEAST_ZOOM = 8 / 14  # below it, the classic renderer draws no text


def overlap(a, b):
    return min(a[2], b[2]) > max(a[0], b[0]) and min(a[3], b[3]) > max(a[1], b[1])


def small(prompt):
    sizes = {"steps": 3, "megapixels": 0.01}
    for entry in prompt.values():
        sized = "Latent" in entry["class_type"] or entry["class_type"] == "ImageScale"
        smaller = sizes | ({"width": 32, "height": 32} if sized else {})
        entry["inputs"] = {
            k: smaller.get(k, STAND_INS.get(current_name(v), v) if isinstance(v, str) else v) for k, v in entry["inputs"].items()
        }
    return prompt


@pytest.fixture(scope="module", autouse=True)
def example_picture():
    pictures.sample("astronaut").resize((192, 192)).save(kit.BASE / "input" / examples.PICTURE)
    (folder := kit.BASE / "input" / fusion_jobs.FOLDER).mkdir(exist_ok=True)
    for gain in (0.4, 1):
        pictures.as_image(gain * pictures.as_tensor(pictures.sample("astronaut"), 96)).save(folder / f"{gain}.png")


@pytest.fixture
def empty_model_files():
    """Enough for the server to validate a graph that names them."""
    paths = [kit.BASE / "models" / file.directory / name for name, file in model_files.FILES.items() if name not in STAND_INS]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    yield
    for path in paths:
        path.unlink()


def test_the_files_are_those_that_the_code_makes():
    assert FILES.keys() == templates.JOBS.keys()
    for path, text in templates.files().items():
        # Newer hosts give some stock nodes more sockets, so only what was chosen is compared.
        made, saved = (
            [(n["type"], n["pos"], n["widgets_values"]) for n in g["nodes"]] for g in (json.loads(text), TEMPLATES[path.stem])
        )
        assert made == saved, "run: python3 tools/dev.py run tools.manual"


def opened_whole(page, graph):
    """The prompt that the page makes of `graph`."""
    load(page, graph)
    assert page.evaluate("() => app.graph.nodes.filter((n) => !LiteGraph.registered_node_types[n.type]).length") == 0
    loaded = page.evaluate(VALUES)
    for saved in graph["nodes"]:
        values = [current_name(value) if isinstance(value, str) else value for value in saved["widgets_values"]]
        assert loaded[str(saved["id"])][1][: len(values)] == values
    assert not re.search(r"MB, \S+\)", json.dumps(loaded))
    assert page.evaluate("() => app.graph.links.size") == len(graph["links"])
    return page.evaluate("async () => (await app.graphToPrompt()).output")


@pytest.mark.parametrize("renderer", ["classic"], indirect=True)
@pytest.mark.parametrize("name", TEMPLATES)
def test_every_template_opens_whole_and_runs(page, server, empty_model_files, name):
    prompt = opened_whole(page, TEMPLATES[name])
    for number, made in enumerate(in_order(templates.JOBS[name]()), 1):
        chosen = {key: value for key, value in made.inputs.items() if not isinstance(value, Link)}
        assert chosen.items() <= prompt[str(number)]["inputs"].items()
    assert_runs(server, prompt)


@pytest.mark.parametrize("renderer", ["classic"], indirect=True)
@pytest.mark.parametrize(("version", "name"), OLD_WORKFLOWS)
def test_an_old_workflow_opens_whole_and_its_api_prompt_runs(page, server, empty_model_files, version, name):
    graph, sockets = OLD_WORKFLOWS[version, name], json.loads((RELEASED / f"{version}.sockets.json").read_text("utf-8"))
    prompt = opened_whole(page, graph)
    # As that version saved it: with its own inputs only, and its own names for downloads.
    for saved in (saved for saved in graph["nodes"] if saved["type"] in sockets and str(saved["id"]) in prompt):
        then, entry = sockets[saved["type"]], prompt[str(saved["id"])]
        known = {*then["links"], *(widget.partition(":")[0] for widget in then["widgets"])}
        old_names = {current_name(value): value for value in saved["widgets_values"] if isinstance(value, str)}
        entry["inputs"] = {k: old_names.get(v, v) if isinstance(v, str) else v for k, v in entry["inputs"].items() if k in known}
    assert_runs(server, prompt)


def test_every_old_name_of_a_download_is_accepted_and_migrated(page, server):
    choices = json.loads((RELEASED / "0.2.0.sockets.json").read_text("utf-8"))
    made = [node("FIGD_LoadNetwork", name=name)[0] for name in choices["FIGD_LoadNetwork"]["choices"]["name"]]
    made += [node("FIGD_Options", decoder=name)[0] for name in choices["FIGD_Options"]["choices"]["decoder"]]
    # At strength 0 they are validated, and nothing is downloaded.
    energy = None
    for network in made[: len(NETWORKS)]:
        energy = node("FIGD_TextEnergy", network=network, text="a cat", energy=energy)[0]
    server.run([node("FIGD_PaintImage", image=node("EmptyImage")[0], energy=energy, strength=0)[0]], made[len(NETWORKS) :])
    saved = [
        {
            "id": id,
            "type": link.node.kind,
            **{"pos": [0, 0], "size": [270, 80], "flags": {}, "order": id, "mode": 0, "properties": {}},
            "widgets_values": ["figd"] * ("decoder" in link.node.inputs) + [*link.node.inputs.values()],
        }
        for id, link in enumerate(made, 1)
    ]
    load(page, {"version": 0.4, "last_node_id": len(saved), "last_link_id": 0, "links": [], "nodes": saved})
    unlisted = "() => app.graph.nodes.flatMap((n) => n.widgets).filter((w) => w.type == 'combo' && !w.options.values.includes(w.value)).length"
    assert len(page.evaluate(VALUES)) == len(made) and page.evaluate(unlisted) == 0
    decoders = page.evaluate("() => app.graph.findNodesByType('FIGD_Options')[0].widgets[1].options.values")
    assert [name for name in decoders if "download" in name] == ["tiny, download if missing"]


def assert_runs(server, prompt):
    if "download: YuNet" in json.dumps(prompt) and not (DATA / "faces").exists():
        if "FIGD_FaceEnergy" in json.dumps(prompt):
            pytest.skip("running it needs the face detector under FIGD_DATA")
        for entry in prompt.values():
            entry["inputs"].pop("detector", None)
    queued = server.queue(small(prompt))
    if "UNETLoader" in json.dumps(prompt):
        # It is valid, and stops at the first empty file. The next test runs it.
        with pytest.raises(Failed, match="header"):
            server.wait(queued)
    else:
        assert any(output["images"][0]["type"] == "output" for output in server.wait(queued).values() if "images" in output)


@pytest.mark.parametrize("name, family", FAMILIES.items())
def test_a_family_template_guides_that_family_through_its_tiny_autoencoder(name, family, caplog):
    model = seeded.diffusion_model(family)
    seeded.install_tiny_decoders(kit.BASE, [TINY[family]])
    changes = {
        **stand_ins.loaders(model.model, seeded.vae(family), model.conditioning),
        "Picture size": {"width": 64, "height": 64},
        "Painting": (kit.picture(),),
        "Style network": (kit.network("vit"),),
        "FIGD_StyleEnergy": {"detector": None},
    }
    (saved,) = outputs = templates.JOBS[name]()
    with caplog.at_level("INFO"):
        guided = stand_ins.run(outputs, changes)[saved.node][0]
    assert guided.shape == (1, 64, 64, 3)
    assert f"tiny ({TINY[family]}" in caplog.text
    first, last = re.search(r"style: (\S+) -> (\S+)", caplog.text).groups()
    assert float(last) < float(first)


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_template_is_readable_as_it_opens(page, name):
    page.set_viewport_size(WINDOW)
    page.evaluate(OPEN_TEMPLATE, TEMPLATES[name])
    seen = page.evaluate(SEEN)
    nodes = seen["nodes"]
    assert seen["zoom"] >= LEAST_ZOOM
    assert seen["wires"] >= len(TEMPLATES[name]["links"])
    assert not [title for title, count in Counter(node["title"] for node in nodes).items() if count > 1]
    assert not [(a["title"], b["title"]) for a, b in itertools.combinations(nodes, 2) if overlap(a["box"], b["box"])]
    assert not [node["title"] for node in nodes if any(overlap(node["box"], bar) for bar in TOOLBARS)]
    assert not [node["title"] for node in nodes if node["crossed"]]


def test_without_its_reroutes_a_wire_is_seen_behind_a_node(page):
    graph = TEMPLATES["style_sdxl"]
    page.set_viewport_size(WINDOW)
    page.evaluate(OPEN_TEMPLATE, graph | {"extra": graph["extra"] | {"reroutes": [], "linkExtensions": []}})
    assert "Prompt" in [node["title"] for node in page.evaluate(SEEN)["nodes"] if node["crossed"]]


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_note_names_nodes_and_widgets_that_are_there(name):
    nodes = in_order(templates.JOBS[name]())
    schemas = templates.schemas()
    specs = [spec for made in nodes for part in ("required", "optional") for spec in schemas[made.kind]["input"].get(part, {})]
    named = set(TEMPLATES[name]["nodes"][-1]["widgets_values"][0].split("*")[1::2])
    assert named and named <= {*specs, *map(title_of, nodes)}


def test_the_first_template_needs_no_download_and_no_checkpoint():
    assert "It needs no model, and downloads nothing" in TEMPLATES[min(TEMPLATES)]["nodes"][-1]["widgets_values"][0]


def test_the_note_adds_up_the_downloads():
    note = TEMPLATES["style_flux2_klein"]["nodes"][-1]["widgets_values"][0]
    assert "16.1 GB of models" in note  # 7.8 + 8.0 + 0.3
    assert "downloads 559 MB" in note  # VGG-16, YuNet and TAEF2: 553 + 0.4 + 5.4


def test_the_template_browser_lists_every_template_with_its_thumbnail(server):
    assert set(FILES) <= set(server.request("/workflow_templates")["comfyui_figd"])
    assert {file.stem for file in (ROOT / "example_workflows").glob("*.jpg")} == set(FILES)


def test_the_development_server_opens_on_the_pocket_graph(browser, server):
    page = opened(browser, server, demo.serve(server), vue=False)
    page.wait_for_function("() => app.graph.nodes.some((n) => n.type == 'FIGD_StyleEnergy')")
    assert examples.POCKET in json.dumps(page.evaluate(VALUES))
    page.close()
