"""Giving a picture the broad colour and light of its original, and leaving its own detail."""

from collections.abc import Callable

from torch import Tensor

from ..imaging.color import luma
from ..imaging.enlarging import edit_within
from ..imaging.filters import guided_blur
from ..imaging.reference import Reference
from .painter import blend

KEPT: dict[str, Callable[[Tensor], Tensor]] = {
    "colour and light": lambda change: change,
    "colour": lambda change: change - luma(change),
    "light": lambda change: luma(change).expand_as(change),
}
# The repair does not spread across a step in luma of more than about this, which would be a halo.
EDGE = 0.12
# One blur leaves part of the drift. Each further one, of what is left, removes most of that.
PASSES = 3
# A pixel that differs from the original by much more than its neighbours do shows another thing, as where an outline moved.
# It says nothing about the drift, and counts half at this many times their difference.
OUTLIER = 2.5
WORKING_PIXELS = 512**2


def keep(image: Tensor, mask: Tensor, amount: float, original: Reference, kept: str, scale: float) -> Tensor:
    """`original` has the picture's size. Its colours are held in areas `scale` of the side across, and beyond amount 1 in smaller ones."""

    def repaired(image: Tensor, target: Tensor, counted: Tensor, mask: Tensor) -> Tensor:
        sigma, guide = scale / 2 * (image[0, 0].numel() / max(amount, 1.0)) ** 0.5, luma(image)
        for _ in range(PASSES):
            drift = KEPT[kept](target - image)
            size = drift.norm(dim=1, keepdim=True)
            usual = guided_blur(size, guide, counted * mask, sigma, 1.0).clamp(min=0.01)
            trust = 1 / (1 + (size / (OUTLIER * usual)) ** 4)
            image = image + counted * guided_blur(drift, guide, trust * counted * mask, sigma, EDGE)
        return image.clamp(0, 1)

    return blend(image, edit_within(WORKING_PIXELS, repaired, image, *original, mask), mask, amount)
