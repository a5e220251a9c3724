"""From a noisy map of differences to whole regions, and from those to soft masks. All are (1, 1, H, W)."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

MARGIN = 0.008  # of the picture's side


def margin_of(image: Tensor) -> float:
    """The unit, in pixels, by which regions are closed, grown and feathered."""
    return max(1.0, MARGIN * image.shape[2:].numel() ** 0.5)


def _distance(region: np.ndarray) -> np.ndarray:
    """From each pixel to the nearest of `region`."""
    return ndimage.distance_transform_edt(~region) if region.any() else np.full(region.shape, np.inf)


def _closed(region: np.ndarray, radius: float) -> Tensor:
    """Without cracks narrower than twice `radius`, or small holes, where a thing happens to match its ground."""
    if region.any():
        region = _distance(_distance(region) > radius) > radius
        holes, _ = ndimage.label(~region)
        region |= (np.bincount(holes.ravel()) < (6 * radius) ** 2)[holes]
    return torch.from_numpy(region)[None, None]


def find_regions(candidates: Tensor, evidence: Tensor, least: float, radius: float) -> Tensor:
    """Those connected areas of `candidates` over which the sum of max(`evidence` - 1, 0)^2 exceeds `least` times the picture's area.

    So a faint change counts if it is large, and a thin one if it is strong. The result is closed by `radius`.
    """
    areas, _ = ndimage.label(candidates[0, 0].numpy(), np.ones((3, 3)))
    excess = ((evidence - 1).clamp(min=0) * candidates).square().flatten().numpy()
    return _closed((np.bincount(areas.ravel(), excess) > least * areas.size)[areas], radius)


def grown(region: Tensor, allowed: Tensor, radius: float) -> Tensor:
    """`region` with all of `allowed` that is connected to it, closed by `radius`."""
    return _closed(ndimage.binary_propagation(region[0, 0].numpy(), mask=allowed[0, 0].numpy()), radius)


def distance_to(region: Tensor) -> Tensor:
    return torch.from_numpy(_distance(region[0, 0].numpy())).float()[None, None]


def feather(region: Tensor, margin: float, width: float) -> Tensor:
    """1 within `margin` pixels of `region`, falling smoothly to 0 over `width` more."""
    ramp = (1 - (distance_to(region) - margin) / width).clamp(0, 1)
    return ramp**2 * (3 - 2 * ramp)
