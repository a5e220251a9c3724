"""The default rule: FIGD's Fisher gain on a normalised gradient, with bounds. docs/method.md gives the reasons."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..energies.term import Term
from .levels import Step, per_row

MOST_GAIN = 3.0
BUDGET = 8.0
FADE_BELOW = 0.3
STACK = 1.5
REPULSION = 0.3
R = dict(even=0.0, high=0.0, mom=0.0, power=1.0, base=0.5)


def spread(field: Tensor) -> Tensor:
    """The RMS of `field` (B, C, h, w) over the area where it lives, so that a small region is not pushed harder."""
    power = F.avg_pool2d(field.square().mean(1), 5, 1, 2, count_include_pad=False).flatten(1)
    weights = power / power.sum(1, keepdim=True).clamp(min=1e-37)
    return per_row((power * weights).sum(1).sqrt(), field)


def gain(term: Term, step: Step) -> float:
    """Eq. 13's 2 / sqrt(alpha-bar) as a shift of the clean prediction, capped, and faded where no denoising follows."""
    fade = 1.0 if term.lands else min(1.0, step.s_next / FADE_BELOW)
    return min(R["base"] + step.s ** (2 * R["power"]) / 2, MOST_GAIN) * fade


def allowance(term: Term, steps: Sequence[Step]) -> float:
    """What scales the term's steps so that their sum stays in budget, however many noise levels its window spans."""
    return min(1.0, BUDGET / max(sum(step.share * gain(term, step) for step in steps), 1e-9))


def descend(term: Term, limit: float, energy: Tensor, gradient: Tensor, first: Tensor) -> Tensor:
    """The term's shift of the clean prediction: at most `limit` in RMS, and no further than its energy has to fall.

    Pushing away has no zero to stop at, so it stops at twice the energy that the run began with, `first`.
    """
    energy = per_row(energy, gradient)
    room = energy if term.weight > 0 else (2 * per_row(first, gradient) + 0.01 - energy).clamp(min=0)
    raw = gradient
    if not term.tint:
        if R["high"]:
            gradient = gradient - R["high"] * F.avg_pool2d(gradient, 5, 1, 2, count_include_pad=False)
        if R["even"]:
            p = F.avg_pool2d(gradient.square().mean(1, keepdim=True), 3, 1, 1, count_include_pad=False)
            gradient = gradient / (p / p.mean((2, 3), keepdim=True).clamp(min=1e-37) + 0.05) ** (R["even"] / 2)
    slope = 2 * energy if term.tint else (gradient * raw).sum((1, 2, 3), keepdim=True)
    to_target = term.reach * (2 if term.tint else 1) * room / slope.clamp(min=1e-30)
    size = limit * abs(term.weight) * (1.0 if term.weight > 0 else REPULSION)
    scale = torch.minimum(size / spread(gradient).clamp(min=1e-20), to_target)
    return gradient * (-scale if term.weight > 0 else scale)


def combine(shifts: Sequence[Tensor]) -> Tensor:
    """The sum of the terms' shifts, no larger than STACK times the largest of them."""
    if len(shifts) == 1:
        return shifts[0]
    stack = torch.stack(list(shifts))
    total = stack.sum(0)
    if len(shifts) == 2:
        return total
    largest = spread(stack.flatten(0, 1)).unflatten(0, (len(shifts), -1)).amax(0)
    return total * (STACK * largest / spread(total).clamp(min=1e-20)).clamp(max=1)
