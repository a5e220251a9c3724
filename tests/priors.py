"""Priors whose denoiser is known exactly, and a Guide on them."""

from itertools import pairwise

import torch

from comfyui_figd.energies.energy import Energy
from comfyui_figd.energies.term import Term, Tuning, Window
from comfyui_figd.samplers.guide import Guide
from comfyui_figd.samplers.levels import Estimate, Noise, Schedule, per_row
from comfyui_figd.samplers.methods import METHODS
from comfyui_figd.samplers.objective import PIXELS, Batch, Objective
from comfyui_figd.samplers.options import Options

SHAPE = (1, 3, 8, 8)
RATIOS = [*torch.logspace(1, -1.5, 16).tolist(), 0.0]
TARGET = torch.linspace(-1, 1, 192).view(SHAPE)
VARIANCE = torch.linspace(0.2, 2, 192).view(SHAPE)


def randn(seed, *shape):
    return torch.randn(*(shape or SHAPE), generator=torch.Generator().manual_seed(seed))


def gaussian(y, s):
    """E[x0 | x0 + s * noise = y] for x0 ~ N(0.3, VARIANCE)."""
    return 0.3 + VARIANCE / (VARIANCE + s**2) * (y - 0.3)


def mixture(y, s):
    """The same for cells that are each N(-1, 0.1) or N(1, 0.1)."""
    mean = torch.tanh(y / (0.1 + s**2))
    return mean + 0.1 / (0.1 + s**2) * (y - mean)


def distance(view):
    return (view.image - TARGET).square().mean((1, 2, 3))


def term_of(loss=distance, window=(0, 1), weight=0.7, **tuning):
    return Term(Energy("distance", lambda canvas: loss), Window(*window), Tuning(lands=True, **tuning), weight)


def make_guide(method, noise=None, ratios=RATIOS, term=None, inpainting=None, **options):
    noise = noise or Noise()
    schedule = Schedule([noise.sigma(s) for s in ratios], noise)
    objective = Objective([term or term_of()], PIXELS, Batch(torch.zeros(SHAPE)))
    return Guide(METHODS[method](objective, schedule, Options(**options), 0), schedule, inpainting)


def denoiser_for(prior, noise=None):
    noise = noise or Noise()

    def denoise(x, sigma):
        sigma = per_row(sigma, x)
        return Estimate(prior(x / noise.alpha(sigma), noise.ratio(sigma)))

    return denoise


def euler(call, x, sigmas):
    for sigma, following in pairwise(sigmas):
        x = torch.lerp(call(x, torch.full((len(x),), sigma)), x, following / sigma)
    return x
