"""The posterior of a diffusion prior given a fused target. docs/fusion.md derives it."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from .levels import LEAST_ALPHA, Denoiser, Estimate, Noise, per_row

LOOSEST = 4.0
SEAM = 12.0
EXACT = 1e-4
GRAIN, GRAIN_FOR_CONTRAST = 1.06, 2.5
# Washing out begins at the first tau, which is fidelity 0.7, and needs all the grain from the second on.
GRAIN_FROM, GRAIN_FULL = 0.2, 0.4


def tolerance(confidence: Tensor, fidelity: float) -> Tensor:
    """The standard deviation with which the target observes the latent: infinite in a gap, 0 at full fidelity."""
    trusted = max(LOOSEST * (1 - fidelity) ** 2.5, EXACT)
    doubted = SEAM if fidelity < 1 else EXACT
    return torch.where(confidence > 0, trusted + (doubted - trusted) * (1 - confidence) ** 3, torch.inf)


def observe(target: Tensor, tau: Tensor, seed: int) -> Tensor:
    """`target` with the noise that the loosest cell's `tau` credits it with: a draw from the sources' forward process.

    Without it a loose posterior washes out, because only a flat picture would explain an observation with so little noise.
    Mixing sources also costs contrast, which a little more noise makes up. A tight posterior gets none, and stays exact.
    """
    loosest = tau.amax().nan_to_num(posinf=0)
    lack = (1 - target.var((2, 3), correction=0).mean()).clamp(min=0) * loosest**2 / (1 + loosest**2)
    grain = torch.randn(target.shape, generator=torch.Generator().manual_seed(seed ^ 0xD17E)).to(target)
    needed = ((loosest - GRAIN_FROM) / (GRAIN_FULL - GRAIN_FROM)).clamp(0, 1)
    return target + (needed * (GRAIN * loosest**2 + GRAIN_FOR_CONTRAST * lack)).sqrt() * grain


def fusing(target: Tensor, observed: Tensor, tau: Tensor, noise: Noise) -> Callable[[Denoiser], Denoiser]:
    """Conditions a denoiser on an observation of the clean latent whose standard deviation is `tau` in each cell.

    The precision that all cells share is applied exactly, by merging `observed` into the state and asking the model at
    a lower noise level. A cell that has more is held at `target` until the noise falls to its own tau, then set free.
    """
    precision = tau**-2
    shared = precision.amin()
    surplus = precision - shared

    def fused(denoiser: Denoiser, x: Tensor, sigma: Tensor) -> Estimate:
        level = per_row(sigma, x)
        alpha, odds = noise.alpha(level), shared * level**2
        total = (alpha**2 + odds).clamp(min=1e-20)
        lower = torch.where(shared > 0, noise.sigma(level * total.rsqrt()), level)
        merged = torch.where(shared > 0, noise.alpha(lower) * (alpha * x + odds * observed) / total, x)
        estimate = denoiser(merged, lower.flatten())
        held = 1 - 1 / (1 + (surplus * noise.ratio(lower) ** 2).clamp(max=1e6) ** 4)
        return estimate._replace(denoised=estimate.denoised + held * (target - estimate.denoised))

    return lambda denoiser: partial(fused, denoiser)


def as_printed(mean: Tensor, count: int, noise: Noise) -> Callable[[Denoiser], Denoiser]:
    """The paper's sum of scores: the model's, plus the forward-process score of each of `count` sources."""

    def fused(denoiser: Denoiser, x: Tensor, sigma: Tensor) -> Estimate:
        estimate = denoiser(x, sigma)
        alpha = noise.alpha(per_row(sigma, x)).clamp(min=LEAST_ALPHA)
        return estimate._replace(denoised=estimate.denoised + count * (mean - x / alpha))

    return lambda denoiser: partial(fused, denoiser)
