"""Making a change of colour on a small copy of a picture, and carrying it over to the full size."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from .resample import scaled, stretch

# Colours closer than about this take the same change. A smaller value would amplify a photograph's noise.
NOISE = 0.015
STRIP_PIXELS = 2**16  # a strip's twelve coefficients then fit in the processor's cache


def _window_mean(planes: Tensor) -> Tensor:
    """Over 3 x 3 neighbours, for planes (..., h, w)."""
    padded = F.pad(planes.flatten(0, -3)[None], (1, 1, 1, 1), mode="replicate")[0]
    rows = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    return ((rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9).view(planes.shape)


def _local_affine(image: Tensor, change: Tensor) -> Tensor:
    """(4, 3, h, w): the maps A with change = A[:3]^T colour + A[3] near each pixel, by ridge regression. Both are (3, h, w)."""
    mean, mean_change = _window_mean(image), _window_mean(change)
    ridge = NOISE**2 * torch.eye(3, device=image.device)[..., None, None]
    covariance = _window_mean(image[:, None] * image) - mean[:, None] * mean + ridge
    with_change = _window_mean(image[:, None] * change) - mean[:, None] * mean_change
    # The inverse by cofactors, which is many times quicker than solving each small system.
    cofactors = torch.linalg.cross(covariance.roll(-1, 0), covariance.roll(-2, 0), dim=1)
    slopes = (cofactors[:, :, None] * with_change).sum(1) / (cofactors[0] * covariance[0]).sum(0)
    return _window_mean(torch.cat([slopes, (mean_change - (slopes * mean[:, None]).sum(0))[None]]))


def edit_within(pixels: int, edit: Callable[..., Tensor], image: Tensor, *others: Tensor) -> Tensor:
    """`edit(image, *others)`, worked out on copies of at most about `pixels` pixels. All are (1, C, H, W).

    The change is enlarged as a local affine function of colour, so it follows the full picture's edges: the fast guided filter
    (He and Sun, 2015).
    """
    height, width = image.shape[2:]
    if height * width <= pixels:
        return edit(image, *others)
    small, *small_others = (stretch(each, scaled((height, width), pixels)).contiguous() for each in (image, *others))
    maps = _local_affine(small[0], (edit(small, *small_others) - small)[0])
    maps = F.interpolate(maps, (maps.shape[2], width), mode="bilinear")
    places = ((torch.arange(height, device=image.device) + 0.5) * maps.shape[2] / height - 0.5).clamp(0, maps.shape[2] - 1)
    result, rows = torch.empty_like(image), max(1, STRIP_PIXELS // width)
    for source, target, place in zip(image[0].split(rows, 1), result[0].split(rows, 1), places.split(rows), strict=True):
        above, below = (maps.index_select(2, row.long()) for row in (place.floor(), place.ceil()))
        *slopes, offset = above.lerp_(below, place.frac()[:, None])
        for slope, channel in zip(slopes, source := source.contiguous(), strict=True):
            offset.addcmul_(slope, channel)
        target.copy_(offset.add_(source).clamp_(0, 1))
    return result
