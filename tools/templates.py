"""The files of example_workflows/."""

import json
import sys
from pathlib import Path
from typing import Any

from . import examples
from .layout import ROOT
from .server import in_order
from .workflow import workflow


def schemas() -> dict[str, Any]:
    """As much of the server's /object_info as a saved workflow needs."""
    found = {}
    for kind, node in sys.modules["nodes"].NODE_CLASS_MAPPINGS.items():
        names = getattr(node, "RETURN_NAMES", None) or node.RETURN_TYPES
        found[kind] = {"input": node.INPUT_TYPES(), "output": node.RETURN_TYPES, "output_name": names}
    return found


def _example(build: Any) -> str:
    outputs = build()
    values = [value for made in in_order(outputs) for value in made.inputs.values() if isinstance(value, str)]
    note = [f"## {build.__name__.replace('_', ' ').capitalize()}", " ".join(build.__doc__.split())]
    note += [
        f"[{v}]({examples.DOWNLOADS[v]['url']}) goes into `models/{examples.DOWNLOADS[v]['directory']}`."
        for v in values
        if v in examples.DOWNLOADS
    ]
    if any("download" in value for value in values):
        note.append("Entries that say *download* fetch their file on the first run.")
    return json.dumps(workflow(schemas(), outputs, "\n\n".join(note), examples.DOWNLOADS), indent=1) + "\n"


def files() -> dict[Path, str]:
    return {ROOT / "example_workflows" / f"{build.__name__}.json": _example(build) for build in examples.EXAMPLES}
