"""Parting colour from luma, and joining them again."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..imaging.color import luma
from .progress import pulse
from .warp import STRIP_PIXELS


def by_strips(operation: Callable[..., Tensor], image: Tensor, *planes: Tensor) -> Tensor:
    """A pixel-by-pixel `operation` that gives a picture like `image`. In strips, as fresh memory costs more than arithmetic.

    The result's channels are interleaved, as ComfyUI wants them.
    """
    result, rows = torch.empty_like(image, memory_format=torch.channels_last), max(1, STRIP_PIXELS // image.shape[3])
    for out, *strips in zip(*(x.split(rows, 2) for x in (result, image, *planes)), strict=True):
        pulse()
        out.copy_(operation(*strips))
    return result


def chroma(image: Tensor) -> Tensor:
    """The largest channel minus the smallest: (B, 1, H, W)."""
    return image.amax(1, keepdim=True).sub_(image.amin(1, keepdim=True))


def with_luma(color: Tensor, tone: Tensor, gain: Tensor | float = 1.0, ceiling: Tensor | float = 1.0) -> Tensor:
    """tone + gain * (color - luma(color)). The gain shrinks where a channel would leave 0..`ceiling`, so the hue holds."""
    tone, tint = tone.clamp(0, 1), color - luma(color)
    up = (ceiling - tone + 1e-6).clamp_(min=0) / (tint.amax(1, keepdim=True).clamp_(min=0) + 1e-6)
    down = (tone + 1e-6) / (1e-6 - tint.amin(1, keepdim=True).clamp_(max=0))
    return tint.mul_(torch.minimum(up, down).clamp_(max=gain)).add_(tone).clamp_(0, 1)
