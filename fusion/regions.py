"""From a noisy map of differences to whole regions."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor


def _distance(region: np.ndarray) -> np.ndarray:
    """From each pixel to the nearest of `region`."""
    return ndimage.distance_transform_edt(~region) if region.any() else np.full(region.shape, np.inf)


def find_regions(score: Tensor, seed: float, spread: float, radius: float) -> Tensor:
    """Hysteresis on `score` (1, 1, H, W): what is over `spread` and touches a pixel over `seed`. True in the regions.

    Cracks narrower than twice `radius` are closed and small holes filled, where a thing happens to match its ground.
    """
    values = score[0, 0].numpy()
    region = ndimage.binary_propagation(values > seed, mask=values > spread)
    if region.any():
        region = _distance(_distance(region) > radius) > radius
        holes, _ = ndimage.label(~region)
        region |= (np.bincount(holes.ravel()) < (6 * radius) ** 2)[holes]
    return torch.from_numpy(region)[None, None]


def outlined(region: Tensor, slope: Tensor, least: float) -> Tensor:
    """Those connected parts of `region` (1, 1, H, W) along whose rim the mean `slope` is over `least`."""
    inside = region[0, 0].numpy()
    parts, count = ndimage.label(inside)
    rim = inside & ~ndimage.binary_erosion(inside, iterations=2, border_value=1)
    excess = np.bincount(parts[rim], slope[0, 0].numpy()[rim] - least, count + 1)
    return torch.from_numpy(inside & (excess >= 0)[parts])[None, None]


def feather(region: Tensor, margin: float, width: float) -> Tensor:
    """1 within `margin` pixels of `region` (1, 1, H, W), falling smoothly to 0 over `width` more."""
    ramp = torch.from_numpy(1 - (_distance(region[0, 0].numpy()) - margin) / width).float().clamp(0, 1)[None, None]
    return ramp**2 * (3 - 2 * ramp)
