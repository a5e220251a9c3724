"""Writes what is made from the code: the help pages, the node reference and the example workflows.

Given a version, it also records that release's sockets for the tests.
"""

import inspect
import json
import sys
from pathlib import Path
from typing import Any

from .inprocess import boot, pack
from .layout import DEV, ROOT
from .workflows import templates
from .workflows.workflow import WIDGET_TYPES

ABOUT_ENERGY = (
    "An *energy* is a goal for the picture, such as a style, a palette or a face, with a score for how far the picture is "
    "from it. Lower is closer. While the picture forms, FIGD steers it toward a lower score. To use one, connect it to FIGD "
    "KSampler or Apply FIGD Guidance. To use several, connect each to the next one's `energy` input."
)
PLAIN_TYPES = {"INT": "a number", "STRING": "text", "COMBO": "a list"}
Row = tuple[str, str, str]  # a socket's name, what it takes or gives, and its tooltip


def _takes(entry: Any) -> str:
    default = getattr(entry, "default", None)
    if entry.get_io_type() == "COMBO" and entry.id not in ("name", "sampler_name", "scheduler"):
        # As code, since a choice may hold a comma.
        return " / ".join(f"`{option}`" + " (default)" * (option == (default or entry.options[0])) for option in entry.options)
    if getattr(entry, "max", None) is not None and entry.id != "seed":
        return f"{entry.min:g} to {entry.max:g}, default {default:g}"
    if entry.get_io_type() == "BOOLEAN":
        return f"{'on' if default else 'off'} by default"
    kinds = (PLAIN_TYPES.get(kind, kind) for kind in entry.get_io_type().split(","))
    return " or ".join(kinds) + (", optional" if entry.optional else "")


def _rows(node: Any) -> dict[str, list[Row]]:
    inputs, outputs = node.sockets()
    return {
        "Input": [(entry.id, _takes(entry), entry.tooltip) for entry in inputs],
        "Output": [(entry.display_name or entry.get_io_type(), entry.get_io_type(), entry.tooltip) for entry in outputs],
    }


def _help_page(node: Any) -> str:
    """It has no table, as ComfyUI's side panel is too narrow for one."""
    rows = _rows(node)
    parts = [inspect.getdoc(node) or ""]
    if "Energy" in node.TITLE or any(name == "energy" for name, _, _ in rows["Input"]):
        parts += ["## What is an energy?", ABOUT_ENERGY]
    parts += ["## Inputs", *(f"**{name}**: {takes}<br>{tooltip}" for name, takes, tooltip in rows["Input"])]
    parts += ["## Outputs", *(f"**{name}**<br>{tooltip}" for name, _, tooltip in rows["Output"])]
    return "\n\n".join(parts) + "\n"


def _section(node: Any) -> str:
    parts = [f"## {node.TITLE}", inspect.getdoc(node) or "", f"Id: `{node.GET_SCHEMA().node_id}`"]
    for side, rows in _rows(node).items():
        lines = (f"| `{name}` | {kind} | {tooltip} |" for name, kind, tooltip in rows)
        parts.append("\n".join([f"| {side} | Holds | Meaning |", "|---|---|---|", *lines]))
    return "\n\n".join(parts)


def pages() -> dict[Path, str]:
    nodes = pack("nodes").NODES
    reference = ["# Nodes", "Each node's help page in ComfyUI has the same text.", ABOUT_ENERGY, *map(_section, nodes)]
    helps = {ROOT / "web" / "docs" / node.GET_SCHEMA().node_id / "en.md": _help_page(node) for node in nodes}
    return {ROOT / "docs" / "nodes.md": "\n\n".join(reference) + "\n"} | helps


def sockets() -> dict[str, Any]:
    """All that a saved workflow relies on. tests/released/ holds this for each release."""
    found = {}
    for node in pack("nodes").NODES:
        inputs, outputs = node.sockets()
        widgets = [entry for entry in inputs if entry.get_io_type() in WIDGET_TYPES]
        # The samplers and schedulers are the host's to list, and the files the user's.
        choices = {e.id: e.options for e in widgets if e.get_io_type() == "COMBO" and e.id not in ("sampler_name", "scheduler")}
        found[node.GET_SCHEMA().node_id] = {
            "widgets": [f"{entry.id}: {entry.get_io_type()}" for entry in widgets],
            "links": {entry.id: entry.get_io_type() for entry in inputs if entry not in widgets},
            "required": [entry.id for entry in inputs if not entry.optional],
            "ranges": {entry.id: [entry.min, entry.max] for entry in widgets if hasattr(entry, "max")},
            "choices": {
                name: list(pack("networks.downloads").NETWORKS) if name == "name" else listed for name, listed in choices.items()
            },
            "outputs": [entry.get_io_type() for entry in outputs],
        }
    return found


def main() -> None:
    (DEV / "base" / "input").mkdir(parents=True, exist_ok=True)
    boot(DEV / "base")
    graphs = templates.files()
    for version in sys.argv[1:]:
        graphs[ROOT / "tests" / "released" / f"{version}.sockets.json"] = json.dumps(sockets(), indent=1) + "\n"
    for path, text in (pages() | graphs).items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8", newline="\n")


if __name__ == "__main__":
    main()
