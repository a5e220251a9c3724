"""Making a frame agree with its neighbour, the guide: where something moved, and where aligning left it no content."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..imaging.pyramid import expand, local_mean, local_range, size_of, smooth, thumbnail
from ..imaging.regions import feather, find_regions
from ..imaging.warp import IDENTITY, footprint
from .tone import apply_curves, fit_curves

COMPARED_PIXELS = 2**18
# A difference over the first starts a ghost, which takes in all around it that is over the second.
BRACKET_LIMITS = 0.07, 0.03
# Defocus at an object's outline is no plain blur, so a stack needs wider limits.
STACK_LIMITS = 0.15, 0.05
GUIDE_NOISE = 2 / 255
CLIPPED = 0.97


class Frame(NamedTuple):
    image: Tensor  # (1, 3, H, W), aligned
    small: Tensor  # the same at COMPARED_PIXELS
    usable: Tensor  # (1, 1, h, w), true where its mask hides nothing


def as_frame(image: Tensor, mask: Tensor) -> Frame:
    small = thumbnail(image, COMPARED_PIXELS)
    return Frame(image, small, (thumbnail(mask, COMPARED_PIXELS) > 0.99).expand_as(small[:, :1]))


def _unexplained_by_exposure(frame: Tensor, guide: Tensor, where: Tensor) -> Tensor:
    """How far `frame` is from `guide` under the best tone curves. Where either is clipped, only one of the two ways can tell."""
    expected = apply_curves(guide, fit_curves(guide, frame, where))
    backward = (apply_curves(frame, fit_curves(frame, guide, where)) - guide).abs()
    difference = (frame - expected).abs().minimum(4 * (backward - GUIDE_NOISE).clamp(min=0))
    # Edges never match quite: they bloom, and near things shift a little more than far ones.
    difference -= 0.3 * local_range(expected)
    # A camera mixes its channels, so the weaker ones follow no curve in a strong colour, and least once the strongest nears white.
    darker, brighter = sorted((frame, guide), key=lambda image: float(image.mean()))
    strength = darker / (darker.amax(1, keepdim=True) + 1e-3)
    unclipped = ((CLIPPED - brighter.amax(1, keepdim=True)) / 0.1).clamp(0, 1)
    difference *= torch.lerp((5 * strength - 4).clamp(min=0), strength.maximum(brighter), unclipped)
    return smooth(difference.amax(1, keepdim=True).clamp(min=0))


def _unexplained_by_focus(frame: Tensor, guide: Tensor) -> Tensor:
    """The difference that is left at each place under the best blur of either picture."""
    first, second = (thumbnail(image, COMPARED_PIXELS // 16) for image in (frame, guide))
    # A lens blurs light, not pixel values, so busy places also get brighter.
    slack, least = 0.25 * smooth(local_range(first).maximum(local_range(second)), 2), torch.ones(())
    for sharp, soft in ((first, second), (second, first)):
        for blurred in (sharp, smooth(sharp), smooth(sharp, 3), *(local_mean(sharp, halvings) for halvings in (1, 2, 3))):
            least = least.minimum(smooth(((blurred - soft).abs() - slack).clamp(min=0).amax(1, keepdim=True), 2))
    return expand(least, frame)


def _moved(frame: Tensor, guide: Tensor, compared: Tensor, bracket: bool) -> Tensor:
    """True where the small pictures show different things."""
    radius = 0.008 * compared.numel() ** 0.5
    if not bracket:
        return find_regions(_unexplained_by_focus(frame, guide) * compared, *STACK_LIMITS, radius)
    # What moved bends the curves, so they are fitted again without the worst places.
    score = _unexplained_by_exposure(frame, guide, compared)
    for part in (0.7, 0.9):
        score = _unexplained_by_exposure(frame, guide, compared & (score <= score[compared].quantile(part).clamp(min=0.01)))
    return find_regions(score * compared, *BRACKET_LIMITS, radius)


def reconciled(frame: Frame, guide: Frame, homography: Tensor, bracket: bool, deghost: bool) -> tuple[Frame, float]:
    """`frame` with the guide's content, at its own exposure, wherever it has none or other. Also the part of it that moved."""
    outside = footprint(homography, size_of(frame.small), margin=1) == 0
    compared = frame.usable & guide.usable & ~outside
    if not compared.any():
        return frame, 0.0
    moved = _moved(frame.small, guide.small, compared, bracket) if deghost else torch.zeros_like(compared)
    if homography is IDENTITY and not moved.any():
        return frame, 0.0
    width = max(1.0, 0.008 * moved.numel() ** 0.5)
    replaced = feather(moved, width, 2 * width) * guide.usable
    if homography is not IDENTITY:
        replaced = replaced.maximum(feather(outside, 0, width))
    replaced = expand(replaced, frame.image).flatten()
    # Usually a small part of the picture, so only those pixels are worked on.
    pixels = replaced.nonzero()[:, 0]
    own, guided = (image.flatten(2)[..., pixels] for image in (frame.image, guide.image))
    if bracket:
        still = compared & ~moved
        curves = fit_curves(guide.small, frame.small, still if still.any() else compared)
        expected = apply_curves(guided.clamp(max=CLIPPED), curves)
        # A clipped guide says only that the frame is at least this bright.
        guided = expected.lerp(expected.maximum(own), ((guided - CLIPPED) / 0.02 + 1).clamp(0, 1))
    image = frame.image.flatten(2).index_copy(2, pixels, own.lerp(guided, replaced[pixels])).view_as(frame.image)
    return Frame(image, thumbnail(image, COMPARED_PIXELS), frame.usable), float(moved.float().mean())
