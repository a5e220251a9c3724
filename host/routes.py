"""The palette editor's one request. It asks the server so that it reads a text exactly as the node will."""

from aiohttp import web
from server import PromptServer

from ..imaging.color_codes import to_hex
from ..imaging.color_text import shares_of, typed_colors


async def _read_palette(request: web.Request) -> web.Response:
    text = await request.text()
    try:
        entries = typed_colors(text)
    except ValueError as error:
        return web.json_response({"colors": [], "error": str(error)})
    colors = [{"hex": to_hex(color), "share": share} for color, share in entries]
    try:
        return web.json_response({"colors": colors, "parts": shares_of(entries).tolist()})
    except ValueError as error:
        return web.json_response({"colors": colors, "error": str(error)})


def add_routes() -> None:
    # Programs that embed ComfyUI's nodes have no server.
    if (server := getattr(PromptServer, "instance", None)) is not None:
        server.routes.post("/figd/palette")(_read_palette)
