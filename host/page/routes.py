"""What the page asks the server."""

from aiohttp import web
from server import PromptServer

from ...imaging.color_text import shares_of, to_hex, typed_colors
from .results import recall


async def _read_palette(request: web.Request) -> web.Response:
    """The editor asks, so that it reads a text exactly as the node will."""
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


async def _read_results(request: web.Request) -> web.Response:
    """A job's state and its results so far."""
    queue, prompt_id = PromptServer.instance.prompt_queue, request.match_info["prompt_id"]
    # The queue first, as a job may move to the history in between.
    running, waiting = queue.get_current_queue_volatile()
    ended = [(entry["status"]["status_str"], entry["prompt"]) for entry in queue.get_history(prompt_id).values()]
    jobs = [*ended, *(("running", job) for job in running), *(("waiting", job) for job in waiting)]
    state, prompt = next(((state, job[2]) for state, job in jobs if job[1] == prompt_id), ("unknown", {}))
    return web.json_response({"state": state, "results": recall(prompt) if state in ("running", "success") else {}})


def add_routes() -> None:
    # Programs that embed ComfyUI's nodes have no server.
    if (server := getattr(PromptServer, "instance", None)) is not None:
        server.routes.post("/figd/palette")(_read_palette)
        server.routes.get("/figd/results/{prompt_id}")(_read_results)
