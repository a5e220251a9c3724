"""The distance between two distributions of colour: squared sliced Wasserstein, in RGB."""

import math

import torch
from torch import Tensor

from ..imaging.reference import Reference
from ..imaging.resample import resize, scaled
from .term import Canvas, Loss, Term, Window
from .view import View

SAMPLES = 64 * 64
QUANTILES = 1024
DIRECTIONS = 24
PALETTE_WINDOW = Window(start=0.25, end=1.0)


def _directions() -> Tensor:
    """Unit vectors spread evenly over a hemisphere, (DIRECTIONS, 3)."""
    index = torch.arange(DIRECTIONS) + 0.5
    height, turn = index / DIRECTIONS, index * math.pi * (3 - math.sqrt(5))
    radius = (1 - height**2).sqrt()
    return torch.stack([radius * turn.cos(), radius * turn.sin(), height], 1)


def _quantiles(colors: Tensor, shares: Tensor) -> Tensor:
    values, order = (_directions() @ colors.T).sort(1)
    levels = ((torch.arange(QUANTILES) + 0.5) / QUANTILES).repeat(DIRECTIONS, 1)
    index = torch.searchsorted((shares.double() / shares.sum())[order].cumsum(1).float(), levels)
    return values.gather(1, index.clamp(max=len(colors) - 1))


def colors_of(reference: Reference) -> tuple[Tensor, Tensor]:
    """The reference's colours (N, 3) and their shares (N,). Each picture of a batch counts equally."""
    image, keep = reference.within(SAMPLES, torch.device("cpu"))
    shares = keep / keep.sum((2, 3), keepdim=True).clamp(min=1e-8)
    return image.movedim(1, -1).reshape(-1, 3), shares.flatten()


def palette(colors: Tensor, shares: Tensor, name: str = "palette") -> Term:
    """Along each direction, a pixel is compared with the palette colour of the same rank."""
    table = _quantiles(colors, shares)

    def bind(canvas: Canvas) -> Loss:
        size = scaled(canvas.size, SAMPLES / max(float(canvas.mask.mean()), 1 / 16))
        weights = resize(canvas.mask, size).flatten()
        inside = weights.nonzero()[:, 0]
        weights = weights[inside] / weights.sum()
        directions, targets = _directions().to(canvas.device), table.to(canvas.device)

        def loss(view: View) -> Tensor:
            along = directions.to(view.image.dtype) @ resize(view.image, size).flatten(2).index_select(2, inside)
            order = along.detach().argsort(2)
            ranked = weights[order]
            level = ((ranked.cumsum(2) - ranked / 2) * QUANTILES).long().clamp(0, QUANTILES - 1)
            wanted = targets.expand(len(along), -1, -1).gather(2, torch.empty_like(level).scatter_(2, order, level))
            return ((along - wanted).square() * weights).sum(2).mean(1)

        return loss

    return Term(name, bind, **PALETTE_WINDOW, step=0.4, reach=1.6, lands=True, tint=True, static=True)
