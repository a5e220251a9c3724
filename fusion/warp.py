"""Moving pictures by homographies.

A homography is a matrix (3, 3) from a place in the result to the place in the source that it shows. Places are (x, y, 1) with
x and y from -1 to 1 across the picture, so one matrix serves at every size.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.resample import Size
from .pyramid import shrink

IDENTITY = torch.eye(3)
# Warping this many pixels at a time keeps the sampling grid small, which is twice as quick on a photograph.
STRIP_PIXELS = 2**18


def centres(count: int) -> Tensor:
    """The places of `count` pixels along an axis."""
    return (2 * torch.arange(count) + 1) / count - 1


def project(homography: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Where the places (`x`, `y`), which broadcast, are in the source: (..., 2)."""
    u, v, w = (a * x + (b * y + c) for a, b, c in homography.tolist())
    return torch.stack([u / w, v / w], -1)


def warp(image: Tensor, homography: Tensor, size: Size) -> Tensor:
    """`image` (1, C, H, W) resampled bicubically to (1, C, *size), within 0..1. Beyond an edge, the edge repeats."""
    result, rows = image.new_empty(*image.shape[:2], *size), max(1, STRIP_PIXELS // size[1])
    for strip, y in zip(result.split(rows, 2), centres(size[0]).split(rows), strict=True):
        grid = project(homography, centres(size[1]), y[:, None])[None]
        strip.copy_(F.grid_sample(image, grid, "bicubic", "border", align_corners=False).clamp_(0, 1))
    return result


def placed(image: Tensor, homography: Tensor, size: Size) -> Tensor:
    """`image` of any size, warped to `size`. One that is in place already is not resampled."""
    # A warp is not antialiased, so it is not used to shrink.
    if image.shape[2] > size[0] or image.shape[3] > size[1]:
        image = shrink(image, size)
    return image.contiguous() if homography is IDENTITY and image.shape[2:] == size else warp(image, homography, size)


def footprint(homography: Tensor, size: Size, margin: float = 0) -> Tensor:
    """(1, 1, *size): 1 where the warped picture has content, and 0 beyond its edges or within `margin` pixels of them."""
    places = project(homography, centres(size[1]), centres(size[0])[:, None])
    return (places.abs() <= 1 - 2 * margin / torch.tensor(size[::-1])).all(-1).float()[None, None]


def displacement(homography: Tensor, size: Size) -> float:
    """How far the corner that moves most is moved, in pixels of a picture of `size`."""
    x, y = torch.tensor([[-1.0, 1, -1, 1], [-1, -1, 1, 1]])
    moves = project(homography, x, y) - torch.stack([x, y], -1)
    return float((moves * torch.tensor(size[::-1]) / 2).norm(dim=-1).max())
