"""FIGD as published (arXiv 2404.18252), Algorithm 1."""

import math
from collections.abc import Sequence

from torch import Tensor

from ..guide import Model, Move
from ..levels import Step
from .published import Published

# Eq. 4's temperature, per latent element. The energies are means, so this keeps rho independent of the picture's size.
TEMPERATURE = 0.01


class FigdPaper(Published):
    """Lines 8 and 9: x_{t-1} -= rho * 2 / sqrt(alpha-bar_t) * dE/dx0, with the term's weight as rho."""

    def __call__(self, denoiser: Model, x: Tensor, step: Step, active: Sequence[int]) -> Move:
        denoised = denoiser(x).denoised
        reading = self.read(denoised, active)
        gradient = self.weighted(reading, active, normalised=False)
        kick = -2 * math.hypot(1, step.s) * math.hypot(1, step.s_next) * TEMPERATURE * gradient[0].numel() * gradient
        return Move(denoised, kick, [(active, reading.figures)])
