"""Colour spaces."""

import torch
from torch import Tensor

LUMA = (0.299, 0.587, 0.114)


def luma(image: Tensor) -> Tensor:
    """(..., 3, H, W) to (..., 1, H, W)."""
    red, green, blue = image.split(1, -3)
    return (red * LUMA[0]).add_(green, alpha=LUMA[1]).add_(blue, alpha=LUMA[2])


def to_lab(image: Tensor) -> Tensor:
    """sRGB (..., 3, H, W) to CIELAB, with L in 0..100."""
    from kornia.color import rgb_to_lab

    return rgb_to_lab(image.clamp(0, 1))


def colors_to_lab(colors: Tensor) -> Tensor:
    """As `to_lab`, for a list (N, 3)."""
    return to_lab(colors[..., None, None])[..., 0, 0]


def from_lab(lab: Tensor) -> Tensor:
    """CIELAB (B, 3, H, W) to sRGB. A colour that sRGB lacks moves toward the grey of its lightness, so that its hue holds."""
    from kornia.color import lab_to_rgb

    lightness, chroma = lab[:, :1].clamp(0, 100), lab[:, 1:]
    color, grey = (lab_to_rgb(torch.cat([lightness, ab], 1), clip=False) for ab in (chroma, torch.zeros_like(chroma)))
    away = color - grey
    room = torch.where(away > 0, 1 - grey, grey).clamp(min=0) / away.abs().clamp(min=1e-6)
    return (grey + away * room.masked_fill(away.abs() < 1e-4, 1).amin(1, keepdim=True).clamp(max=1)).clamp(0, 1)
