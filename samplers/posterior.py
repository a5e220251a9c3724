"""The posterior of a diffusion prior given a fused target. docs/fusion.md derives it."""

import torch
from torch import Tensor

from .levels import LEAST_ALPHA, Denoiser, Estimate, Noise, per_row

LOOSEST = 4.0
SEAM = 12.0
EXACT = 1e-4


def tolerance(confidence: Tensor, fidelity: float) -> Tensor:
    """The standard deviation with which the target observes the latent: infinite in a gap, 0 at full fidelity."""
    trusted = max(LOOSEST * (1 - fidelity) ** 2.5, EXACT)
    doubted = SEAM if fidelity < 1 else EXACT
    return torch.where(confidence > 0, trusted + (doubted - trusted) * (1 - confidence) ** 3, torch.inf)


def fuse(denoiser: Denoiser, target: Tensor, tau: Tensor, noise: Noise) -> Denoiser:
    """`denoiser`, given that `target` observes the clean latent with standard deviation `tau` in each cell.

    The precision that all cells share is applied exactly, by asking the model at a lower noise level. A cell that has
    more is held at the target until the noise falls to its own tau, and is free from there.
    """
    precision = tau**-2
    shared = precision.amin()
    surplus = precision - shared

    def fused(x: Tensor, sigma: Tensor) -> Estimate:
        level = per_row(sigma, x)
        alpha, odds = noise.alpha(level), shared * level**2
        total = alpha**2 + odds
        informed = total > 0
        merged = (alpha * x + odds * target) / total.clamp(min=1e-20)
        lower = noise.sigma(level / total.sqrt().clamp(min=1e-10))
        estimate = denoiser(torch.where(informed, noise.alpha(lower) * merged, x), lower.flatten())
        held = 1 - 1 / (1 + (surplus * noise.ratio(lower) ** 2).clamp(max=1e6) ** 4)
        return estimate._replace(denoised=estimate.denoised + held * (target - estimate.denoised))

    return fused


def as_printed(denoiser: Denoiser, mean: Tensor, count: int, noise: Noise) -> Denoiser:
    """The paper's sum of scores: the model's, plus the forward-process score of each of `count` sources."""

    def fused(x: Tensor, sigma: Tensor) -> Estimate:
        estimate = denoiser(x, sigma)
        alpha = noise.alpha(per_row(sigma, x)).clamp(min=LEAST_ALPHA)
        return estimate._replace(denoised=estimate.denoised + count * (mean - x / alpha))

    return fused
