"""The pocket model in the real server: a sheet of guided pictures, or a graph in the browser."""

import argparse
import json
import threading
import webbrowser
from contextlib import suppress
from typing import Any

from . import pictures
from .layout import DEV, PACKAGE
from .server import Link, Server, node, prepare, serving
from .workflows import examples
from .workflows.workflow import workflow

BASE = DEV / "base"
DOWNLOAD = f"The first run downloads VGG-16 ({examples.NETWORKS[examples.VGG].megabytes:g} MB) for the style."
POCKET_NOTE = f"""# The pocket model
## A tiny model for trying the nodes on a CPU. Press Run.
## It knows these words: daisy, dandelion, rose, sunflower, tulip, man, woman, portrait, and some colours.
## {DOWNLOAD}"""


def pocket(prompt: str) -> examples.Scene:
    return examples.scene(examples.POCKET, prompt)


def style(**chain: Any) -> Link:
    image = node("LoadImage", image="strokes.png")[0]
    return node("FIGD_StyleEnergy", network=node("FIGD_LoadNetwork", name=examples.VGG)[0], image=image, **chain)[0]


def demo(server: Server) -> None:
    scene, other = pocket("sunflower"), pocket("woman portrait")
    edges = node("Canny", image=other.decode(other.stock(seed=4)), low_threshold=0.2, high_threshold=0.5)[0]
    columns = {
        "unguided": scene.decode(scene.stock()),
        "style reference": node("LoadImage", image="strokes.png")[0],
        "style": scene.decode(scene.guided(style())),
        "palette": scene.decode(scene.guided(node("FIGD_PaletteEnergy")[0])),
        "ControlNet's edges": edges,
        "ControlNet + style": other.decode(other.controlled(examples.POCKET_CANNY, edges).guided(style())),
    }
    print(f"Queued the workflow. {DOWNLOAD}", flush=True)
    print(pictures.sheet(list(columns), [server.run(list(columns.values()))], DEV / "demo.png", 256))


def serve(server: Server) -> str:
    """Adds the pocket model's graph to the pack's templates, and gives the address that opens it."""
    scene = pocket("sunflower")
    graph = workflow(server.schemas, [scene.saved(scene.guided(style()))], POCKET_NOTE)
    (server.base / "custom_nodes" / PACKAGE / "example_workflows" / "pocket.json").write_text(json.dumps(graph), "utf-8")
    return f"{server.url}/?template=pocket&source={PACKAGE}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=("demo", "serve"))
    parser.add_argument("--port", type=int, default=0, help="by default, any free one")
    arguments = parser.parse_args()
    prepare(BASE)
    for draw in (pictures.strokes, pictures.glass, pictures.woodcut, pictures.drawing):
        draw().save(BASE / "input" / f"{draw.__name__}.png")
    with serving(BASE, port=arguments.port) as server, suppress(KeyboardInterrupt):
        if arguments.command == "demo":
            return demo(server)
        address = serve(server)
        print(f"ComfyUI is at {address}\nIts log is {BASE / 'server.log'}. Ctrl+C stops it.", flush=True)
        webbrowser.open(address)
        threading.Event().wait()


if __name__ == "__main__":
    main()
