"""From a noisy map of differences to whole regions, and from those to soft masks. All are (1, 1, H, W)."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

MARGIN = 0.008  # of the picture's side


def margin_of(image: Tensor) -> float:
    """The unit, in pixels, by which regions are closed, grown and feathered."""
    return max(1.0, MARGIN * image.shape[2:].numel() ** 0.5)


def distance_to(region: Tensor) -> Tensor:
    """From each pixel to the nearest of `region`."""
    if not region.any():
        return torch.full(region.shape, torch.inf)
    return torch.from_numpy(ndimage.distance_transform_edt(~region[0, 0].numpy())).float()[None, None]


def closed(region: Tensor, radius: float) -> Tensor:
    """Without cracks narrower than twice `radius`, or small holes, where a thing happens to match its ground."""
    if not region.any():
        return region
    solid = distance_to(distance_to(region) > radius) > radius
    holes, _ = ndimage.label(~solid[0, 0].numpy())
    return solid | torch.from_numpy((np.bincount(holes.ravel()) < (6 * radius) ** 2)[holes])


def find_regions(candidates: Tensor, evidence: Tensor, least: float, radius: float) -> Tensor:
    """Those connected areas of `candidates` over which the sum of max(`evidence` - 1, 0)^2 exceeds `least` times the picture's area.

    So a faint change counts if it is large, and a thin one if it is strong. The result is closed by `radius`.
    """
    areas, _ = ndimage.label(candidates[0, 0].numpy(), np.ones((3, 3)))
    excess = ((evidence - 1).clamp(min=0) * candidates).square().flatten().numpy()
    return closed(torch.from_numpy((np.bincount(areas.ravel(), excess) > least * areas.size)[areas])[None, None], radius)


def feather(region: Tensor, margin: float, width: float) -> Tensor:
    """1 within `margin` pixels of `region`, falling smoothly to 0 over `width` more."""
    ramp = (1 - (distance_to(region) - margin) / width).clamp(0, 1)
    return ramp**2 * (3 - 2 * ramp)
