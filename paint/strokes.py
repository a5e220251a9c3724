"""Style's painter: the reference's colours, and then a descent toward its strokes. docs/method.md gives the reasons."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.color import LUMA, luma
from ..imaging.filters import blur
from ..imaging.resample import Size, resize, scaled, stretch
from .descent import descend
from .painter import Monitor, blend
from .recolor import recolor

# Strokes are laid at this side, whatever the picture's size, so they keep their size relative to it.
STROKE_SIDE = 256
# A larger picture then gets descents at these multiples of that side, without which it is blurred.
SCALES = (1, 2, 4)
# The first update's size on each level of a pyramid, on which a whole stroke can form in a few updates. Larger ones overshoot.
RATES = (0.03, 0.025, 0.016, 0.01)
# A face takes this much of the descent's steps, and of the recolouring's change in lightness. More hides its features.
FACE_FREEDOM, FACE_RELIGHTING = 0.35, 0.6
# Along an axis of colour on which the reference varies by less than this, strokes vary less too. So grey ink stays grey.
FULL_SPREAD = 0.04
# What is wider than this share of the side is the picture's light, and what is finer is a stroke.
BROAD = 1 / 32
OUT_OF_GAMUT = 30.0  # the weight of the squared excess over 0..1, which would be clipped away

StrokeLoss = Callable[[Tensor, int, float], Callable[[Tensor], Tensor]]
"""From a mask (1, 1, h, w), a scale and the weight of the subject, to the loss of pictures that have the mask's size."""


def color_axes(colors: Tensor, color: float) -> Tensor:
    """The matrix (3, 3) that confines a change to the axes along which `colors` (N, 3) vary, or at `color` 0 to lightness."""
    variances, axes = torch.linalg.eigh(colors.T.cov())
    of_reference = axes * (variances.clamp(min=0).sqrt() / FULL_SPREAD).clamp(max=1) @ axes.T
    return torch.tensor(LUMA).expand(3, 3).lerp(of_reference, color)


def _stages(size: Size, updates: float) -> dict[int, int]:
    """The updates at each scale. An update costs the square of its scale, and has less left to do, so finer scales get fewer."""
    side = math.sqrt(size[0] * size[1])
    return {scale: math.ceil(updates / scale) for scale in SCALES if scale == 1 or side > 0.7 * scale * STROKE_SIDE}


def _sparing_faces(image: Tensor, recoloured: Tensor, faces: Tensor) -> Tensor:
    """`recoloured`, but a face takes only its broad colour, and keeps the contrast that its eyes and mouth are drawn with."""
    size = scaled((image.shape[2], image.shape[3]), 64**2)
    weights, change = resize(faces, size), resize(faces * (recoloured - image), size)
    radius = (weights.sum().sqrt() / 3).clamp(min=1)
    broad = resize(blur(change, radius) / blur(weights, radius).clamp(min=1e-6), (image.shape[2], image.shape[3]))
    return recoloured.lerp((image + broad - (1 - FACE_RELIGHTING) * luma(broad)).clamp(0, 1), faces)


@dataclass(frozen=True, eq=False)
class Strokes:
    """Beyond an amount of 1 it makes more updates, and holds the subject less."""

    loss: StrokeLoss
    updates: int
    colors: Tensor  # (N, 3), of the reference
    recoloring: float  # how far the picture is taken to those before the descent
    axes: Tensor  # from `color_axes`
    relighting: float  # how far the descent may change the picture's broad light
    faces: Tensor | None  # (1, 1, H, W)
    monitor: Monitor

    def __call__(self, image: Tensor, mask: Tensor, amount: float) -> Tensor:
        size, excess = (image.shape[2], image.shape[3]), max(amount, 1.0)
        freedom = (mask > 0) * (1.0 if self.faces is None else 1 - (1 - FACE_FREEDOM) * self.faces)
        painted = recolor(image, (mask > 0).to(image.dtype), self.recoloring, self.colors) if self.recoloring else image
        if self.faces is not None:
            painted = _sparing_faces(image, painted, self.faces)
        stages, done = _stages(size, self.updates * math.sqrt(excess)), 0
        for scale, updates in stages.items():
            stage_size = scaled(size, (scale * STROKE_SIDE) ** 2)
            start, free, weights = (stretch(planes, stage_size) for planes in (painted, freedom, mask))
            loss = partial(self._loss_of_change, self.loss(weights, scale, 1 / excess), start, free)
            change = descend(loss, start, updates, RATES, self.monitor.part(done, sum(stages.values())))
            done += updates
            painted = (painted + freedom * F.interpolate(self._allowed(change), size, mode="bicubic")).clamp(0, 1)
        return blend(image, painted, mask, amount)

    def _allowed(self, change: Tensor) -> Tensor:
        change = torch.einsum("dc,bchw->bdhw", self.axes, change)
        if self.relighting == 1:
            return change
        return change - (1 - self.relighting) * blur(change, BROAD * math.sqrt(change[0, 0].numel()))

    def _loss_of_change(self, loss: Callable[[Tensor], Tensor], start: Tensor, free: Tensor, change: Tensor) -> Tensor:
        image = start + free * self._allowed(change)
        # The loss is a mean. Times the area, its gradient is within half precision's range at any size.
        return (loss(image) + OUT_OF_GAMUT * (image - image.clamp(0, 1)).square().mean()) * free.sum().clamp(min=1)
