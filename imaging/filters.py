"""Small differentiable filters."""

import math

import torch
from torch import Tensor

from .resample import resize


def _bell(size: int, sigma: float | Tensor, device: torch.device) -> Tensor:
    pixels = torch.arange(size, device=device)
    return (-0.5 * ((pixels[:, None] - pixels) / sigma) ** 2).softmax(1)


def blur(image: Tensor, sigma: float | Tensor) -> Tensor:
    """A Gaussian blur as two matrix products, so its cost does not depend on `sigma`."""
    rows, columns = (_bell(size, sigma, image.device).to(image.dtype) for size in image.shape[-2:])
    return rows @ image @ columns.T


def slope_squared(image: Tensor) -> Tensor:
    """The squared gradient per pixel, averaged over channels: (B, 1, H, W)."""
    down = torch.cat([image[:, :, 1:], image[:, :, -1:]], 2) - torch.cat([image[:, :, :1], image[:, :, :-1]], 2)
    across = torch.cat([image[..., 1:], image[..., -1:]], 3) - torch.cat([image[..., :1], image[..., :-1]], 3)
    return (down.square() + across.square()).mean(1, keepdim=True) / 4


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """The mean of each row of `values` under `weights`, which broadcast to it. Shape (B,)."""
    weights = weights.expand_as(values)
    return (values * weights).flatten(1).sum(1) / weights.flatten(1).sum(1).clamp(min=1e-8)


def soften(image: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur by convolution, which for a `sigma` of a few pixels is much cheaper than `blur`."""
    from kornia.filters import gaussian_blur2d

    return gaussian_blur2d(image, 2 * math.ceil(2.5 * sigma) + 1, (sigma, sigma), "replicate")


def guided_blur(planes: Tensor, guide: Tensor, weights: Tensor, sigma: float, edge: float) -> Tensor:
    """`planes` (1, C, H, W) blurred under `weights`, but not across steps of more than about `edge` in `guide` (1, 1, H, W).

    The fast guided filter (He and Sun, 2015): a * guide + b, with a and b fitted in each Gaussian window on a coarse grid.
    """
    size = guide.shape[2], guide.shape[3]
    shrink = max(1.0, sigma / 2)
    grid = max(1, round(size[0] / shrink)), max(1, round(size[1] / shrink))
    # The floor lets a window with no weight at all fall back on its plain mean.
    x, y, w = resize(guide, grid), resize(planes, grid), resize(weights, grid) + 1e-4

    def mean(values: Tensor) -> Tensor:
        return blur(values * w, sigma / shrink) / blur(w, sigma / shrink)

    slope = (mean(x * y) - mean(x) * mean(y)) / (mean(x * x) - mean(x) ** 2 + edge**2)
    return resize(slope, size) * guide + resize(mean(y) - slope * mean(x), size)
