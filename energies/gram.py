"""The distance between Gram matrices of a network's early features (Eq. 9.17).

Measure Energy, the published methods and pushing away all use this for Style.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from ..imaging.color import luma
from ..imaging.reference import Reference
from ..imaging.resample import Box, crop, shake, squares
from .energy import Canvas, ImageNetwork, Loss, View, draw_jitter

# The crops move by this share of their side with every step, so the network's patch grid leaves no mark.
SHIFT = 0.015
# Features are divided by this power of the reference's deviation, or a few loud channels would be the whole Gram matrix.
WHITENING = 0.7
# The colour term looks after colour, so the Gram term sees only this much of it.
SATURATION = 0.45


class _Target(NamedTuple):
    mean: Tensor
    scale: Tensor
    gram: Tensor


def _scales(canvas: Canvas, side: int) -> tuple[int, ...]:
    """How many squares lie across the picture in each view. A large picture adds a view nearer its own scale."""
    fine = min(round(min(canvas.size) / side), 3)
    return (1, fine) if fine > 1 else (1,)


def _gram(tokens: Tensor, weights: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
    """Tokens (B, T, C), with `weights` (B, T) that sum to 1, to (B, C, C)."""
    tokens = (tokens - mean) * scale * weights.sqrt()[..., None]
    return tokens.mT @ tokens


def _normalised(weights: Tensor) -> Tensor:
    return weights / weights.sum(1, keepdim=True).clamp(min=1e-8)


def _target(seen: list[tuple[Tensor, Tensor]]) -> _Target:
    """Pools (tokens, weights) pairs, each counting equally."""
    mean = torch.stack([weights @ tokens[0] for tokens, weights in seen]).mean(0)
    variance = torch.stack([weights @ (tokens[0] - mean).square() for tokens, weights in seen]).mean(0)
    scale = (variance + 0.01 * variance.median() + 1e-12) ** (-WHITENING / 2)
    return _Target(mean, scale, sum((_gram(*pair, mean, scale) for pair in seen), start=mean.new_zeros(())) / len(seen))


def gram(network: ImageNetwork, reference: Reference, saturation: float, draws: int) -> Callable[[Canvas], Loss]:
    """`network` gives patch features (N, C, h, w). The distance is relative to the size of the reference's matrix.

    That matrix is the mean over `draws` shifts of the crops.
    """

    def features(view: View, mask: Tensor, layout: tuple[Box, ...], boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Tokens (B, N, T, C), and how much of each lies in `mask`."""
        boxes = shake(boxes, view.jitter, SHIFT)

        def crops() -> Tensor:
            return crop(luma(view.image).lerp(view.image, saturation), boxes, (network.side, network.side))

        maps = view.through(network, (layout, saturation), crops)
        return maps.flatten(3).mT, crop(mask, boxes, (maps.shape[3], maps.shape[4])).flatten(2)

    def pooled(tokens: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        return tokens.flatten(1, 2), _normalised(weights.flatten(1))

    @lru_cache(2)
    def targets_at(scales: tuple[int, ...], device: torch.device) -> list[_Target]:
        pixels = (1.5 * network.side * max(scales)) ** 2 * max(reference.size) / min(reference.size)
        pictures = reference.within(pixels, device).each()
        jitters = draw_jitter(math.ceil(draws / len(pictures))).to(device)
        targets = []
        for layout in (squares(pictures[0].box, across) for across in scales):
            boxes = torch.tensor(layout, dtype=torch.float32, device=device)
            seen = [features(View(image, jitter), keep, layout, boxes) for image, keep in pictures for jitter in jitters]
            targets.append(_target([pooled(*pair) for pair in seen]))
        return targets

    def bind(canvas: Canvas) -> Loss:
        scales = _scales(canvas, network.side)
        targets = targets_at(scales, canvas.device)
        layouts = [squares(canvas.whole, across) for across in scales]
        layout, counts = sum(layouts, ()), [len(part) for part in layouts]
        boxes = canvas.boxes(layout)

        def loss(view: View) -> Tensor:
            tokens, weights = features(view, canvas.mask, layout, boxes)
            distances = [
                (_gram(*pooled(part, weight), target.mean, target.scale) - target.gram).flatten(1).norm(dim=1)
                / target.gram.norm()
                for part, weight, target in zip(tokens.split(counts, 1), weights.split(counts, 1), targets, strict=True)
            ]
            return torch.stack(distances).mean(0)

        return loss

    return bind
