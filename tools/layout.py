"""Where the development set-up keeps things. Standard library only."""

import os
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DEV = ROOT / ".dev"
HOST = Path(os.environ.get("COMFYUI_PATH") or DEV / "ComfyUI").resolve()
# Evaluation pictures and weights that the project may not redistribute. Whatever needs them skips without them.
DATA = Path(os.environ.get("FIGD_DATA") or ROOT.parent / "shared" / "data")
PACKAGE = "comfyui_figd"
PUBLISHED = (
    "__init__.py",
    "energies",
    "example_workflows",
    "fusion",
    "host",
    "imaging",
    "networks",
    "nodes",
    "paint",
    "samplers",
    "web",
)


def copy_pack(folder: Path) -> Path:
    """A fresh copy of the pack in `folder`, as users get it."""
    target = folder / PACKAGE
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(
        ROOT, target, ignore=lambda at, names: [n for n in names if n not in PUBLISHED] if Path(at) == ROOT else ["__pycache__"]
    )
    return target
