"""Putting back, on the latent, the fine strokes that encoding loses. It needs a decoder that is cheap to differentiate."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..imaging.resample import average
from ..imaging.tiles import Decoder
from ..paint.descent import descend
from ..paint.painter import Monitor, Polish

# The first update's size, in the latent's own standard deviations, so that one rate serves every autoencoder.
RATE = 0.16


def polished(latent: Tensor, decode: Decoder, polishes: Sequence[Polish], updates: int, monitor: Monitor) -> Tensor:
    """`latent` (1, C, h, w) after a descent on the sum of the losses."""
    freedom = torch.stack([each.freedom for each in polishes]).amax(0)
    unit = latent.std() * average(freedom, (latent.shape[2], latent.shape[3]))

    def loss(change: Tensor) -> Tensor:
        image = decode(latent + unit * change)
        return torch.stack([each.loss(image) for each in polishes]).sum()

    return latent + unit * descend(loss, latent, updates, [RATE], monitor)
