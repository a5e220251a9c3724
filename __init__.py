"""FIGD for ComfyUI: training-free guidance by energies, and joint source fusion."""

from pathlib import Path
from typing import Any

# Absolute, so that it also holds when ComfyUI loads the installed wheel through a one-line file.
WEB_DIRECTORY = str(Path(__file__).parent / "web")


async def comfy_entrypoint() -> Any:
    # Imported late, so that energies, samplers and fusion import without a host.
    from .nodes import Extension

    return Extension()
