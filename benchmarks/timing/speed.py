"""First runs beside the stock KSampler and the published methods, on random weights of the real shapes.

python -m benchmarks.timing.speed [MODEL:GROUP,GROUP ...]
"""

import argparse
import gc
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from tools import pictures
from tools.inprocess import boot, call, pack

from .. import published
from ..studio import table
from .bench import BASE, CLIP, ENERGIES, GIB, GPU, Shape, Stage, energy, install_weights, network, seconds

SIDES = {"sd15": 512 if GPU else 256, "sdxl": 1024, "flux": 1024}
# Of FreeDoM's 100 steps, 40 are guided, and time travel takes 30 of those three times.
FREEDOM_GUIDED, FREEDOM_PLAIN = 100, 60


def _measured(work: Callable[[], object], repeats: int) -> tuple[float, float]:
    """The median time and, on a GPU, the peak memory in GiB."""
    gc.collect()
    if GPU:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    return statistics.median(seconds(work) for _ in range(repeats)), torch.cuda.max_memory_reserved() / GIB if GPU else 0.0


class Race:
    """Prints a row for each run, beside 20 stock steps."""

    def __init__(self, stage: Stage, side: int, repeats: int) -> None:
        self.stage, self.shape, self.repeats = stage, Shape(side, side), repeats
        # The process loads its kernels, and checks the tiny autoencoder against the VAE.
        stage.guided(self.shape, partial(energy, "Palette"), steps=1)
        self.stock, peak = _measured(partial(stage.stock, self.shape), repeats)
        print(f"| {stage.family}, {self.shape} | Seconds | Of stock | Peak GiB |\n|---|---|---|---|")
        self.row("Stock KSampler", self.stock, peak)

    def row(self, name: str, time: float, peak: float) -> None:
        print(f"| {name} | {time:.2f} | {time / self.stock:.2f} | {f'{peak:.2f}' if GPU else ''} |", flush=True)

    def guided(self, name: str, make: Callable[[], Any], repeats: int = 0, **inputs: Any) -> None:
        make()  # reads its networks from disk, which the stock run does not count for its model either
        self.row(name, *_measured(partial(self.stage.guided, self.shape, make, **inputs), repeats or self.repeats))


def style(race: Race) -> None:
    race.guided("Style", partial(energy, "Style"))


def style_no_tiny(race: Race) -> None:
    race.guided("Style, no tiny decoder", partial(energy, "Style"), options=call("FIGD_Options", decoder="full")[0])


def energies(race: Race) -> None:
    for kind in ENERGIES[1:]:
        race.guided(kind, partial(energy, kind))


def stack(race: Race) -> None:
    race.guided("Style, Palette and Sketch", partial(energy, "Style", "Palette", "Sketch"))


def no_tiny(race: Race) -> None:
    """A nudge, for a user who has no tiny decoder."""
    race.guided("Sketch, no tiny decoder", partial(energy, "Sketch"), options=call("FIGD_Options", decoder="full")[0])


def palette_no_tiny(race: Race) -> None:
    race.guided("Palette, no tiny decoder", partial(energy, "Palette"), options=call("FIGD_Options", decoder="full")[0])


def stock(race: Race) -> None:
    """Again, to show how far the machine has drifted."""
    race.row("Stock KSampler", *_measured(partial(race.stage.stock, race.shape), race.repeats))


def _as_published(method: str, race: Race) -> None:
    gram = partial(published.gram_energy, network(CLIP), pictures.as_tensor(pictures.strokes()))
    race.guided(f"{method} as published", gram, repeats=1, options=published.options(method), steps=100)


def freedom_parts(race: Race) -> None:
    """FreeDoM's passes in plain torch, with none of this pack's wrappers: a floor for any implementation of it."""
    stage, tower = race.stage, network(CLIP).part("embedding")
    unet, decoder = stage.seeded.model.model.diffusion_model, stage.vae.first_stage_model
    device = pack("host.models.memory").load(tower)
    sys.modules["comfy.model_management"].load_models_gpu([stage.seeded.model, stage.vae.patcher], force_full_load=True)
    pack("host.models.memory").thaw([unet, decoder])
    latent = torch.randn(stage.seeded.latent(race.shape.width)["samples"].shape, device=device)
    text, picture = stage.seeded.conditioning[0][0].to(device, unet.dtype).clone(), torch.rand(1, 3, 224, 224, device=device)

    def denoise(x: torch.Tensor) -> torch.Tensor:
        return unet(x.repeat(2, 1, 1, 1).to(unet.dtype), x.new_full((2,), 500), context=text.repeat(2, 1, 1))

    def guided_step() -> None:
        x = latent.clone().requires_grad_()
        image = decoder.decode(denoise(x).mean(0, keepdim=True).to(stage.vae.vae_dtype))
        # The Gram matrix is taken from the third block, so the backward pass starts there. The forward pass runs them all.
        seen, target = (
            pack("networks.encoders.towers").patch_features(tower.model, pixels.to(tower.mean.dtype), published.GRAM_BLOCKS - 1)
            for pixels in (torch.nn.functional.interpolate(image, 224, mode="bilinear"), picture)
        )
        torch.autograd.grad((seen - target).norm(), x)

    guided, peak = _measured(guided_step, 3)
    plain, _ = _measured(partial(denoise, latent), 3)
    race.row("FreeDoM's bare parts, summed", FREEDOM_GUIDED * guided + FREEDOM_PLAIN * plain, peak)


GROUPS: dict[str, Callable[[Race], None]] = {
    **{
        group.__name__: group for group in (style, style_no_tiny, palette_no_tiny, energies, stack, no_tiny, stock, freedom_parts)
    },
    **{method: partial(_as_published, method) for method in ("freedom", "mpgd", "lgd_mc")},
}
ON_CPU = ["sd15:style,style_no_tiny,palette_no_tiny,energies,stock,freedom_parts"]
ON_GPU = ["sd15:style,energies,stack,no_tiny,mpgd,freedom,freedom_parts", "sdxl:style,energies,stack,no_tiny", "flux:style"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=ON_GPU if GPU else ON_CPU, help=f"the groups are {', '.join(GROUPS)}")
    parser.add_argument("--side", type=int, help="in pixels")
    parser.add_argument("--repeats", type=int, default=3 if GPU else 1)
    parser.add_argument("--cap", type=float, help="let the process use only this many GiB of the GPU, as on a smaller card")
    parser.add_argument("--base", type=Path, default=BASE, help="where the random weights are kept")
    arguments = parser.parse_args()
    flags = []
    if arguments.cap:
        free, total = torch.cuda.mem_get_info()
        # The allocator enforces the cap; the reserve tells ComfyUI of it.
        torch.cuda.set_per_process_memory_fraction(arguments.cap * GIB / total)
        flags = ["--reserve-vram", str(free / GIB - arguments.cap + 0.6)]
    boot(arguments.base, *flags)
    install_weights(arguments.base)
    table(
        ["Device", "torch"], [[torch.cuda.get_device_name() if GPU else f"{torch.get_num_threads()} threads", torch.__version__]]
    )
    for job in arguments.jobs:
        family, groups = job.split(":")
        race = Race(Stage(family), arguments.side or SIDES[family], arguments.repeats)
        for group in groups.split(","):
            GROUPS[group](race)
        sys.modules["comfy.model_management"].unload_all_models()
        del race
        print()


if __name__ == "__main__":
    main()
