"""The connected VAE, between latents (B, C, h, w) as the sampler holds them and pictures (B, 3, H, W) in about 0..1."""

import logging
import weakref
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import comfy.model_management as management
import torch
from torch import Tensor

from ...imaging.precision import keeping_gradient_scale
from ...imaging.tiles import tiled
from ..models.gradients import plain_kernels, through_host
from ..models.memory import is_out_of_memory

Fact = TypeVar("Fact")

UNTILED = 2**62  # cells

_facts: weakref.WeakKeyDictionary[Any, dict[Hashable, Any]] = weakref.WeakKeyDictionary()


def check_vae(model: Any, vae: Any) -> None:
    latent_format = model.get_model_object("latent_format")
    if getattr(vae, "first_stage_model", None) is None:
        raise ValueError("'vae' is empty: this checkpoint holds no VAE. Connect one from Load VAE.")
    if latent_format.latent_dimensions == 1:
        raise ValueError("'model' does not make pictures. Connect an image model.")
    if vae.latent_channels != latent_format.latent_channels:
        raise ValueError(
            f"'vae' decodes latents of {vae.latent_channels} channels, but this model makes {latent_format.latent_channels}. "
            "Connect the VAE that belongs to the model."
        )


def _framed(latent: Tensor, dimensions: int) -> Tensor:
    """With an axis for one frame, or with none."""
    return latent.reshape(*latent.shape[:2], *[1] * (dimensions - 2), *latent.shape[-2:])


def unscaled(latent: Tensor, latent_format: Any) -> Tensor:
    """The sampler's latent in the VAE's own scale."""
    return _framed(latent_format.process_out(_framed(latent, latent_format.latent_dimensions)), 2)


def scaled(latent: Tensor, latent_format: Any) -> Tensor:
    return _framed(latent_format.process_in(_framed(latent, latent_format.latent_dimensions)), 2)


class Autoencoder(NamedTuple):
    vae: Any
    latent_format: Any

    def once(self, question: Hashable, find: Callable[[], Fact]) -> Fact:
        """`find()`, remembered for as long as the VAE lives."""
        facts = _facts.setdefault(self.vae, {})
        if question not in facts:
            facts[question] = find()
        return facts[question]

    def _input(self, latent: Tensor) -> Tensor:
        return _framed(unscaled(latent, self.latent_format), self.vae.latent_dim)

    def _sample(self) -> Tensor:
        return torch.zeros(1, self.vae.latent_channels, 2, 2)

    def decode(self, latent: Tensor) -> Tensor:
        """As VAE Decode does it. It loads the VAE, and gives no gradient."""
        with torch.inference_mode():
            image = self.vae.decode(self._input(latent))
            return image.reshape(-1, *image.shape[-3:])[..., :3].movedim(-1, 1).float()

    def encode(self, image: Tensor) -> Tensor:
        """As VAE Encode does it, for one picture."""
        with torch.inference_mode():
            return scaled(self.vae.encode(image.movedim(1, -1)).float(), self.latent_format)

    @property
    def scale(self) -> int:
        """Pixels along a latent cell. It is measured, since TAEF2 loaded as a VAE reports 8 and enlarges 16 times."""
        return self.once("scale", lambda: self.decode(self._sample()).shape[3] // self._sample().shape[3])

    def differentiable_decode(self, latent: Tensor, most_cells: int = UNTILED) -> Tensor:
        """Load the VAE first."""
        vae = self.vae
        at_zero, at_one = vae.process_output(torch.tensor([0.0, 1.0])).tolist()

        def raw(latent: Tensor) -> Tensor:
            streamed = getattr(vae.patcher, "is_dynamic", bool)() or vae.patcher.model.model_lowvram
            with plain_kernels(vae.first_stage_model), through_host(copying=streamed):
                image = vae.first_stage_model.decode(self._input(latent).to(vae.device, vae.vae_dtype))
                return (image[:, :3, 0] if image.ndim == 5 else image[:, :3]).to(latent.device)

        return at_zero + (at_one - at_zero) * tiled(partial(keeping_gradient_scale, raw), most_cells)(latent)

    def has_backward_pass(self) -> bool:
        """It loads the VAE."""

        def try_one() -> bool:
            with torch.inference_mode():
                management.load_models_gpu([self.vae.patcher])
            try:
                with torch.inference_mode(False), torch.enable_grad():
                    latent = self._sample().requires_grad_()
                    torch.autograd.grad(self.differentiable_decode(latent).sum(), latent)
            except RuntimeError as error:
                if is_out_of_memory(error):
                    raise
                logging.info(f"FIGD: the VAE has no backward pass: {error}")
                return False
            return True

        return self.once("backward pass", try_one)
