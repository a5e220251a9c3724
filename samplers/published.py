"""The paper's rule and its baselines, as published. Each gives a kick to the next state, in units of the clean latent.

A DDPM latent is x0 + s * noise over sqrt(1 + s^2), so a kick to it is worth sqrt(1 + s_next^2) here.
"""

import math

import torch
from torch import Tensor

from .levels import Estimate, Step, per_row

FREEDOM_STEP = 0.2
MPGD_STEP = 15.0
# FreeDoM's scale is undefined at cfg 1. This stands in for it: about its mid-window value on the pocket model at cfg 3.
STEER_AT_CFG_1 = 0.1
# Eq. 4's temperature, per latent element. The energies are means, so this keeps rho independent of the picture's size.
TEMPERATURE = 0.01


def rms(x: Tensor) -> Tensor:
    return per_row(x.flatten(1).square().mean(1).sqrt(), x)


def unit(x: Tensor) -> Tensor:
    return x / rms(x).clamp(min=1e-20)


def _steer(estimate: Estimate, step: Step) -> Tensor | float:
    """cfg * RMS(conditional - unconditional noise), which scales both FreeDoM's step and MPGD's."""
    if estimate.steer is None:
        return STEER_AT_CFG_1
    steer = rms(estimate.steer) / step.s
    # Equal prompts, such as two empty ones, give no scale either.
    return torch.where(steer > 1e-4, steer, STEER_AT_CFG_1)


def figd_kick(gradient: Tensor, step: Step) -> Tensor:
    """Algorithm 1, lines 8 and 9: x_{t-1} -= rho * 2 / sqrt(alpha-bar_t) * gradient. `gradient` includes rho."""
    return -2 * math.hypot(1, step.s) * math.hypot(1, step.s_next) * TEMPERATURE * gradient[0].numel() * gradient


def mpgd_kick(direction: Tensor, estimate: Estimate, step: Step) -> Tensor:
    """Eq. 7: the clean prediction moves against `direction`, and a DDPM step passes on its share of that."""
    return -MPGD_STEP * step.share * _steer(estimate, step) * direction


def freedom_kick(direction: Tensor, estimate: Estimate, step: Step) -> Tensor:
    """x_{t-1} moves against `direction`, the normalised gradient with respect to x_t (Eq. 8)."""
    return -FREEDOM_STEP * math.hypot(1, step.s_next) * _steer(estimate, step) * direction


def lgd_radius(step: Step) -> float:
    """The standard deviation of LGD-MC's draws around the clean prediction."""
    return step.s / math.hypot(1, step.s)
