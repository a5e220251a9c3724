"""Writes what is made from the code: the help pages, the node reference and the example workflows.

Given a version, it also records that release's sockets for the tests.
"""

import inspect
import json
import sys
from pathlib import Path
from typing import Any

from . import templates
from .inprocess import boot, pack
from .layout import DEV, ROOT
from .workflow import WIDGET_TYPES


def _row(entry: Any) -> str:
    value = getattr(entry, "default", None)
    if entry.get_io_type() == "COMBO" and entry.id not in ("name", "sampler_name", "scheduler"):
        value = value or entry.options[0]
        value = ", ".join(f"**{option}**" if option == value else option for option in entry.options)
    elif getattr(entry, "max", None) is not None and entry.id != "seed":
        value = f"**{value:g}** ({entry.min:g} to {entry.max:g})"
    else:
        value = entry.get_io_type().replace(",", " or ") + (", optional" if entry.optional else "")
    return f"| `{entry.id}` | {value} | {entry.tooltip} |"


def _page(node: Any, heading: str) -> str:
    inputs, outputs = node.sockets()
    lines = [
        f"{heading} {node.TITLE}",
        "",
        inspect.getdoc(node) or "",
        "",
        f"Id: `{node.GET_SCHEMA().node_id}`",
        "",
        "| Input | Takes | What it does |",
        "|---|---|---|",
    ]
    lines += [*map(_row, inputs), "", "| Output | What it is |", "|---|---|"]
    return "\n".join([*lines, *(f"| `{entry.display_name or entry.get_io_type()}` | {entry.tooltip} |" for entry in outputs), ""])


def pages() -> dict[Path, str]:
    nodes = pack("nodes").NODES
    intro = "# Nodes\n\nEach node's help page in ComfyUI has the same text. Defaults are bold.\n\n"
    reference = {ROOT / "docs" / "nodes.md": intro + "\n".join(_page(node, "##") for node in nodes)}
    return reference | {ROOT / "web" / "docs" / node.GET_SCHEMA().node_id / "en.md": _page(node, "#") for node in nodes}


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
