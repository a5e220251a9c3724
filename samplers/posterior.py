"""The posterior of a diffusion prior given a fused target. docs/fusion.md derives it."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from .levels import LEAST_ALPHA, Denoiser, Estimate, Noise, per_row

# Standard deviations of the observation, in latent units, in which a picture's is about 1.
LOOSEST_TAU = 4.0  # at fidelity 0: only the broadest layout survives
SEAM_TAU = 12.0  # free from the first steps of a schedule, which starts at about 15
EXACT_TAU = 1e-4  # under every schedule's last sigma
# Fitted so that loose samples of the pocket model have about the contrast of its own.
GRAIN_PER_TAU, GRAIN_PER_LOST_VARIANCE = 1.06, 2.5
# Samples begin to turn grey at the first tau, which is fidelity 0.7, and need all the grain from the second on.
GRAIN_FROM, GRAIN_FULL = 0.2, 0.4
# Mixed into the seed, or the grain would be the sampler's own starting noise.
GRAIN_SALT = 0xD17E


def tolerance(confidence: Tensor, fidelity: float, kept: Tensor) -> Tensor:
    """tau (1, 1, h, w), the standard deviation with which the target observes the latent: infinite in a gap, about 0 where `kept`.

    The power of 2.5 spreads the visible change evenly over the fidelities. The cube frees only the middle of a seam's band.
    """
    trusted = max(LOOSEST_TAU * (1 - fidelity) ** 2.5, EXACT_TAU)
    tau = torch.where(confidence > 0, trusted + (SEAM_TAU - trusted) * (1 - confidence) ** 3, torch.inf)
    return tau.masked_fill(kept, EXACT_TAU)


def observe(target: Tensor, tau: Tensor, seed: int) -> Tensor:
    """`target` plus noise of about max(tau), ramped in from GRAIN_FROM to GRAIN_FULL.

    The posterior assumes y = x0 + tau * noise, but the fused target is clean. For a large tau only a flat, grey picture would
    explain that. Mixing sources also costs variance, which a little more noise makes up. A tight posterior gets none.
    """
    loosest = tau.amax().nan_to_num(posinf=0)
    lost_variance = (1 - target.var((2, 3), correction=0).mean()).clamp(min=0) * loosest**2 / (1 + loosest**2)
    grain = torch.randn(target.shape, generator=torch.Generator().manual_seed(seed ^ GRAIN_SALT)).to(target)
    needed = ((loosest - GRAIN_FROM) / (GRAIN_FULL - GRAIN_FROM)).clamp(0, 1)
    return target + (needed * (GRAIN_PER_TAU * loosest**2 + GRAIN_PER_LOST_VARIANCE * lost_variance)).sqrt() * grain


def fusing(
    target: Tensor, observed: Tensor, tau: Tensor, noise: Noise, on_schedule: bool = False
) -> Callable[[Denoiser], Denoiser]:
    """Conditions a denoiser on an observation of the clean latent whose standard deviation is `tau` in each cell.

    The precision that all cells share is applied exactly, by merging `observed` into the state and asking the model at
    a lower noise level. A cell that has more is held at `target` until the noise falls to its own tau, then set free.
    A flow map predicts the jump to the schedule's next level, and no other, so `on_schedule` shares nothing and only holds.
    """
    precision = tau**-2
    shared = precision.amin() * (not on_schedule)
    surplus = precision - shared

    def fused(denoiser: Denoiser, x: Tensor, sigma: Tensor) -> Estimate:
        level = per_row(sigma, x)
        alpha, deviation = noise.alpha(level), noise.scale * level
        odds = shared * deviation**2
        total = (alpha**2 + odds).clamp(min=1e-20)
        lower = torch.where(shared > 0, noise.sigma(deviation * total.rsqrt()), level)
        merged = torch.where(shared > 0, noise.alpha(lower) * (alpha * x + odds * observed) / total, x)
        estimate = denoiser(merged, lower.flatten())
        # A smooth switch from 1 to 0 as the noise ratio falls through the cell's own tau. A gentler one blurs.
        held = 1 - 1 / (1 + (surplus * noise.ratio(lower) ** 2).clamp(max=1e6) ** 4)
        return estimate._replace(denoised=estimate.denoised + held * (target - estimate.denoised))

    return lambda denoiser: partial(fused, denoiser)


def as_printed(mean: Tensor, count: int, noise: Noise) -> Callable[[Denoiser], Denoiser]:
    """The sum of scores that docs/fusion.md starts from: the model's, plus the forward-process score of each of `count` sources."""

    def fused(denoiser: Denoiser, x: Tensor, sigma: Tensor) -> Estimate:
        estimate = denoiser(x, sigma)
        alpha = noise.alpha(per_row(sigma, x)).clamp(min=LEAST_ALPHA)
        return estimate._replace(denoised=estimate.denoised + count * (mean - x / alpha))

    return lambda denoiser: partial(fused, denoiser)
