"""A graph as the browser saves it."""

from collections.abc import Sequence
from typing import Any

from ..inprocess import defaults
from ..server import Link, Node, in_order
from .columns import FOLDED, ROW_GAP, TITLE, WIDTH, Arrangement, Wire, arrange, title_of
from .model_files import FILES

WIDGET_TYPES = ("INT", "FLOAT", "STRING", "BOOLEAN", "COMBO")
# Sizes are those of Nodes 2.0, whose nodes are the larger.
MARGINS, SOCKET, WIDGET = 44, 20, 28
# Room for pictures, text boxes and the pack's panels, beside the sockets and widgets.
EXTRA_HEIGHT = {"LoadImage": 240, "LoadImageMask": 240, "SaveImage": 290, "PreviewImage": 220, "MaskPreview": 220}
EXTRA_HEIGHT |= {"CLIPTextEncode": 50, "FIGD_TextEnergy": 50, "FIGD_PaletteEnergy": 190, "FIGD_KSampler": 220}
EXTRA_HEIGHT |= {"FIGD_PaintImage": 80}
EXTRA_HEIGHT |= {"FIGD_ApplyGuidance": 200, "FIGD_FuseSources": 100, "FIGD_MergeEdit": 100, "FIGD_JointSourceFusion": 60}
NOTE_SIZE, WINDOW = (340, 640), (1600, 900)


def _saved(schema: dict[str, Any], made: Node, number: int) -> dict[str, Any]:
    """A node, with no place and no links yet."""
    specs = schema["input"]["required"] | schema["input"].get("optional", {})
    values, sockets, widgets = defaults(specs) | made.inputs, [], []
    for name, (kind, *settings) in specs.items():
        if isinstance(kind, str) and kind not in WIDGET_TYPES:
            sockets.append({"name": name, "type": kind, "link": None})
            continue
        widgets.append(values[name])
        if settings and settings[0].get("control_after_generate"):
            widgets.append("fixed")
    if made.kind in ("LoadImage", "LoadImageMask"):
        widgets.append("image")  # the upload button
    outputs = [
        {"name": name, "type": kind, "links": []} for name, kind in zip(schema["output_name"], schema["output"], strict=True)
    ]
    height = MARGINS + SOCKET * max(len(sockets), len(outputs)) + WIDGET * len(widgets) + EXTRA_HEIGHT.get(made.kind, 0)
    # With these, ComfyUI offers to fetch a model that is missing.
    models = [{"name": name, "url": FILES[name].url, "directory": FILES[name].directory} for name in widgets if name in FILES]
    return {
        "id": number,
        "type": made.kind,
        **({"title": title_of(made)} if title_of(made) else {}),
        "size": [WIDTH, height],
        "flags": {"collapsed": True} if made.kind in FOLDED else {},
        "order": number,
        "mode": 0,
        "inputs": sockets,
        "outputs": outputs,
        "properties": {"Node name for S&R": made.kind} | ({"models": models} if models else {}),
        "widgets_values": widgets,
    }


def _reroutes(wires: Sequence[Wire], arrangement: Arrangement) -> dict[str, Any]:
    """The dots that hold wires in their lanes. Wires of one output share theirs."""
    dots: dict[tuple[int, int], dict[str, Any]] = {}
    last_dots = []
    for number, wire in enumerate(wires, 1):
        parent: dict[str, int] = {}
        for bend in arrangement.bends(wire):
            dot = dots.setdefault(bend, {"id": len(dots) + 1, "pos": list(bend), "linkIds": []} | parent)
            dot["linkIds"].append(number)
            parent = {"parentId": dot["id"]}
        if parent:
            last_dots.append({"id": number} | parent)
    return {"reroutes": list(dots.values()), "linkExtensions": last_dots}


def _note(text: str, number: int) -> dict[str, Any]:
    place = {"pos": [-NOTE_SIZE[0] - 2 * ROW_GAP, TITLE], "size": list(NOTE_SIZE), "flags": {}, "order": 0, "mode": 0}
    return {"id": number, "type": "MarkdownNote", "title": "Read me", "properties": {}, "widgets_values": [text]} | place


def _view(nodes: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The view that newer pages work out for a template. Older ones, and a file that is dropped on the page, take this."""
    left, right = min(each["pos"][0] for each in nodes), max(each["pos"][0] + each["size"][0] for each in nodes)
    bottom = max(each["pos"][1] + each["size"][1] for each in nodes if not each["flags"])
    scale = round(0.75 * min(WINDOW[0] / (right - left), WINDOW[1] / bottom), 3)
    return {"scale": scale, "offset": [round((WINDOW[0] / scale - left - right) / 2), round((WINDOW[1] / scale - bottom) / 2)]}


def workflow(schemas: dict[str, Any], outputs: Sequence[Link], note: str) -> dict[str, Any]:
    saved = {made: _saved(schemas[made.kind], made, number) for number, made in enumerate(in_order(outputs), 1)}
    wires = [
        Wire(made.inputs[socket["name"]], made, slot)
        for made, entry in saved.items()
        for slot, socket in enumerate(entry["inputs"])
        if socket["name"] in made.inputs
    ]
    links = []
    for number, (source, target, slot) in enumerate(wires, 1):
        output = saved[source.node]["outputs"][source.slot]
        output["links"].append(number)
        saved[target]["inputs"][slot]["link"] = number
        links.append([number, saved[source.node]["id"], source.slot, saved[target]["id"], slot, output["type"]])
    arrangement = arrange({made: entry["size"][1] for made, entry in saved.items()}, wires)
    for made, entry in saved.items():
        entry["pos"] = list(arrangement.places[made])
    nodes = [*saved.values(), _note(note, len(saved) + 1)]
    graph = {"last_node_id": len(nodes), "last_link_id": len(links), "nodes": nodes, "links": links}
    # Without the renderer's mark, older pages enlarge the graph by a fifth for Nodes 2.0, and it no longer fits.
    extra = _reroutes(wires, arrangement) | {"ds": _view(nodes), "workflowRendererVersion": "Vue-corrected"}
    return graph | {"groups": [], "config": {}, "extra": extra, "version": 0.4}
