"""Colour spaces."""

import torch
from torch import Tensor

LUMA = (0.299, 0.587, 0.114)


def luma(image: Tensor, out: Tensor | None = None) -> Tensor:
    """(..., 3, H, W) to (..., 1, H, W)."""
    red, green, blue = image.split(1, -3)
    return torch.mul(red, LUMA[0], out=out).add_(green, alpha=LUMA[1]).add_(blue, alpha=LUMA[2])
