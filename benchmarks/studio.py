"""What the picture benchmarks share: a checkpoint, in this process or behind the real server, and tables."""

import argparse
import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from tools import inprocess, server
from tools.layout import DEV

from .judges import content
from .judges.style import SUBJECTS, subject_probability

# The names under which Load Energy Network saves the downloads that the benchmarks use.
DOWNLOADS = {
    "vgg16.safetensors": "download: VGG-16",
    "clip-vit-b-16-openai.safetensors": "download: CLIP ViT-B/16",
    "vit-base-patch16-224": "download: ViT-B/16",
    "dinov2-small": "download: DINOv2",
    "yunet_final.pth": "download: YuNet",
}


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(f'{float(cell):.2f}' if isinstance(cell, float | Tensor) else str(cell) for cell in row)} |")
    print(flush=True)


def planes(images: Tensor) -> Tensor:
    return images.movedim(-1, 1)


def subject(images: Tensor, prompts: Sequence[str]) -> Tensor:
    """NaN for a prompt whose first word the judge does not know."""
    words = [prompt.split()[0] for prompt in prompts]
    pairs = zip(planes(images).split(1), words, strict=True)
    return torch.tensor([subject_probability(image, word) if word in SUBJECTS else torch.nan for image, word in pairs])


class Studio:
    """Runs nodes in this process. `call` gives a node's outputs, and `fetch` turns an IMAGE output into a tensor."""

    call: Callable[..., tuple[Any, ...]] = staticmethod(inprocess.call)

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments, self.size, self.out = arguments, arguments.size, arguments.out
        self.model, self.clip, self.vae = self.call("CheckpointLoaderSimple", ckpt_name=arguments.checkpoint)[:3]
        self._kept: dict[Any, Any] = {}

    def fetch(self, image: Any) -> Tensor:
        return image

    def fetch_text(self, text: Any) -> str:
        return text

    def _once(self, node_id: str, **inputs: Any) -> Any:
        key = node_id, *(value for value in inputs.values() if isinstance(value, str))
        if key not in self._kept:
            self._kept[key] = self.call(node_id, **inputs)[0]
        return self._kept[key]

    def saved(self, make: Callable[[], Tensor], *identity: object) -> Tensor:
        """`make()`, saved under `identity`. With --resume, what an earlier run saved is taken instead."""
        settings = [getattr(self.arguments, name) for name in ("server", "checkpoint", "size", "cfg")]
        file = (
            self.out / "saved" / f"{hashlib.sha256(repr((settings, content.DEVICE, identity)).encode()).hexdigest()}.safetensors"
        )
        if not (self.arguments.resume and file.exists()):
            file.parent.mkdir(exist_ok=True)
            save_file({"pictures": make().contiguous()}, file)
        return load_file(file)["pictures"]

    def _network_names(self) -> list[str]:
        return inprocess.pack("host.models.library").names()

    def network(self, name: str) -> Any:
        listed = next((label for label in self._network_names() if label.startswith(DOWNLOADS.get(name, "\0"))), name)
        return self._once("FIGD_LoadNetwork", name=listed)

    def text(self, prompts: tuple[str, ...]) -> Any:
        """One conditioning, with a prompt for each picture of a batch."""
        encoded = [self._once("CLIPTextEncode", clip=self.clip, text=prompt) for prompt in prompts]
        if len(prompts) == 1:
            return encoded[0]
        pooled = torch.cat([text[0][1]["pooled_output"] for text in encoded])
        return [[torch.cat([text[0][0] for text in encoded]), {"pooled_output": pooled}]]

    def edges(self, images: Tensor) -> Tensor:
        return torch.cat(
            [self.fetch(self.call("Canny", image=one, low_threshold=0.2, high_threshold=0.5)[0]) for one in images.split(1)]
        )

    def latents(
        self,
        prompts: tuple[str, ...],
        energy: Any = None,
        seed: int = 1,
        shape: Sequence[int] = (),
        control: Any = None,
        **inputs: Any,
    ) -> Any:
        """`control` is an edge picture for the ControlNet."""
        height, width = shape or (self.size, self.size)
        texts = {"positive": self.text(prompts), "negative": self.text(("",))}
        if control is not None:
            controlnet = self._once("ControlNetLoader", control_net_name=self.arguments.controlnet)
            texts = dict(
                zip(texts, self.call("ControlNetApplyAdvanced", control_net=controlnet, image=control, **texts), strict=False)
            )
        stock = {
            "model": self.model,
            "cfg": self.arguments.cfg,
            "sampler_name": "euler_ancestral",
            "scheduler": "normal",
            "seed": seed,
        }
        stock |= texts | {"latent_image": self.call("EmptyLatentImage", width=width, height=height, batch_size=len(prompts))[0]}
        if energy is None:
            return self.call("KSampler", **stock | inputs)[0]
        return self.call("FIGD_KSampler", vae=self.vae, energy=energy, **stock | inputs)[0]

    def pictures(self, prompts: tuple[str, ...], energy: Any = None, seed: int = 1, **inputs: Any) -> Tensor:
        return self.fetch(self.call("VAEDecode", samples=self.latents(prompts, energy, seed, **inputs), vae=self.vae)[0])

    def plain(self, prompts: tuple[str, ...], seed: int = 1, **inputs: Any) -> Tensor:
        """The unguided pictures for the same settings, made once."""
        stock = {name: value for name, value in inputs.items() if name not in ("options", "strength")}
        key = (
            prompts,
            seed,
            tuple((name, value if isinstance(value, str | int | float | tuple) else id(value)) for name, value in stock.items()),
        )
        if key not in self._kept:
            self._kept[key] = self.pictures(prompts, None, seed, **stock), stock
        return self._kept[key][0]


