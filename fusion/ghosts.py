"""Making a frame agree with its neighbour, the guide: where something moved, and where aligning left it no content."""

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from .pyramid import expand, fill, local_mean, local_range, reduce, size_of, smooth, thumbnail
from .regions import feather, find_regions, outlined
from .tone import apply_curve, fit_curve
from .warp import IDENTITY, centres, footprint

COMPARED_PIXELS = 2**18
# A difference over the first starts a ghost, which takes in all around it that is over the second.
BRACKET_LIMITS = 0.07, 0.03
# Defocus at an object's outline is no plain blur, so a stack needs wider limits.
STACK_LIMITS = 0.15, 0.05
# The slope of the difference, per pixel, along the rim of a ghost. Drifting clouds have less, and look better fused than replaced.
LEAST_OUTLINE = 0.033
GUIDE_NOISE = 2 / 255  # what the guide cannot resolve is no sign of movement
CLIPPED = 0.97  # JPEG leaves a clipped area a few levels under white
MARGIN = 0.008  # of the picture's side, around a ghost; the replacement then fades over twice that


@dataclass
class Frame:
    image: Tensor  # (1, 3, H, W), aligned
    mask: Tensor  # (1, 1, H, W) or (1, 1, 1, 1)

    @cached_property
    def small(self) -> Tensor:
        return thumbnail(self.image, COMPARED_PIXELS)

    @cached_property
    def usable(self) -> Tensor:
        """(1, 1, h, w): true where the mask hides nothing of `small`."""
        return (thumbnail(self.mask, COMPARED_PIXELS) > 0.99).expand_as(self.small[:, :1])


def _unexplained_by_exposure(frame: Tensor, guide: Tensor, where: Tensor) -> Tensor:
    """How far `frame` is from `guide` under the best tone curve. Where either is clipped, only one of the two ways can tell."""
    expected = apply_curve(guide, fit_curve(guide, frame, where))
    backward = (apply_curve(frame, fit_curve(frame, guide, where)) - guide).abs()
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
    radius = MARGIN * compared.numel() ** 0.5
    if not bracket:
        return find_regions(_unexplained_by_focus(frame, guide) * compared, *STACK_LIMITS, radius)
    # What moved bends the curve, so it is fitted again without the worst places.
    score = _unexplained_by_exposure(frame, guide, compared)
    for part in (0.7, 0.9):
        score = _unexplained_by_exposure(frame, guide, compared & (score <= score[compared].quantile(part).clamp(min=0.01)))
    return outlined(find_regions(score * compared, *BRACKET_LIMITS, radius), local_range(score), LEAST_OUTLINE)


def _reexposed(guide: Frame, frame: Frame, pixels: Tensor, still: Tensor, border: Tensor) -> Tensor:
    """(1, 3, N): the guide at the flat indices `pixels`, as `frame` would have shown it. The masks are at the small size."""
    own, guided = (image.flatten(2)[..., pixels] for image in (frame.image, guide.image))
    curve = fit_curve(guide.small, frame.small, still)
    # What the curve misses beside a border is carried on over it, or the border would show as a stripe.
    known = (still & (guide.small.amax(1, keepdim=True) < CLIPPED)).float()
    missed = smooth(reduce((frame.small - apply_curve(guide.small, curve)) * known, 2))
    known = smooth(reduce(known, 2))
    missed = border * expand(fill(missed / known.clamp(min=1e-6), (4 * known).clamp(max=1)), border)
    height, width = size_of(frame.image)
    places = torch.stack([centres(width)[pixels % width], centres(height)[pixels // width]], -1)
    missed = F.grid_sample(missed, places[None, None], padding_mode="border", align_corners=False)[:, :, 0]
    expected = (apply_curve(guided.clamp(max=CLIPPED), curve) + missed).clamp(0, 1)
    # A clipped guide says only that the frame is at least this bright.
    return expected.lerp(expected.maximum(own), ((guided - CLIPPED) / 0.02 + 1).clamp(0, 1))


def reconciled(frame: Frame, guide: Frame, homography: Tensor, bracket: bool, deghost: bool) -> tuple[Frame, float]:
    """`frame` with the guide's content, at its own exposure, wherever it has none or other. Also the part of it that moved."""
    if homography is IDENTITY and not deghost:
        return frame, 0.0
    outside = footprint(homography, size_of(frame.small), margin=0 if homography is IDENTITY else 1) == 0
    compared = frame.usable & guide.usable & ~outside
    if not compared.any():
        return frame, 0.0
    moved = _moved(frame.small, guide.small, compared, bracket) if deghost else torch.zeros_like(compared)
    if not (moved | outside).any():
        return frame, 0.0
    width = max(1.0, MARGIN * moved.numel() ** 0.5)
    border = feather(outside, 0, width)
    replaced = expand(border.maximum(feather(moved, width, 2 * width) * guide.usable), frame.image).flatten()
    # Usually a small part of the picture, so only those pixels are worked on.
    pixels, still = replaced.nonzero()[:, 0], compared & ~moved
    if bracket:
        guided = _reexposed(guide, frame, pixels, still if still.any() else compared, border)
    else:
        guided = guide.image.flatten(2)[..., pixels]
    # A frame that was not warped may still be the user's own picture.
    image = frame.image.clone() if homography is IDENTITY else frame.image
    image.flatten(2).index_copy_(2, pixels, image.flatten(2)[..., pixels].lerp(guided, replaced[pixels]))
    return Frame(image, frame.mask), float(moved.float().mean())
