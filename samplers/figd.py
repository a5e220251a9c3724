"""The default rule: FIGD's step on a normalised gradient, with bounds. docs/method.md gives the reasons."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..energies.term import Term
from ..imaging.filters import blur
from .levels import Step, per_row

MOST_GAIN = 1.5
# The summed push of a whole window on Stable Diffusion's schedule, per unit of percent.
BUDGET = 9.0
FADE_BELOW, LEAST_FADE = 0.3, 0.15
# A term's extra repeats start at this noise-to-signal ratio. Above it, noise would erase what they gain.
REPEATS_BELOW = 2.5
BROAD = 1 / 20  # of the picture's side
STACK = 1.5
REPULSION = 0.3


def _power(field: Tensor, window: int) -> Tensor:
    return F.avg_pool2d(field.square().mean(1, keepdim=True), window, 1, window // 2, count_include_pad=False)


def spread(field: Tensor) -> Tensor:
    """The RMS of `field` (B, C, h, w) over the area where it lives, so that a small region is not pushed harder."""
    power = _power(field, 5)
    weights = power / power.sum((1, 2, 3), keepdim=True).clamp(min=1e-37)
    return (power * weights).sum((1, 2, 3), keepdim=True).sqrt()


def gain(term: Term, step: Step) -> float:
    """Grows with the noise as Eq. 13 does, up to a cap. It fades where too little denoising follows to absorb the push."""
    fade = 1.0 if term.lands else min(1.0, step.s_next / FADE_BELOW)
    return min(1 + step.s**2 / 4, MOST_GAIN) * fade if fade >= LEAST_FADE else 0.0


def allowance(term: Term, steps: Sequence[Step]) -> float:
    """Scales the term's pushes so that their sum stays in budget, however many noise levels its window spans."""
    budget = BUDGET * (term.end - term.start) + term.lands
    return min(1.0, budget / max(sum(step.share * gain(term, step) for step in steps), 1e-9))


def _direction(term: Term, gradient: Tensor) -> Tensor:
    """The gradient less a share of its broad part, with its hot spots evened out."""
    if term.detail:
        gradient = gradient - term.detail * blur(gradient, BROAD * (gradient.shape[2] * gradient.shape[3]) ** 0.5)
    power = _power(gradient, 3)
    return gradient * (power + 0.05 * power.mean((2, 3), keepdim=True) + 1e-37).rsqrt()


def descend(term: Term, limit: float, share: float, energy: Tensor, gradient: Tensor, region: Tensor, first: Tensor) -> Tensor:
    """The term's shift of the clean prediction, of which a step passes on `share`.

    It is at most `limit` in RMS, and at most `reach` times the step that would end the energy if it were linear.
    Pushing away has no zero to stop at, so it stops at twice the energy that the run began with, `first`.
    """
    energy, inside = per_row(energy, gradient), region > 0
    room = energy if term.weight > 0 else (2 * per_row(first, gradient) + 0.01 - energy).clamp(min=0)
    if term.tint:
        # Here `gradient` is the whole way to the target already.
        direction = gradient * inside
        furthest = min(term.reach, 1 / share) * (room / energy.clamp(min=1e-12)).clamp(max=1)
    else:
        direction = _direction(term, gradient * inside) * inside
        furthest = term.reach * room / (direction * gradient).sum((1, 2, 3), keepdim=True).clamp(min=1e-30)
    size = limit * abs(term.weight) * (1.0 if term.weight > 0 else REPULSION)
    scale = torch.minimum(size / spread(direction).clamp(min=1e-20), furthest * min(1.0, abs(term.weight)))
    return direction * region * (-scale if term.weight > 0 else scale)


def combine(shifts: Sequence[Tensor]) -> Tensor:
    """The sum of the terms' shifts, no larger than STACK times the largest of them."""
    if len(shifts) == 1:
        return shifts[0]
    stack = torch.stack(list(shifts))
    total = stack.sum(0)
    largest = spread(stack.flatten(0, 1)).unflatten(0, (len(shifts), -1)).amax(0)
    return total * (STACK * largest / spread(total).clamp(min=1e-20)).clamp(max=1)
