"""Checking a tiny autoencoder against the connected VAE, so that a wrong file or a wrong scale of the latent never guides."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from comfy import latent_formats
from torch import Tensor

from ...networks.tiny.families import Family
from ...networks.tiny.taesd import TinyDecoder, TinyEncoder
from ..models.memory import load
from .autoencoder import Autoencoder, scaled, unscaled

SIDE = 128
# Of the card's own contrast. TAEF2 and the pocket model's decoder err by under 0.1, and by 0.35 or more on a latent at 0.73 or 1.5
# of its scale.
TOLERANCE = 0.3


class Convention(NamedTuple):
    """The tiny autoencoder's latent is `gain * latent + shift`, by channel. Both are (1, C, 1, 1)."""

    gain: Tensor
    shift: Tensor

    def to_tiny(self, latent: Tensor) -> Tensor:
        return torch.addcmul(self.shift, self.gain, latent)

    def from_tiny(self, latent: Tensor) -> Tensor:
        return (latent - self.shift) / self.gain

    def to(self, device: torch.device) -> "Convention":
        """Copies that a backward pass can save."""
        with torch.inference_mode(False):
            return Convention(self.gain.to(device, copy=True), self.shift.to(device, copy=True))


class Pairing(NamedTuple):
    convention: Convention
    decoder_agrees: bool | None  # None if the VAE cannot restore the card itself, and so is no judge
    encoder_agrees: bool


@cache
def card() -> Tensor:
    """Light and dark squares under a wash of moderate colour: much contrast, and nothing that an autoencoder would lose."""
    generator = torch.Generator().manual_seed(0)
    squares = F.interpolate(torch.rand(1, 1, 4, 4, generator=generator), SIDE)
    wash = F.interpolate(torch.rand(1, 3, 3, 3, generator=generator), SIDE, mode="bicubic")
    return (0.15 + 0.7 * squares + 0.25 * (wash - 0.5)).clamp(0, 1)


def mismatch(image: Tensor, other: Tensor) -> float:
    """The RMS difference of two pictures' broad colour, over the card's standard deviation. Infinite if it is not a number."""
    first, second, own = (F.adaptive_avg_pool2d(each.float().cpu().clamp(0, 1), 8) for each in (image, other, card()))
    return float(((first - second).square().mean().sqrt() / own.std()).nan_to_num(torch.inf))


def _conventions(full: Autoencoder, family: Family) -> list[Convention]:
    """The scale that the family was trained on, and the VAE's own, which some files of the same layout take instead.

    The first is not always the sampler's: Playground 2.5 has SDXL's VAE, and scales its latent otherwise.
    """
    trained = getattr(latent_formats, family.latent_format or "", None)
    trained_format = trained() if trained else full.latent_format

    def affine(convert: Callable[[Tensor], Tensor]) -> Convention:
        zeros = torch.zeros(1, full.latent_format.latent_channels, 1, 1)
        return Convention(convert(zeros + 1) - convert(zeros), convert(zeros))

    return [
        affine(lambda latent: scaled(unscaled(latent, full.latent_format), trained_format)),
        affine(lambda latent: unscaled(latent, full.latent_format)),
    ]


def pair(full: Autoencoder, family: Family, decoder: TinyDecoder, encoder: TinyEncoder | None) -> Pairing:
    """Encodes a test card with the VAE, and takes the convention under which `decoder` gives what the VAE's decoder gives."""
    latent = full.encode(card())
    reference, conventions = full.decode(latent), _conventions(full, family)
    if mismatch(reference, card()) > 2 * TOLERANCE:
        return Pairing(conventions[0], None, encoder is not None)
    device = load(decoder, encoder)

    def error(image: Tensor) -> float:
        # Some VAEs were tuned to decode paler or more vivid than what they encoded. The card is then the truth.
        return min(mismatch(image, reference), mismatch(image, card()))

    with torch.no_grad():
        errors = [error(decoder(convention.to_tiny(latent.cpu()).to(device))) for convention in conventions]
        encoder_agrees = encoder is not None and error(decoder(encoder(card().to(device)))) <= TOLERANCE
    return Pairing(conventions[errors.index(min(errors))], min(errors) <= TOLERANCE, encoder_agrees)
