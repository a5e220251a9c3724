"""Resizing and cropping as matrix products.

Their backward pass exists on every device and is deterministic, and boxes may be tensors, so nothing waits for the GPU.
A box is (top, left, height, width) in pixels. Past the picture's edge, the edge repeats.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

Box = tuple[float, float, float, float]
Size = tuple[int, int]

MOST_SQUARES = 8


def tent(centres: Tensor, spacing: Tensor, size: int) -> Tensor:
    """Antialiased linear weights (..., P, size) that read an axis of `size` pixels at `centres` (..., P)."""
    pixels = torch.arange(size, device=centres.device) + 0.5
    distance = (centres.clamp(0.5, size - 0.5)[..., None] - pixels).abs()
    weights = (1 - distance / spacing.clamp(min=1)[..., None]).clamp(min=0)
    return weights / weights.sum(-1, keepdim=True)


def _axis(start: Tensor, length: Tensor, source: int, target: int) -> Tensor:
    spacing = length[..., None] / target
    return tent(start[..., None] + spacing * (torch.arange(target, device=start.device) + 0.5), spacing, source)


def crop(image: Tensor, boxes: Tensor, size: Size) -> Tensor:
    """The `boxes` (N, 4) or (B, N, 4) of `image` (B, C, H, W), as (B, N, C, *size)."""
    top, left, height, width = boxes.expand(len(image), -1, 4).unbind(-1)
    rows = _axis(top, height, image.shape[2], size[0]).to(image.dtype)
    columns = _axis(left, width, image.shape[3], size[1]).to(image.dtype)
    return torch.einsum("bncpw,bnqw->bncpq", torch.einsum("bnph,bchw->bncpw", rows, image), columns)


def resize(image: Tensor, size: Size) -> Tensor:
    height, width = image.shape[2:]
    if (height, width) == size:
        return image
    zero = torch.zeros(1, device=image.device)
    return crop(image, torch.stack([zero, zero, zero + height, zero + width], 1), size)[:, 0]


def stretch(image: Tensor, size: Size) -> Tensor:
    """A resize for inputs of any size, with no gradient to carry."""
    # torch's antialiased resize repeats the first row of a picture that is one pixel wide.
    wide = image.expand(-1, -1, -1, max(2, image.shape[3]))
    # On a GPU that kernel refuses to shrink by a large factor, or is missing.
    return F.interpolate(wide, size, mode="bilinear", antialias=True) if image.is_cpu else resize(image, size)


def average(image: Tensor, size: Size) -> Tensor:
    """Shrinks by the mean of the pixels under each new one. torch's adaptive pooling fails on Apple's GPUs unless the sizes divide."""

    def weights(source: int, target: int) -> Tensor:
        edges = torch.linspace(0, source, target + 1, device=image.device)
        return (edges[:, None] - torch.arange(source, device=image.device)).clamp(0, 1).diff(dim=0) * target / source

    return weights(image.shape[2], size[0]) @ image @ weights(image.shape[3], size[1]).T


def scaled(size: Size, pixels: float) -> Size:
    """`size` shrunk to about `pixels` pixels, with its aspect kept. Never enlarged."""
    scale = min(1.0, math.sqrt(pixels / (size[0] * size[1])))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def squares(box: Box, across: int = 1) -> tuple[Box, ...]:
    """Squares that cover `box`, `across` of them along its short side. A very long strip is sampled, not covered."""
    top, left, height, width = box
    side = min(height, width) / across

    def starts(origin: float, length: float) -> list[float]:
        count = min(math.ceil(length / side - 0.1), MOST_SQUARES)
        if count == 1:
            return [origin + (length - side) / 2]
        return [origin + (length - side) * index / (count - 1) for index in range(count)]

    return tuple((y, x, side, side) for y in starts(top, height) for x in starts(left, width))


def shake(boxes: Tensor, jitter: Tensor, shift: float, zoom: float = 0.0) -> Tensor:
    """Move each of `boxes` (..., N, 4) by up to `shift` of its size, and shrink it by up to `zoom`, within itself."""
    draws = jitter[: boxes.shape[-2]]
    corner, size = boxes[..., :2], boxes[..., 2:]
    shrunk = size * (1 - zoom * draws[:, 2:3])
    moved = corner + (size - shrunk) * draws[:, :2] + size * shift * (2 * draws[:, :2] - 1)
    return torch.cat([moved, shrunk], -1)
