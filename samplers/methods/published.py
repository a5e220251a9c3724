"""What the published methods share. Each reads its terms once in every step of their windows.

Kicks are in units of the clean latent. A DDPM latent is (x0 + s * noise) / sqrt(1 + s^2), so a kick to it is worth
sqrt(1 + s_next^2) here.
"""

from collections.abc import Collection, Sequence
from itertools import cycle
from typing import ClassVar

import torch
from torch import Tensor

from ...energies.energy import draw_jitter
from ...energies.term import Term
from ..budget import leap_warning, steps_for
from ..levels import Estimate, Schedule, Step, per_row
from ..objective import Objective, Reading
from ..options import Options

JITTERS = 64
# The CFG correction is undefined at cfg 1. This stands in for it: about its mid-window value on the pocket model at cfg 3.
CORRECTION_AT_CFG_1 = 0.1


def rms(x: Tensor) -> Tensor:
    return per_row(x.flatten(1).square().mean(1).sqrt(), x)


def unit(x: Tensor) -> Tensor:
    return x / rms(x).clamp(min=1e-20)


def cfg_correction(estimate: Estimate, step: Step) -> Tensor | float:
    """cfg * RMS(conditional - unconditional noise), which scales both FreeDoM's step and MPGD's."""
    if estimate.cfg_correction is None:
        return CORRECTION_AT_CFG_1
    size = rms(estimate.cfg_correction) / step.s
    # Equal prompts, such as two empty ones, give no scale either.
    return torch.where(size > 1e-4, size, CORRECTION_AT_CFG_1)


class Published:
    differentiates_model: ClassVar[bool] = False

    def __init__(self, objective: Objective, schedule: Schedule, options: Options, seed: int) -> None:
        self.objective, self.schedule = objective, schedule
        found = [[steps_for(term.window, schedule, descent) for descent in schedule.descents()] for term in objective.terms]
        self.steps: Sequence[Collection[int]] = [[number for steps in each for number in steps] for each in found]
        self.warnings: Sequence[str] = [
            warning
            for term, steps in zip(objective.terms, self.steps, strict=True)
            for warning in leap_warning(term, steps, schedule)
        ]
        self._jitters = cycle(draw_jitter(JITTERS, seed).to(objective.device))

    @staticmethod
    def needs_gradient(term: Term) -> bool:
        return True

    def read(self, latent: Tensor, active: Sequence[int]) -> Reading:
        return self.objective.read(latent, next(self._jitters), active)

    def weighted(self, reading: Reading, active: Sequence[int], normalised: bool = True) -> Tensor:
        """The weighted sum of the terms' gradients, each first normalised to RMS 1.

        FreeDoM and MPGD support one term; the sum is our extension to several.
        """
        total = torch.zeros_like(reading.gradients[:, 0])
        for k, gradient in zip(active, reading.gradients.unbind(1), strict=True):
            term, gradient = self.objective.terms[k], gradient * self.objective.regions[:, k]
            total += term.weight * (term.baseline_scale * unit(gradient) if normalised else gradient)
        return total
