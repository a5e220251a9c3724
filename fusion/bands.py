"""Fusing lumas band by band, on a Laplacian pyramid."""

from collections.abc import Callable

import torch
from torch import Tensor

from .pyramid import expand, reduce, smooth
from .shares import Priors, across, coarser, mix, won

# Tone is chosen, and halos are looked for, at a quarter of the size. Finer overshoot is just detail.
BROAD = 2


def _halos(fused: Tensor, lumas: Tensor) -> Tensor:
    """The broad patches that are brighter or darker than every source."""
    return smooth(fused - fused.clamp(across(torch.minimum, lumas), across(torch.maximum, lumas)))


def by_bands(
    lumas: Tensor,
    priors: Priors,
    tone: Callable[[Tensor, Priors], Tensor],
    depth: int,
    power: int,
    carry: float,
    remove_halos: bool = False,
) -> tuple[Tensor, Tensor]:
    """The fused luma (H, W), and the shares of its finest band.

    Each band goes to the source with the most energy there, and the base by the shares that `tone` gives.
    `carry` adds the finer bands' energy to a band's own, so that all the bands of one edge come from one source.
    """
    depth = max(depth, BROAD)
    bands, shares, energy = [], [], None
    for level in range(1, depth + 1):
        fine, lumas, priors = lumas, reduce(lumas), coarser(priors)
        band = expand(lumas, fine)
        bands.append(torch.sub(fine, band, out=band))
        energy = band * band if energy is None else (band * band).add_(energy, alpha=carry)
        # Fine bands are noisy enough to need the blur. In the broad ones it costs both time and detail.
        energy = reduce(energy, blur=int(level <= BROAD))
        shares.append(won(energy, power, priors))
        if level == BROAD:
            broad, base = lumas, mix(lumas, tone(lumas, priors))
    fused = reduce(base[None], depth - BROAD)
    while bands:
        fused, share = expand(torch.cat([fused, shares.pop()]), bands[-1]).tensor_split([1])
        fused += mix(bands.pop(), share)
        if remove_halos and len(bands) == BROAD:
            fused -= _halos(fused, broad)
    return fused[0], share
