"""The real ComfyUI inside this process, for tests and benchmarks that need tensors."""

import asyncio
import importlib
import importlib.util
import shutil
import sys
from functools import cache
from pathlib import Path
from typing import Any

import torch

from .layout import DATA, HOST, PACKAGE, ROOT
from .pocket.install import install

EXTRAS = [
    "canny",
    "custom_sampler",
    "dataset",
    "differential_diffusion",
    "freelunch",
    "mask",
    "model_advanced",
    "pag",
    "perpneg",
    "preview_any",
    "sd3",
    "flux",
]


def install_models(base: Path) -> None:
    """The pocket model, and the photo model with its autoencoder if the evaluation files hold that."""
    install(base)
    shutil.copyfile(ROOT / "tools" / "models" / "photo_model.py", base / "custom_nodes" / "photo_model.py")
    (base / "models" / "photo").mkdir(exist_ok=True)
    for file in (DATA / "taef2").glob("*.pth"):
        shutil.copyfile(file, base / "models" / "photo" / file.name)


@cache
def import_pack() -> None:
    """As `comfyui_figd`, whatever the clone's folder is called."""
    spec = importlib.util.spec_from_file_location(PACKAGE, ROOT / "__init__.py", submodule_search_locations=[str(ROOT)])
    assert spec and spec.loader
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[PACKAGE])


def boot(base: Path, *flags: str) -> None:
    """Imports ComfyUI with its models under `base`, then the two stand-in models, and the pack."""
    install_models(base)
    # The pack has a `nodes` of its own, so the host goes first.
    sys.path.insert(0, str(HOST))
    arguments = importlib.import_module("comfy.cli_args")
    device = [] if torch.cuda.is_available() else ["--cpu"]
    arguments.parser.parse_args(["--base-directory", str(base), *device, *flags], arguments.args)
    importlib.import_module("utils.install_util")
    importlib.import_module("comfy.utils").set_progress_bar_enabled(False)
    nodes = importlib.import_module("nodes")
    for extra in EXTRAS:
        asyncio.run(nodes.load_custom_node(str(HOST / "comfy_extras" / f"nodes_{extra}.py"), module_parent="comfy_extras"))
    for stand_in in ("pocket_model.py", "photo_model.py"):
        asyncio.run(nodes.load_custom_node(str(base / "custom_nodes" / stand_in)))
    import_pack()
    for node in pack("nodes").NODES:
        nodes.NODE_CLASS_MAPPINGS[node.GET_SCHEMA().node_id] = node


def pack(module: str) -> Any:
    return importlib.import_module(f"{PACKAGE}.{module}")


def defaults(required: dict[str, Any]) -> dict[str, Any]:
    """The values that a new node's widgets start with."""
    values = {}
    for name, (kind, *rest) in required.items():
        settings = rest[0] if rest else {}
        choices = settings.get("options", ()) if isinstance(kind, str) else kind
        if "default" in settings or choices:
            values[name] = settings["default"] if "default" in settings else choices[0]
    return values


def call(node_id: str, /, **inputs: Any) -> tuple[Any, ...]:
    """Runs a node as the executor does, in inference mode. Widgets that are not given take their defaults."""
    node = sys.modules["nodes"].NODE_CLASS_MAPPINGS[node_id]
    given = {name: value for name, value in inputs.items() if value is not None}
    with torch.inference_mode():
        if hasattr(node, "define_schema"):
            return tuple(node.execute(**defaults(node.INPUT_TYPES()["required"]) | given).args)
        return tuple(getattr(node(), node.FUNCTION)(**defaults(node.INPUT_TYPES()["required"]) | given))
