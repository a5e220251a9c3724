"""Where a model may repaint a fused picture."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.filters import blur, slope_squared
from ..imaging.resample import Size
from .pyramid import shrink
from .sources import Fused
from .warp import placed

VISIBLE_STEP = 0.03  # a seam across which the picture changes by this much is repainted in full
LEAST_CONFIDENCE = 0.05  # keeps a seam apart from a gap, which has 0
TAIL = math.exp(-2)  # a Gaussian's height at two standard deviations, where the band ends


def _seams(fused: Fused, grid: Size, width: float) -> Tensor:
    """1 where a mask ends sharply and the target does not go on as that source would have, and 0 from `width` / 2 away."""
    sigma, target, seams = width / 4, shrink(fused.image, grid), torch.zeros(1, 1, *grid)
    for source in fused.sources:
        if source.mask is not None:
            # The slope of a blurred step is a Gaussian, here scaled to a height of 1.
            nearness = math.sqrt(2 * math.pi) * sigma * slope_squared(blur(source.mask_at(grid), sigma)).sqrt()
            # An unmasked source ends wherever a masked one covers it.
            ending = [source, *(other for other in fused.sources if other.mask is None and fused.mode == "blend")]
            step = torch.cat([(placed(each.image, each.homography, grid) - target).abs() for each in ending], 1).amax(
                1, keepdim=True
            )
            seams = seams.maximum(((nearness - TAIL) / (1 - TAIL)).clamp(0, 1) * (blur(step, sigma) / VISIBLE_STEP).clamp(max=1))
    return seams


def confidence(fused: Fused, grid: Size, seam: float) -> Tensor:
    """(1, 1, *grid): 1 where the target can be trusted, 0 in gaps, and low beside them and in a band along each seam.

    `seam` is the band's width over the picture's side.
    """
    if fused.cover is None:
        return torch.ones(1, 1, *grid)
    covered = F.adaptive_avg_pool2d(fused.cover, grid)
    trust = torch.where(covered > 0.999, 1, (2 * covered - 1).clamp(min=0))
    return trust * (1 - _seams(fused, grid, seam * math.sqrt(grid[0] * grid[1]))).clamp(min=LEAST_CONFIDENCE) if seam else trust
