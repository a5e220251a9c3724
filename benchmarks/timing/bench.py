"""What the timing benchmarks share: a clock, and models and energies with random weights of the real shapes."""

import shutil
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from tools import pictures
from tools.inprocess import call
from tools.layout import DATA
from tools.models import seeded

GPU = torch.cuda.is_available()
GIB = 2**30
BASE = Path(tempfile.gettempdir()) / "figd-seeded"
# The face detector's weights cannot be random, so Face ID is timed only with the evaluation files.
HAS_DETECTOR = (DATA / "faces").exists()
ENERGIES = ("Style", "Palette", "Keep", "Restore", "Sketch", "Text", "Image", "Map", *(["Face"] if HAS_DETECTOR else []))
VGG, CLIP, IDENTITY, DETECTOR = "vgg16.safetensors", "clip-openai.safetensors", "identity.onnx", "yunet_final.pth"
DINO = "dinov2-small"


def _clock() -> float:
    """Wall time on a GPU. On a CPU it is the process's own time, which other programs disturb far less."""
    if not GPU:
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()


def seconds(work: Callable[[], object], clock: Callable[[], float] = _clock) -> float:
    started = clock()
    work()
    return clock() - started


def capped(gibibytes: float | None) -> list[str]:
    """Lets this process use only so much of the GPU, as on a smaller card. Gives the flags that tell ComfyUI of it."""
    if not gibibytes:
        return []
    free, total = torch.cuda.mem_get_info()
    torch.cuda.set_per_process_memory_fraction(gibibytes * GIB / total)
    return ["--reserve-vram", str(free / GIB - gibibytes + 0.6)]


def install_weights(base: Path) -> None:
    folder = base / "models" / "figd"
    if not (folder / VGG).exists():
        seeded.install_tiny_decoders(base)
        seeded.install_clip(folder / CLIP)
        seeded.install_identity(folder / IDENTITY)
        seeded.install_vgg(folder / VGG)
    if not (folder / DINO).exists():
        seeded.install_dino(folder / DINO)
    if HAS_DETECTOR:
        shutil.copyfile(DATA / "faces" / DETECTOR, folder / DETECTOR)


@cache
def network(name: str) -> Any:
    return call("FIGD_LoadNetwork", name=name)[0]


def energy_inputs(kind: str, image: Any, load: Callable[[str], Any] = network) -> dict[str, Any]:
    """The inputs of the energy node `kind`, with the networks that docs/models.md recommends."""
    networks = {
        "Style": {"network": VGG} | ({"detector": DETECTOR} if HAS_DETECTOR else {}),
        "Face": {"network": IDENTITY, "detector": DETECTOR},
        "Text": {"network": CLIP},
        "Image": {"network": DINO},
        "Map": {"network": DINO},
    }
    return {socket: load(name) for socket, name in networks.get(kind, {}).items()} | ({} if kind == "Text" else {"image": image})


def energy(*kinds: str) -> Any:
    """A new chain, so that a run with it reads its references as a first run does."""
    chain = None
    for kind in kinds:
        image = {"Style": pictures.strokes, "Sketch": pictures.drawing}.get(kind, partial(pictures.sample, "astronaut"))()
        chain = call(f"FIGD_{kind}Energy", energy=chain, **energy_inputs(kind, pictures.as_tensor(image)))[0]
    return chain


class Shape(NamedTuple):
    width: int
    height: int
    batch: int = 1

    def __str__(self) -> str:
        return f"{self.width} x {self.height}" + (f", batch {self.batch}" if self.batch > 1 else "")


class Stage:
    """A family's VAE and diffusion model. What guidance adds does not depend on the model, so that may be `small`."""

    def __init__(self, family: str, small: bool = False) -> None:
        self.family, self.seeded, self.vae = family, seeded.diffusion_model(family, small), seeded.vae(family)

    def _inputs(self, shape: Shape) -> dict[str, Any]:
        text, latent = self.seeded.conditioning, self.seeded.latent(shape.width, shape.batch, shape.height)
        inputs = {"model": self.seeded.model, "positive": text, "negative": text, "latent_image": latent}
        return inputs | {"steps": 20, "cfg": self.seeded.cfg, "sampler_name": "euler_ancestral", "scheduler": "normal"}

    def stock(self, shape: Shape, **inputs: Any) -> None:
        call("KSampler", **self._inputs(shape) | inputs)

    def guided(self, shape: Shape, make: Callable[[], Any], **inputs: Any) -> str:
        """Gives the report. The run includes `make`, which gives its energy."""
        return call("FIGD_KSampler", vae=self.vae, energy=make(), **self._inputs(shape) | inputs)[1]
