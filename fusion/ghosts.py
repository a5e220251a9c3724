"""Making a frame agree with its neighbour, the guide: where something moved, and where aligning left it no content."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from .drift import seam_correction
from .motion import find_motion
from .progress import pulse
from .pyramid import expand, size_of, thumbnail
from .regions import feather, margin_of
from .tone import CLIPPED, apply_curve, fit_curve
from .warp import IDENTITY, STRIP_PIXELS, centres, footprint

COMPARED_PIXELS = 2**18


@dataclass
class Frame:
    image: Tensor  # (1, 3, H, W), aligned
    mask: Tensor  # (1, 1, H, W) or (1, 1, 1, 1)

    def at(self, pixels: Tensor) -> Tensor:
        return self.image.flatten(2)[..., pixels]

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


def _reexposing(guide: Frame, frame: Frame, still: Tensor) -> Callable[[Tensor], Tensor]:
    """What takes flat indices (N,) to the guide's pixels there (1, 3, N), as `frame` would have shown them.

    What the tone curve misses in the small mask `still` is carried on beyond it. So where the guide is clipped, the pixels get
    the tone that `frame` has nearby, and make no pale patch.
    """
    curve = fit_curve(guide.small.clamp(max=CLIPPED), frame.small, still)
    corrections = seam_correction(_exposed(guide.small, curve), frame.small, still.float())
    height, width = size_of(frame.image)

    def reexposed(pixels: Tensor) -> Tensor:
        places = torch.stack([centres(width)[pixels % width], centres(height)[pixels // width]], -1)
        correction = F.grid_sample(corrections, places[None, None], padding_mode="border", align_corners=False)[:, :, 0]
        expected = _exposed(guide.at(pixels), curve)
        # What is clipped must stay so, or it would pass for a true colour.
        return (expected + correction * ((1 - expected) / (1 - CLIPPED)).clamp(max=1)).clamp(0, 1)

    return reexposed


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
    guided = _reexposing(guide, frame, still if still.any() else compared) if bracket else guide.at
    # A frame that was not warped may still be the user's own picture.
    image = frame.image.clone() if homography is IDENTITY else frame.image
    # Usually a small part of the picture, so only those pixels are worked on.
    replaced = expand(replaced, image).flatten()
    for pixels in replaced.nonzero()[:, 0].split(STRIP_PIXELS):
        pulse()
        image.flatten(2).index_copy_(2, pixels, frame.at(pixels).lerp(guided(pixels), replaced[pixels]))
    return Frame(image, frame.mask), float(moved.float().mean())
