"""FIGD for ComfyUI: training-free guidance by energies, and joint source fusion."""

from typing import Any

WEB_DIRECTORY = "web"


async def comfy_entrypoint() -> Any:
    # Imported late, so that energies, samplers and fusion import without a host.
    from .nodes import Extension

    return Extension()
