"""Small differentiable filters."""

import torch
from torch import Tensor


def _bell(size: int, sigma: float, device: torch.device) -> Tensor:
    pixels = torch.arange(size, device=device)
    return (-0.5 * ((pixels[:, None] - pixels) / sigma) ** 2).softmax(1)


def blur(image: Tensor, sigma: float) -> Tensor:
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
