"""FreeDoM (Yu et al., 2023): the exact gradient, through the denoiser. Eq. 8 of the FIGD paper."""

import math
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from ..guide import Model, Move
from ..levels import Step
from ..objective import Reading
from .published import Published, cfg_correction, rms, unit

STEP = 0.2  # as in the authors' code for style


class Freedom(Published):
    """x_{t-1} -= STEP * cfg_correction * unit(dE/dx_t)."""

    differentiates_model: ClassVar[bool] = True

    def read_at(self, denoised: Tensor, step: Step, active: Sequence[int]) -> Reading:
        return self.read(denoised, active)

    def __call__(self, denoiser: Model, x: Tensor, step: Step, active: Sequence[int]) -> Move:
        through_denoiser, noise = self.objective.runtime.through_denoiser, self.schedule.noise
        with through_denoiser():
            x = x.clone().requires_grad_()
            estimate = denoiser(x)
        denoised = estimate.denoised.detach()
        reading = self.read_at(denoised, step, active)
        direction = self.weighted(reading, active)
        with through_denoiser():
            (gradient,) = torch.autograd.grad(estimate.denoised, x, direction.clone())
        with torch.no_grad():
            kick = -STEP * math.hypot(1, step.s_next) * cfg_correction(estimate, step) * (unit(gradient) * rms(direction))
        # How much the denoiser's Jacobian scales the gradient, with x_t in DDPM units (the paper's Figure 2).
        gain = (
            (rms(gradient) / rms(direction).clamp(min=1e-20)).view(-1, 1)
            * noise.alpha(noise.sigma(step.s))
            * math.hypot(1, step.s)
        )
        figures = reading.figures
        figures = figures._replace(broken=figures.broken | ~gain.isfinite(), state_gradient_norm=gain * figures.gradient_norm)
        return Move(denoised, kick, [(active, figures)])
