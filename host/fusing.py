"""Fused sources into the model's latent space, and back."""

from typing import Any

import comfy.latent_formats
import torch
from torch import Tensor

from ..fusion.detail import restore_detail
from ..fusion.sources import Fused, same_aspect
from ..imaging.resample import Size, scaled, stretch
from ..samplers.posterior import tolerance
from .decoders import check_vae
from .patching import with_fusion
from .plan import Fusion

METHODS = ("posterior", "as printed")
LATER_FORMATS = (comfy.latent_formats.SDXL, comfy.latent_formats.SDXL_Playground_2_5)


def _encode(image: Tensor, size: Size, vae: Any) -> Tensor:
    return vae.encode(stretch(image, size).movedim(1, -1)).float()


def _decode(latent: Tensor, vae: Any) -> Tensor:
    image = vae.decode(latent)
    return image.reshape(-1, *image.shape[-3:])[..., :3].movedim(-1, 1).float().cpu()


def _own_pixels(model: Any) -> int:
    """ComfyUI does not record a model's size. Those on SD 1.5's latents were trained at about 512 px, and later ones at 1024."""
    latent_format = model.get_model_object("latent_format")
    return 1024**2 if latent_format.latent_channels > 4 or isinstance(latent_format, LATER_FORMATS) else 512**2


def prepare(model: Any, vae: Any, sources: Fused, fidelity: float, megapixels: float, method: str) -> tuple[Any, Tensor]:
    """The patched model, and the latent to sample from."""
    check_vae(model, vae)
    unit = 2 * int(vae.spacial_compression_decode())
    height, width = (max(2, round(side / unit)) * unit for side in scaled(sources.size, megapixels * 2**20 or _own_pixels(model)))
    latent = _encode(sources.image, (height, width), vae)
    tau = tolerance(sources.confidence_on((latent.shape[-2], latent.shape[-1])), fidelity)
    if method == "posterior":
        return with_fusion(model, Fusion(latent, tau)), latent
    mean = torch.stack([_encode(source.image, (height, width), vae) for source in sources.sources]).mean(0)
    return with_fusion(model, Fusion(mean, tau, len(sources.sources))), latent


def decode(samples: Tensor, vae: Any, sources: Fused) -> Tensor:
    if samples.shape[1] != vae.latent_channels:
        raise ValueError(
            f"'vae' decodes {vae.latent_channels} channels, but 'samples' has {samples.shape[1]}. Connect the model's VAE."
        )
    scale = int(vae.spacial_compression_decode())
    size = samples.shape[-2] * scale, samples.shape[-1] * scale
    if min(size) > 4 * scale and not same_aspect(size, sources.size, slack=scale):
        raise ValueError(
            f"'samples' is {size[1]} x {size[0]}, but the sources are {sources.size[1]} x {sources.size[0]}. "
            "Give the sampler the LATENT of Joint Source Fusion, and this node the same sources."
        )
    target = _encode(sources.image, size, vae)
    moved = (samples.cpu().float() - target.cpu()).square().mean(1).reshape(-1, 1, *samples.shape[-2:])
    return restore_detail(sources, _decode(samples, vae), _decode(target, vae), moved / _unit(vae) ** 2)


def _unit(vae: Any) -> Tensor:
    """The size of this VAE's latents, measured on a patchwork of colours."""
    patchwork = torch.rand(1, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    return _encode(patchwork, (128, 128), vae).cpu().flatten(2).var(2).mean().sqrt()
