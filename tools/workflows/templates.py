"""The files of example_workflows/."""

import inspect
import json
import sys
from pathlib import Path
from typing import Any

from ..inprocess import pack
from ..layout import ROOT
from ..server import in_order
from . import fusion_jobs, jobs
from .examples import NETWORKS
from .model_files import FILES
from .workflow import workflow

JOBS = {job.__name__: job for job in (*jobs.JOBS, *fusion_jobs.JOBS)}


def schemas() -> dict[str, Any]:
    """As much of the server's /object_info as a saved workflow needs."""
    found = {}
    for kind, node in sys.modules["nodes"].NODE_CLASS_MAPPINGS.items():
        names = getattr(node, "RETURN_NAMES", None) or node.RETURN_TYPES
        found[kind] = {"input": node.INPUT_TYPES(), "output": node.RETURN_TYPES, "output_name": names}
    return found


def _downloads(values: list[str]) -> list[str]:
    """What the graph with these widget values needs, as lines of its note."""
    models = {name: FILES[name] for name in values if name in FILES}
    fetched = {pack("networks.downloads").short_name(label): NETWORKS[label] for label in values if label in NETWORKS}
    if pack("host.vae.decoders").DOWNLOAD in values:
        (latent_format,) = (file.latent_format for file in models.values() if file.latent_format)
        fetched["the tiny decoder"] = pack("networks.tiny.families").family_of(latent_format, None).download
    lines = []
    if models:
        lines.append(f"## It needs {sum(file.gigabytes for file in models.values()):.1f} GB of models:")
        lines += [f"- [{name}]({file.url}), {file.gigabytes} GB, in models/{file.directory}" for name, file in models.items()]
    if fetched:
        lines.append(f"## The first run downloads {sum(each.megabytes for each in fetched.values()):.0f} MB:")
        lines += [f"- {name}, {download.megabytes:g} MB" for name, download in fetched.items()]
    return lines or ["## It needs no model, and downloads nothing."]


def _template(job: jobs.Job) -> str:
    outputs = job()
    values = [value for made in in_order(outputs) for value in made.inputs.values() if isinstance(value, str)]
    heading, *advice = (inspect.getdoc(job) or "").splitlines()
    advice += [jobs.ADVICE[made.kind] for made in in_order(outputs) if made.kind in jobs.ADVICE]
    # A note's body text is too small to read at the zoom that a template opens with. Headings are not.
    note = "\n".join([f"# {heading}", *(f"## {line}" for line in advice), *_downloads(values)])
    return json.dumps(workflow(schemas(), outputs, note), indent=1) + "\n"


def files() -> dict[Path, str]:
    return {ROOT / "example_workflows" / f"{name}.json": _template(job) for name, job in JOBS.items()}
