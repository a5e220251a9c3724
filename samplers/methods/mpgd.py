"""Manifold preserving guided diffusion (He et al., 2023): Eq. 7 of the FIGD paper."""

from collections.abc import Sequence

from torch import Tensor

from ..guide import Model, Move
from ..levels import Step
from .published import Published, cfg_correction

STEP = 15.0  # as in the authors' code for style


class Mpgd(Published):
    """x0 -= STEP * cfg_correction * unit(dE/dx0), of which a DDPM step passes on its weight of the clean prediction."""

    def __call__(self, denoiser: Model, x: Tensor, step: Step, active: Sequence[int]) -> Move:
        estimate = denoiser(x)
        reading = self.read(estimate.denoised, active)
        kick = -STEP * step.clean_weight * cfg_correction(estimate, step) * self.weighted(reading, active)
        return Move(estimate.denoised, kick, [(active, reading.figures)])
