"""A graph as the browser saves it, laid out in columns from left to right."""

from collections.abc import Mapping, Sequence
from typing import Any

from .inprocess import defaults
from .server import Link, Node, in_order

WIDTH, GAP = 320, 50
ASIDE = ("FIGD_Options",)
TITLES = {"positive": "Prompt", "negative": "Negative prompt"}
WIDGET_TYPES = ("INT", "FLOAT", "STRING", "BOOLEAN", "COMBO")
# Room for previews, text boxes and the pack's panels, beside the sockets and widgets.
EXTRA_HEIGHT = {"LoadImage": 260, "SaveImage": 330, "PreviewImage": 230, "CLIPTextEncode": 60, "FIGD_KSampler": 200}
EXTRA_HEIGHT |= {"FIGD_PaletteEnergy": 170, "FIGD_TextEnergy": 60, "PreviewAny": 120}


def _columns(nodes: list[Node]) -> dict[Node, int]:
    """Each node as near as it can be to those that use it. Small sources stand back a column, and results share the last."""
    columns: dict[Node, int] = {}
    for made in reversed(nodes):
        for link in (value for value in made.inputs.values() if isinstance(value, Link)):
            distance = 0 if "Decode" in link.node.kind else 2 if link.node.kind in ASIDE else 1
            columns[link.node] = min(columns.get(link.node, 0), columns.setdefault(made, 0) - distance)
    return {made: columns[made] - min(columns.values()) for made in nodes}


def _split(schema: dict[str, Any], made: Node) -> tuple[list[dict[str, Any]], list[Any]]:
    """A node's input sockets, and its widgets' values in order."""
    specs = schema["input"]["required"] | schema["input"].get("optional", {})
    values, sockets, widgets = defaults(specs) | made.inputs, [], []
    for name, (kind, *settings) in specs.items():
        if isinstance(kind, str) and kind not in WIDGET_TYPES:
            sockets.append({"name": name, "type": kind, "link": None})
            continue
        widgets.append(values[name])
        if settings and settings[0].get("control_after_generate"):
            widgets.append("fixed")
        if settings and settings[0].get("image_upload"):
            widgets.append("image")
    return sockets, widgets


def workflow(schemas: dict[str, Any], outputs: Sequence[Link], note: str, downloads: Mapping[str, Any] = {}) -> dict[str, Any]:
    """`downloads` gives, for a model file's name, the entry with which ComfyUI offers to fetch it."""
    order = in_order(outputs)
    columns, bottoms = _columns(order), dict.fromkeys(range(len(order)), 0)
    saved: dict[Node, dict[str, Any]] = {}
    links: list[list[Any]] = []
    for number, made in enumerate(order, 1):
        schema, column = schemas[made.kind], columns[made]
        sockets, widgets = _split(schema, made)
        height = 14 + 20 * max(len(sockets), len(schema["output"])) + 24 * len(widgets) + EXTRA_HEIGHT.get(made.kind, 0)
        models = [downloads[value] for value in widgets if value in downloads]
        saved[made] = {
            "id": number,
            "type": made.kind,
            "pos": [(column + 1) * (WIDTH + GAP), bottoms[column]],
            "size": [WIDTH, height],
            "flags": {},
            "order": number,
            "mode": 0,
            "inputs": sockets,
            "outputs": [
                {"name": name, "type": kind, "links": []}
                for name, kind in zip(schema["output_name"], schema["output"], strict=True)
            ],
            "properties": {"Node name for S&R": made.kind} | ({"models": models} if models else {}),
            "widgets_values": widgets,
        }
        bottoms[column] += height + GAP + 20
        for slot, socket in enumerate(sockets):
            if (link := made.inputs.get(socket["name"])) is not None:
                socket["link"] = len(links) + 1
                source = saved[link.node]["outputs"][link.slot]
                if link.node.kind == "CLIPTextEncode":
                    saved[link.node]["title"] = TITLES[socket["name"]]
                source["links"].append(socket["link"])
                links.append([socket["link"], saved[link.node]["id"], link.slot, number, slot, source["type"]])
    card = {"id": len(order) + 1, "type": "MarkdownNote", "title": "Read me", "pos": [0, 0], "size": [WIDTH, 380], "flags": {}}
    card |= {"order": 0, "mode": 0, "properties": {}, "widgets_values": [note]}
    # Any smaller, and the page hides the nodes' text.
    view = {"scale": 0.65, "offset": [130, 260]}
    graph = {"last_node_id": card["id"], "last_link_id": len(links), "nodes": [*saved.values(), card], "links": links}
    return graph | {"groups": [], "config": {}, "extra": {"ds": view}, "version": 0.4}
