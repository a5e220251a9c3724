"""The real ComfyUI server in a process of its own, and graphs to queue on it."""

import hashlib
import io
import json
import shutil
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image

from .inprocess import defaults, install_models
from .layout import HOST, copy_pack
from .pictures import as_image, as_tensor

MOST_OUTPUTS = 4
# The server is on this machine, whatever proxy the environment names.
_open = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


@dataclass(frozen=True, eq=False)
class Node:
    kind: str
    inputs: dict[str, Any]


class Link(NamedTuple):
    node: Node
    slot: int


def node(kind: str, /, **inputs: Any) -> tuple[Link, ...]:
    """The outputs of a new node. It is called as `inprocess.call` is, but nothing runs until a server is asked."""
    made = Node(kind, {name: value for name, value in inputs.items() if value is not None})
    return tuple(Link(made, slot) for slot in range(MOST_OUTPUTS))


def in_order(links: Sequence[Link]) -> list[Node]:
    """Every node behind `links`, each after its inputs."""
    found: dict[Node, None] = {}

    def visit(link: Link) -> None:
        if link.node not in found:
            for value in link.node.inputs.values():
                if isinstance(value, Link):
                    visit(value)
            found[link.node] = None

    for link in links:
        visit(link)
    return list(found)


class Failed(Exception):
    """ComfyUI refused a graph, or stopped while it ran."""


class Server:
    def __init__(self, base: Path, port: int) -> None:
        self.base, self.url = base, f"http://127.0.0.1:{port}"

    def request(self, path: str, body: Any = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        try:
            with _open(urllib.request.Request(self.url + path, data, {"Content-Type": "application/json"})) as reply:
                return json.loads(reply.read() or "null")
        except urllib.error.HTTPError as error:
            raise Failed(error.read().decode()) from error

    @cached_property
    def schemas(self) -> dict[str, Any]:
        return self.request("/object_info")

    def upload(self, tensor: torch.Tensor) -> Link:
        """An image (1, H, W, 3) or a mask (1, H, W), by way of a file."""
        file = io.BytesIO()
        as_image(tensor if tensor.ndim == 4 else tensor[..., None].expand(-1, -1, -1, 3)).save(file, "png")
        name = f"{hashlib.sha256(file.getvalue()).hexdigest()[:16]}.png"
        (self.base / "input" / name).write_bytes(file.getvalue())
        return node("LoadImage", image=name)[0] if tensor.ndim == 4 else node("LoadImageMask", image=name, channel="red")[0]

    def prompt(self, outputs: Sequence[Link]) -> dict[str, Any]:
        """The graph in the API's format, with `outputs` as nodes "0", "1" and so on."""
        for made in in_order(outputs):
            made.inputs.update(
                {name: self.upload(value) for name, value in made.inputs.items() if isinstance(value, torch.Tensor)}
            )
        ids = {
            made: str(number) for number, made in enumerate(dict.fromkeys([*(link.node for link in outputs), *in_order(outputs)]))
        }
        return {
            number: {
                "class_type": made.kind,
                "inputs": defaults(self.schemas[made.kind]["input"]["required"])
                | {
                    name: [ids[value.node], value.slot] if isinstance(value, Link) else value
                    for name, value in made.inputs.items()
                },
            }
            for made, number in ids.items()
        }

    def queue(self, prompt: dict[str, Any]) -> str:
        reply = self.request("/prompt", {"prompt": prompt, "client_id": "tools"})
        if reply["node_errors"]:
            raise Failed(json.dumps(reply["node_errors"]))
        return reply["prompt_id"]

    def wait(self, prompt_id: str) -> dict[str, Any]:
        while not (history := self.request(f"/history/{prompt_id}")):
            time.sleep(0.02)
        for event, details in history[prompt_id]["status"]["messages"]:
            if event in ("execution_error", "execution_interrupted"):
                raise Failed(details.get("exception_message", "interrupted"))
        return history[prompt_id]["outputs"]

    def run(self, images: Sequence[Link], texts: Sequence[Link] = ()) -> list[Any]:
        """The values of `images`, as batches, then those of `texts`."""
        sinks = [node("SaveImage", images=link)[0] for link in images] + [node("PreviewAny", source=link)[0] for link in texts]
        outputs = self.wait(self.queue(self.prompt(sinks)))
        results = [outputs[str(number)] for number in range(len(sinks))]
        files = [[self.base / "output" / saved["filename"] for saved in result["images"]] for result in results[: len(images)]]
        return [torch.cat([as_tensor(Image.open(file)) for file in batch]) for batch in files] + [
            r["text"][0] for r in results[len(images) :]
        ]


def prepare(base: Path) -> None:
    """Makes `base` a ComfyUI base directory with the pocket model and the pack."""
    install_models(base)
    copy_pack(base / "custom_nodes")
    for folder in ("input", "user", "models/figd"):
        (base / folder).mkdir(exist_ok=True)
    shutil.rmtree(base / "temp", ignore_errors=True)


@contextmanager
def serving(base: Path, *flags: str, port: int = 0) -> Iterator[Server]:
    """A server on `base`, which `prepare` has filled. Its log is base/server.log."""
    with socket.create_server(("127.0.0.1", port)) as probe:
        port = probe.getsockname()[1]
    command: list[str | Path] = [
        sys.executable,
        HOST / "main.py",
        "--listen",
        "127.0.0.1",
        "--port",
        str(port),
        "--base-directory",
        base.resolve(),
    ]
    command += [
        "--disable-api-nodes",
        "--database-url",
        "sqlite:///:memory:",
        *([] if torch.cuda.is_available() else ["--cpu"]),
        *flags,
    ]
    server, log = Server(base, port), base / "server.log"
    with log.open("w") as output, subprocess.Popen(command, cwd=HOST, stdout=output, stderr=output) as process:
        try:
            deadline = time.monotonic() + 300
            while not _answers(server):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise Failed(f"ComfyUI did not start:\n{log.read_text(errors='replace')[-3000:]}")
                time.sleep(0.2)
            yield server
        finally:
            process.kill()


def _answers(server: Server) -> bool:
    try:
        return bool(server.request("/system_stats"))
    except OSError:
        return False