class ServedStudio(Studio):
    """Queues a workflow for each picture over HTTP."""

    call = staticmethod(server.node)

    def __init__(self, arguments: argparse.Namespace, running: server.Server) -> None:
        super().__init__(arguments)
        self.server = running

    def fetch(self, image: Any) -> Tensor:
        return self.server.run([image])[0]

    def fetch_text(self, text: Any) -> str:
        return self.server.run([], [text])[0]

    def _network_names(self) -> list[str]:
        return self.server.schemas["FIGD_LoadNetwork"]["input"]["required"]["name"][1]["options"]

    def pictures(self, prompts: tuple[str, ...], energy: Any = None, seed: int = 1, **inputs: Any) -> Tensor:
        one = super().pictures
        return torch.cat([one((prompt,), energy, 100 * seed + row, **inputs) for row, prompt in enumerate(prompts)])


def main(description: str | None, parts: Mapping[str, Callable[[Studio], None]], **more_options: dict[str, Any]) -> None:
    """Runs the `parts` that the command line names, or all of them."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--server", action="store_true", help="go through the real server, one picture at a time")
    parser.add_argument(
        "--base", type=Path, default=DEV / "base", help="a folder whose models/ holds the checkpoint and the networks"
    )
    parser.add_argument("--checkpoint", default="pocket.safetensors")
    parser.add_argument("--controlnet", default="pocket_canny.safetensors", help="one for Canny edges")
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--cfg", type=float, default=3.0)
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12])
    parser.add_argument("--out", type=Path, default=DEV / "results")
    parser.add_argument("--resume", action="store_true", help="reuse the saved pictures of the comparisons' finished rows")
    for name, settings in more_options.items():
        parser.add_argument(f"--{name.replace('_', '-')}", **settings)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    torch.set_grad_enabled(False)
    with ExitStack() as stack:
        if arguments.server:
            server.prepare(arguments.base)
            studio: Studio = ServedStudio(arguments, stack.enter_context(server.serving(arguments.base)))
        else:
            inprocess.boot(arguments.base)
            logging.disable(logging.WARNING)
            studio = Studio(arguments)
        for part in arguments.parts:
            print(f"## {part}\n")
            parts[part](studio)
