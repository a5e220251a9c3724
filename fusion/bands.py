"""Fusing pictures band by band, on a Laplacian pyramid."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..imaging.color import luma
from .layers import Layer, WeightedMean, log_weight
from .pyramid import expand, reduce, smooth

# Tone is chosen, and halos are looked for, after this many halvings. Finer overshoot is just detail.
BROAD = 2

Rating = Callable[[Tensor], Tensor]
"""A source's luma to how welcome it is at each pixel."""


class BandFusion:
    """Each Laplacian band goes to the source with the most energy in it, to `power`.

    `carry` adds the finer bands' energy to a band's own, so that all the bands of one edge come from one source.
    `blur` smooths the energy of the fine bands, which is noisy, and `cleanness` multiplies it, lest noise pass for detail.
    The base goes by the rating `tone`, or without one as the broadest band does.
    """

    def __init__(
        self, depth: int, power: float, carry: float, blur: int = 1, tone: Rating | None = None, cleanness: Rating | None = None
    ) -> None:
        self.power, self.carry, self.blur, self.tone, self.cleanness = power, carry, blur, tone, cleanness
        self.bands = [WeightedMean() for _ in range(max(depth, BROAD))]
        self.base = WeightedMean()
        self.extremes: tuple[Tensor, Tensor] | None = None  # the least and the greatest broad luma

    def add(self, image: Tensor, layer: Layer) -> None:
        """`image` is the layer's picture, or its luma."""
        finer, prior = torch.zeros(()), layer.prior
        for level, mean in enumerate(self.bands, 1):
            coarse, prior = reduce(image), reduce(prior)
            band, image = expand(coarse, image).neg_().add_(image), coarse
            energy = (luma(band) if band.shape[1] == 3 else band).square().add_(finer, alpha=self.carry)
            saliency = finer = smooth(reduce(energy), self.blur if level <= BROAD else 0)
            if self.cleanness and level <= BROAD + 1:
                saliency = saliency * self.cleanness(image)
            weight = log_weight(saliency, self.power, prior)
            mean.add(weight, band, *([layer.swatch] if level == 1 else []))
            if self.tone and level == BROAD:
                self.base.add(log_weight(self.tone(image), 1, prior), image)
                low, high = self.extremes or (image, image)
                self.extremes = low.minimum(image), high.maximum(image)
        if not self.tone:
            self.base.add(weight, image)

    def result(self, bounds: tuple[Tensor, Tensor | None] | None = None) -> tuple[Tensor, Tensor]:
        """The fused picture, and the weight map of its finest band.

        Bands from different sources can add up to halos and crushed shadows, so the broad luma is brought within `bounds`.
        """
        fused = reduce(self.base.values[0], len(self.bands) - BROAD if self.tone else 0)
        for level in reversed(range(len(self.bands))):
            band = self.bands[level].values[0]
            fused = expand(fused, band).add_(band)
            if bounds and level == BROAD:
                fused -= smooth(fused - fused.clamp(*bounds))
        return fused, self.bands[0].values[1]
