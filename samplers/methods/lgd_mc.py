"""Loss-guided diffusion with Monte Carlo draws (Song et al., 2023), at FreeDoM's step."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..levels import Schedule, Step
from ..objective import Figures, Objective, Reading
from ..options import Options
from .freedom import Freedom

# With the sampler's own seed, the draws would repeat the noise that the run began with.
SEED_SALT = 0x5EED


class LgdMc(Freedom):
    """The gradient of -log mean_i exp(-E(x0 + r * noise_i)), with r = sqrt(1 - alpha-bar)."""

    def __init__(self, objective: Objective, schedule: Schedule, options: Options, seed: int) -> None:
        super().__init__(objective, schedule, options, seed)
        self._draws, self._generator = options.draws, torch.Generator().manual_seed(seed ^ SEED_SALT)

    def read_at(self, denoised: Tensor, step: Step, active: Sequence[int]) -> Reading:
        noise = torch.randn(self._draws, 1, *denoised.shape[1:], generator=self._generator).to(denoised.device)
        figures, gradients = zip(
            *(self.read(denoised + step.s / math.hypot(1, step.s) * draw, active) for draw in noise), strict=True
        )
        drawn = Figures(*map(torch.stack, zip(*figures, strict=True)))
        # A draw with nothing to measure gets no weight.
        weights = (-drawn.energy).masked_fill(drawn.absent | drawn.broken, -torch.inf).softmax(0).nan_to_num(0)
        norm = drawn.gradient_norm.nanmean(0)
        # The draws are noisy, so the report gets the energy of the prediction itself.
        energy = self.objective.measure(denoised.detach(), active)
        seen = Figures(energy, drawn.absent.all(0), drawn.broken.any(0), norm, norm)
        return Reading(seen, (weights[..., None, None, None] * torch.stack(gradients)).sum(0))
