"""The distance between two distributions of colour, and the term that gives a picture a reference's colours."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from ..imaging.palettes.transport import COLOR_SAMPLES
from ..imaging.resample import resize, scaled
from ..paint.painter import Monitor, Painter
from ..paint.recolor import recolor
from .energy import Canvas, Energy, Loss, View
from .term import Repaint, Term, Tuning, Window

QUANTILES = 1024
DIRECTIONS = 24
# Colours are painted, and nudged only to push away. Their gradient leaves no pattern, so it need not fade in the last steps.
COLOR_TUNING = Tuning(step=0.4, reach=1.6, lands=True, nudges=False)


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


def color_distance(colors: Tensor, shares: Tensor) -> Callable[[Canvas], Loss]:
    """The squared sliced Wasserstein distance in RGB, to `colors` (N, 3) in `shares` (N,).

    Along each direction, a pixel is compared with the colour of the same rank.
    """
    table = _quantiles(colors, shares)

    def bind(canvas: Canvas) -> Loss:
        size = scaled(canvas.size, COLOR_SAMPLES / max(float(canvas.mask.mean()), 1 / 16))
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

    return bind


def color_helper(name: str, colors: Tensor, window: Window, places: Sequence[float] = ()) -> Term:
    """A term that steadies another with a reference's `colors` (N, 3). The default method repaints them at `places` in the window."""

    def painter(canvas: Canvas, unpainted: Tensor, monitor: Monitor) -> Painter:
        return partial(recolor, colors=colors.to(canvas.device))

    energy = Energy(name, color_distance(colors, torch.ones(len(colors))))
    repaints = tuple(Repaint(place, painter) for place in places)
    return Term(energy, window, COLOR_TUNING._replace(step=0.2), helper=True, repaints=repaints)
