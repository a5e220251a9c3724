"""Fused sources into the model's latent space, and back."""

import math
from typing import Any

import comfy.latent_formats
import torch
import torch.nn.functional as F
from torch import Tensor

from ...fusion.detail import restore_detail
from ...fusion.pyramid import size_of
from ...fusion.seams import confidence
from ...fusion.sources import Fused
from ...imaging.resample import Size, scaled, stretch
from ...samplers.posterior import tolerance
from ..vae.autoencoder import Autoencoder, check_vae
from .patching import with_fusion
from .plan import Fusion

METHODS = ("posterior", "as printed")
LATER_FORMATS = (comfy.latent_formats.SDXL, comfy.latent_formats.SDXL_Playground_2_5)
PIXEL_PATCH = 32  # the largest patch into which a pixel-space model cuts its picture
USUAL_CELL = 8  # pixels; a pixel-space model's changes are judged over cells of this side too
# The LATENT's entry for the mask of pixels that must not change. Samplers pass a latent's other entries on.
KEPT = "figd_kept"


def _autoencoder(vae: Any) -> Autoencoder:
    """For latents in the VAE's own scale, as a LATENT holds them."""
    return Autoencoder(vae, comfy.latent_formats.LatentFormat())


def _encode(image: Tensor, size: Size, vae: Any) -> Tensor:
    """With the axis of frames that a video VAE's latents have."""
    latent = _autoencoder(vae).encode(stretch(image, size))
    return latent[:, :, None] if vae.latent_dim == 3 else latent


def _is_flow_map(model: Any) -> bool:
    """Whether the model looks up in the schedule where each step ends, as FLUX 3's flow map and Hunyuan's mean flow do."""
    network = getattr(model.model, "diffusion_model", None)
    return bool(getattr(network, "flow_map", False)) or getattr(network, "time_r_in", None) is not None


def _native_pixels(model: Any) -> int:
    """ComfyUI does not record a model's size. Those on SD 1.5's latents were trained at about 512 px, and later ones at 1024."""
    latent_format = model.get_model_object("latent_format")
    return 512**2 if latent_format.latent_channels == 4 and not isinstance(latent_format, LATER_FORMATS) else 1024**2


def _side_step(vae: Any) -> int:
    """The pixels of which a sampled side is a multiple: transformers take latent cells two by two."""
    ratio = _autoencoder(vae).scale
    return PIXEL_PATCH if ratio == 1 else 2 * ratio


def _latent_spread(vae: Any) -> Tensor:
    """The standard deviation of this VAE's latents, measured on a patchwork of colours."""
    patchwork = torch.rand(1, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    return _encode(patchwork, (128, 128), vae).cpu().flatten(2).var(2).mean().sqrt()


def _kept(sources: Fused, fidelity: float, protect: Tensor | None) -> Tensor | None:
    """The pixels that must stay as they are. A gap has nothing to keep."""
    kept = torch.ones(1, 1, *sources.size) if fidelity == 1 else protect
    return kept if kept is None or sources.cover is None else kept * sources.cover


def prepare(
    model: Any, vae: Any, sources: Fused, fidelity: float, megapixels: float, method: str, seam: float, protect: Tensor | None
) -> tuple[Any, dict[str, Any]]:
    """The patched model, and the LATENT to sample from. `seam` is a width over the picture's side."""
    check_vae(model, vae)
    step, wanted = _side_step(vae), scaled(sources.size, megapixels * 2**20 or _native_pixels(model))
    height, width = (max(2, round(side / step)) * step for side in wanted)
    target = _encode(sources.image, (height, width), vae)
    grid, kept = size_of(target), _kept(sources, fidelity, protect)
    held = torch.zeros(1, 1, *grid) if kept is None else F.adaptive_avg_pool2d(kept, grid)
    fusion = Fusion(target, tolerance(confidence(sources, grid, seam), fidelity, held > 0.5), on_schedule=_is_flow_map(model))
    if method == "as printed":
        latents = (_encode(source.image, (height, width), vae) for source in sources.sources)
        fusion = Fusion(sum(latents, torch.zeros_like(target)) / len(sources.sources), fusion.tau, len(sources.sources))
    return with_fusion(model, fusion), {"samples": target} | ({} if kept is None else {KEPT: kept})


def _could_be_sampled_at(sources: Size, size: Size, step: int) -> bool:
    """Whether one scale takes both sides of `sources` to `size`, within the roundings of `prepare`."""
    slack = step / 2 + 1
    least = max(0 if side <= 2 * step else (side - slack) / own for side, own in zip(size, sources, strict=True))
    return all(least <= (side + slack) / own for side, own in zip(size, sources, strict=True))


def decode(latent: dict[str, Any], vae: Any, sources: Fused) -> Tensor:
    samples, kept = latent["samples"], latent.get(KEPT)
    if samples.shape[1] != vae.latent_channels:
        raise ValueError(
            f"'vae' decodes {vae.latent_channels} channels, but 'samples' has {samples.shape[1]}. Connect the model's VAE."
        )
    autoencoder = _autoencoder(vae)
    ratio = autoencoder.scale
    size = samples.shape[-2] * ratio, samples.shape[-1] * ratio
    if not _could_be_sampled_at(sources.size, size, _side_step(vae)) or (kept is not None and size_of(kept) != sources.size):
        raise ValueError(
            f"'samples' is {size[1]} x {size[0]}, but the sources are {sources.size[1]} x {sources.size[0]}. "
            "Give the sampler the LATENT of Joint Source Fusion, and this node the same sources."
        )
    target = _encode(sources.image, size, vae)
    moved = (samples.cpu().float() - target.cpu()).square().mean(1).reshape(-1, 1, *samples.shape[-2:])
    moved = F.avg_pool2d(moved, math.ceil(USUAL_CELL / ratio), ceil_mode=True) / _latent_spread(vae) ** 2
    return restore_detail(sources, autoencoder.decode(samples).cpu(), autoencoder.decode(target).cpu(), moved, kept)
