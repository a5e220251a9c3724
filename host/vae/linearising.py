"""A linear model of the connected VAE's decoder. Nudges take their gradient through it where there is no tiny decoder."""

import math
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from ...imaging.tiles import Decoder
from .autoencoder import Autoencoder
from .pairing import card

REACH = 3  # a cell's pixels are fitted to a square of this many cells. 5 gives no better gradient
PROBE = 0.3  # the noise that the decoder is probed with, in the latent's standard deviations: about one nudge
CELLS_PER_UNKNOWN = 6


def _kernel(full: Autoencoder) -> Tensor:
    """K (3 * scale^2, C, REACH, REACH) that best gives decode(z + n) - decode(z) = pixel_shuffle(K * n), for noise n."""
    latent = full.encode(card()).cpu()
    unknowns = latent.shape[1] * REACH**2
    count = math.ceil(CELLS_PER_UNKNOWN * unknowns / latent[0, 0].numel())
    noise = PROBE * latent.std() * torch.randn(count, *latent.shape[1:], generator=torch.Generator().manual_seed(0))
    change = torch.cat([full.decode(latent + each).cpu() for each in noise]) - full.decode(latent).cpu()
    causes = F.unfold(noise, REACH, padding=REACH // 2).mT.flatten(0, 1)
    effects = F.pixel_unshuffle(change, full.scale).flatten(2).mT.flatten(0, 1)
    return torch.linalg.solve(causes.T @ causes, causes.T @ effects).T.unflatten(1, (-1, REACH, REACH))


def linear_decoder(full: Autoencoder) -> Decoder:
    """From a change of the latent to the change of the picture. It loads the VAE, and needs no backward pass of it."""
    kernel = full.once(("linear", type(full.latent_format).__name__, full.latent_format.scale_factor), lambda: _kernel(full))

    @cache
    def kernel_on(device: torch.device) -> Tensor:
        return kernel.to(device, copy=True).contiguous()

    return lambda change: F.pixel_shuffle(F.conv2d(change, kernel_on(change.device), padding=REACH // 2), full.scale)
