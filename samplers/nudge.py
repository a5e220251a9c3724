"""Nudges: FIGD's step on a normalised gradient, with bounds. docs/method.md gives the reasons."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..energies.energy import draw_jitter
from ..energies.term import Term
from ..imaging.filters import blur
from .budget import share_out
from .levels import Schedule, Step, per_row, ratio_at
from .objective import Objective, Seen

# The paper's gain reaches 28 on Stable Diffusion, which burns the picture.
MOST_GAIN = 1.5
# A push that is not denoised afterwards shows as a pattern. So it fades below this noise ratio.
FADE_BELOW = 0.3
# A run of few steps leaves updates to its last one, where a whole push would wreck the picture.
UNDENOISED = 0.4
# The blur that parts a gradient's broad part from its detail, as a share of the picture's side.
BROAD = 1 / 20
# Several terms together push at most this many times as hard as the strongest, or a stack would wreck the picture.
MOST_STACKED = 1.5
# Any change raises an energy, so pushing away needs much less force than pulling.
REPULSION = 0.3
JITTERS = 64


class Update(NamedTuple):
    limit: float  # on the RMS of the clean prediction's shift, at weight 1
    clean_weight: float  # how much of that shift reaches the state
    number: int  # among the term's updates; it picks the jitter


def updates_of(term: Term, inner_steps: int) -> list[tuple[float, Update]]:
    """The updates that a DDPM run of `tuning.updates` steps would make in the term's window, each with the progress at which it is due."""
    tuning, (start, end) = term.tuning, term.window
    spans = list(pairwise(np.linspace(start, end, max(1, round(tuning.updates * (end - start))) + 1).tolist()))
    fades = [1.0 if tuning.lands else min(1.0, ratio_at(later) / FADE_BELOW) for _, later in spans]
    updates: list[tuple[float, Update]] = []
    for (now, later), fade in zip(spans, fades if any(fades) else [1.0], strict=True):
        step = Step(ratio_at(now), ratio_at(later))
        parts = inner_steps if fade else 0
        # The gain grows with the noise as Eq. 13 does.
        limit = tuning.step * min(1 + step.s**2 / 4, MOST_GAIN) * fade
        updates += [((now + later) / 2, Update(limit / parts, step.clean_weight, len(updates) + part)) for part in range(parts)]
    return updates


def _power(field: Tensor, window: int) -> Tensor:
    return F.avg_pool2d(field.square().mean(1, keepdim=True), window, 1, window // 2, count_include_pad=False)


def local_rms(field: Tensor) -> Tensor:
    """The RMS of `field` (B, C, h, w) over the area where it lives, so that a small region is not pushed harder."""
    power = _power(field, 5)
    weights = power / power.sum((1, 2, 3), keepdim=True).clamp(min=1e-37)
    return (power * weights).sum((1, 2, 3), keepdim=True).sqrt()


def _direction(gradient: Tensor, detail: float) -> Tensor:
    """The gradient less `detail` of its broad part, with its hot spots evened out."""
    if detail:
        gradient = gradient - detail * blur(gradient, BROAD * (gradient.shape[2] * gradient.shape[3]) ** 0.5)
    power = _power(gradient, 3)
    return gradient * (power + 0.05 * power.mean((2, 3), keepdim=True) + 1e-37).rsqrt()


def shift(term: Term, limit: float, room: Tensor, gradient: Tensor, region: Tensor) -> Tensor:
    """One term's change (B, C, h, w) to the clean prediction: a normalised step along a direction d, inside `region`.

    Its RMS is at most `limit` * weight. It is capped at `reach` times the Polyak step room / <d, gradient>, where `room` (B,)
    is how far the energy may still change.
    """
    inside, weight = region > 0, abs(term.weight)
    direction = _direction(gradient * inside, term.tuning.detail) * inside
    polyak = per_row(room, gradient) / (direction * gradient).sum((1, 2, 3), keepdim=True).clamp(min=1e-30)
    size = limit * weight * (1.0 if term.weight > 0 else REPULSION)
    scale = torch.minimum(size / local_rms(direction).clamp(min=1e-20), term.tuning.reach * polyak * min(1.0, weight))
    return direction * region * (-scale if term.weight > 0 else scale)


def combine(shifts: Sequence[Tensor]) -> Tensor:
    """The sum of the terms' shifts, no larger than MOST_STACKED times the largest of them."""
    if len(shifts) == 1:
        return shifts[0]
    stack = torch.stack(list(shifts))
    total = stack.sum(0)
    largest = local_rms(stack.flatten(0, 1)).unflatten(0, (len(shifts), -1)).amax(0)
    return total * (MOST_STACKED * largest / local_rms(total).clamp(min=1e-20)).clamp(max=1)


class Nudges:
    """The nudges of the `chosen` terms in one run. `work[k][step]` lists term k's updates in that step."""

    def __init__(self, objective: Objective, chosen: Sequence[int], schedule: Schedule, inner_steps: int) -> None:
        self.objective, self._schedule, terms = objective, schedule, objective.terms
        self.work = {k: share_out(updates_of(terms[k], inner_steps), terms[k].window, schedule) for k in chosen}
        self._jitters = draw_jitter(JITTERS).to(objective.device)
        self._first_energy: dict[int, Tensor] = {}

    def __call__(self, latent: Tensor, number: int, active: Sequence[int]) -> tuple[Tensor, Seen]:
        """The clean prediction after the updates of step `number`, and what each of them saw."""
        seen: Seen = []
        for turn in range(max(len(self.work[k][number]) for k in active)):
            updates = {k: self.work[k][number][turn] for k in active if turn < len(self.work[k][number])}
            jitter = self._jitters[max(update.number for update in updates.values()) % JITTERS]
            figures, gradients = self.objective.read(latent, jitter, list(updates))
            energies = figures.energy.masked_fill(figures.absent | figures.broken, 0)
            readings = zip(updates.items(), energies.unbind(1), gradients.unbind(1), strict=True)
            latent = latent + combine(
                [self._kick(k, number, update, energy, gradient) for (k, update), energy, gradient in readings]
            )
            seen.append((list(updates), figures))
        return latent, seen

    def _kick(self, k: int, number: int, update: Update, energy: Tensor, gradient: Tensor) -> Tensor:
        term, room, region = self.objective.terms[k], energy, self.objective.regions[:, k]
        if term.weight < 0:
            # Pushing away has no zero to stop at, so it stops at twice the first energy, and a little more in case that is 0.
            first = self._first_energy.get(k, energy)
            first = self._first_energy[k] = torch.where(first > 0, first, energy)
            room = (2 * first + 0.01 - energy).clamp(min=0)
        if (noise_mask := self.objective.batch.noise_mask) is not None:
            region = region * (noise_mask > 0)
        limit = update.limit * (1.0 if term.tuning.lands or self._schedule.denoises_after(number) else UNDENOISED)
        return update.clean_weight * shift(term, limit, room, gradient, region)
