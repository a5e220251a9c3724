"""Making a frame agree with its neighbour, the guide: where something moved, and where aligning left it no content."""

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from .drift import seam_correction
from .motion import find_motion
from .pyramid import expand, size_of, thumbnail
from .regions import feather, margin_of
from .tone import CLIPPED, apply_curve, fit_curve
from .warp import IDENTITY, centres, footprint

COMPARED_PIXELS = 2**18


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


def _exposed(image: Tensor, curve: Tensor) -> Tensor:
    """`image` under `curve`. One gain darkens all channels, as the curve is steep near white, and would turn noise into colour."""
    image = image.clamp(max=CLIPPED)
    peak = image.amax(1, keepdim=True)
    gain = apply_curve(peak, curve) / (peak + 1e-6)
    return torch.where(gain < 1, gain * image, apply_curve(image, curve))


def _reexposed(guide: Frame, frame: Frame, pixels: Tensor, still: Tensor) -> Tensor:
    """(1, 3, N): the guide at the flat indices `pixels`, as `frame` would have shown it. `still` is at the small size.

    What the tone curve misses around those places is carried into them. So where the guide is clipped, they get the tone that
    `frame` has nearby, and no pale patch.
    """
    curve = fit_curve(guide.small.clamp(max=CLIPPED), frame.small, still)
    correction = seam_correction(_exposed(guide.small, curve), frame.small, still.float())
    height, width = size_of(frame.image)
    places = torch.stack([centres(width)[pixels % width], centres(height)[pixels // width]], -1)
    correction = F.grid_sample(correction, places[None, None], padding_mode="border", align_corners=False)[:, :, 0]
    expected = _exposed(guide.image.flatten(2)[..., pixels], curve)
    # What is clipped must stay so, or it would pass for a true colour.
    return (expected + correction * ((1 - expected) / (1 - CLIPPED)).clamp(max=1)).clamp(0, 1)


def reconciled(frame: Frame, guide: Frame, homography: Tensor, bracket: bool, deghost: bool) -> tuple[Frame, float]:
    """`frame` with the guide's content, at its own exposure, wherever it has none or other. Also the part of it that moved."""
    if homography is IDENTITY and not deghost:
        return frame, 0.0
    outside = footprint(homography, size_of(frame.small), margin=0 if homography is IDENTITY else 1) == 0
    compared = frame.usable & guide.usable & ~outside
    if not compared.any():
        return frame, 0.0
    moved = find_motion(frame.small, guide.small, compared, bracket) if deghost else torch.zeros_like(compared)
    if not (moved | outside).any():
        return frame, 0.0
    margin = margin_of(moved)
    replaced = feather(outside, 0, margin).maximum(feather(moved, margin, 2 * margin) * guide.usable)
    still = compared & (replaced < 1)
    # Usually a small part of the picture, so only those pixels are worked on.
    replaced = expand(replaced, frame.image).flatten()
    pixels = replaced.nonzero()[:, 0]
    if bracket:
        guided = _reexposed(guide, frame, pixels, still if still.any() else compared)
    else:
        guided = guide.image.flatten(2)[..., pixels]
    # A frame that was not warped may still be the user's own picture.
    image = frame.image.clone() if homography is IDENTITY else frame.image
    image.flatten(2).index_copy_(2, pixels, image.flatten(2)[..., pixels].lerp(guided, replaced[pixels]))
    return Frame(image, frame.mask), float(moved.float().mean())
