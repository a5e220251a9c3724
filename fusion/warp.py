"""Moving pictures by homographies.

A homography is a matrix (3, 3) from a place in the result to the place in the source that it shows. Places are (x, y, 1) with
x and y from -1 to 1 across the picture, so one matrix serves at every size.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.resample import Size
from .progress import pulse
from .pyramid import expand, shrink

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


def warp(image: Tensor, homography: Tensor, size: Size, flow: Tensor | None = None) -> Tensor:
    """`image` (1, C, H, W) resampled bicubically to (1, C, *size), within 0..1. Beyond an edge it is mirrored.

    `flow` (1, 2, h, w) is added to the places before the homography.
    """
    result, rows = image.new_empty(*image.shape[:2], *size), max(1, STRIP_PIXELS // size[1])
    x, y = centres(size[1]), centres(size[0])[:, None]
    shifts = None if flow is None else expand(flow, result)[0]
    for strip in (slice(top, top + rows) for top in range(0, size[0], rows)):
        pulse()
        places = (x, y[strip]) if shifts is None else (x + shifts[0, strip], y[strip] + shifts[1, strip])
        grid = project(homography, *places)[None]
        result[:, :, strip] = F.grid_sample(image, grid, "bicubic", "reflection", align_corners=False).clamp_(0, 1)
    return result


def placed(image: Tensor, homography: Tensor, size: Size, flow: Tensor | None = None) -> Tensor:
    """`image` of any size, warped to `size`. One that is in place already is not resampled."""
    # A warp is not antialiased, so it is not used to shrink.
    if image.shape[2] > size[0] or image.shape[3] > size[1]:
        image = shrink(image, size)
    in_place = homography is IDENTITY and flow is None and image.shape[2:] == size
    return image.contiguous() if in_place else warp(image, homography, size, flow)


def footprint(homography: Tensor, size: Size, margin: float = 0) -> Tensor:
    """(1, 1, *size): 1 where the warped picture has content, and 0 beyond its edges or within `margin` pixels of them."""
    places = project(homography, centres(size[1]), centres(size[0])[:, None])
    return (places.abs() <= 1 - 2 * margin / torch.tensor(size[::-1])).all(-1).float()[None, None]


def displacement(homography: Tensor, size: Size) -> float:
    """How far the corner that moves most is moved, in pixels of a picture of `size`."""
    x, y = torch.tensor([[-1.0, 1, -1, 1], [-1, -1, 1, 1]])
    moves = project(homography, x, y) - torch.stack([x, y], -1)
    return float((moves * torch.tensor(size[::-1]) / 2).norm(dim=-1).max())


def common_view(homographies: Sequence[Tensor], size: Size) -> tuple[slice, slice]:
    """The rows and columns of a result of `size` that every one of the warped pictures covers."""
    x, y = torch.tensor([[-1.0, 1], [-1, 1]])
    # (N, top or bottom, left or right, x or y), in pixels
    corners = torch.stack([project(each.inverse(), x, y[:, None]) for each in (IDENTITY, *homographies)])
    corners = (corners + 1) / 2 * torch.tensor(size[::-1])
    rows = slice(math.ceil(corners[:, 0, :, 1].max()), math.floor(corners[:, 1, :, 1].min()))
    return rows, slice(math.ceil(corners[:, :, 0, 0].max()), math.floor(corners[:, :, 1, 0].min()))


def window(rows: slice, columns: slice, size: Size) -> Tensor:
    """The homography that shows those `rows` and `columns` of a picture of `size`."""
    (height, y), (width, x) = (
        ((span.stop - span.start) / side, (span.stop + span.start) / side - 1)
        for span, side in zip((rows, columns), size, strict=True)
    )
    return torch.tensor([[width, 0, x], [0, height, y], [0, 0, 1]])
