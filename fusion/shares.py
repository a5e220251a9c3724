"""Which source gets a place. Shares sum to 1, so the first source's is left out: N sources have shares (N - 1, H, W)."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .pyramid import reduce

Planes = Tensor | Sequence[Tensor]
Priors = Tensor | None
"""The user's balance (N, 1, 1), or that times the masks (N, H, W). None if all sources are equally welcome everywhere."""


def across(operation: Callable[[Tensor, Tensor], Tensor], planes: Tensor) -> Tensor:
    """A reduction over the sources. Pair by pair is quicker than torch's own along so short an axis."""
    return functools.reduce(operation, planes.unbind())


def mix(planes: Planes, shares: Tensor) -> Tensor:
    first, second, *others = planes
    mixed = torch.lerp(first, second, shares[0])
    for index, plane in enumerate(others, 1):
        mixed.addcmul_(plane - first, shares[index])
    return mixed


def as_shares(weights: Tensor) -> Tensor:
    return weights[1:] / across(torch.add, weights)


def coarser(priors: Priors, times: int = 1) -> Priors:
    return priors if priors is None or priors.shape[1:] == (1, 1) else reduce(priors, times)


def _relative(values: Tensor, power: int, least: float) -> Tensor:
    """`values` over their largest, to a `power` of two, and no less than `least`. In place."""
    values.div_(across(torch.maximum, values)).clamp_(min=least ** (1 / power))
    for _ in range(power.bit_length() - 1):
        values.mul_(values)
    return values


def contest(saliency: Tensor, power: int, priors: Priors) -> Tensor:
    """Weights (N, H, W), by `saliency` to a `power` of two. Sources that are equally flat weigh the same."""
    weights = _relative(saliency.clamp(min=1e-9), power, 1e-6)
    # The sharper the contest, the more the user's preference must weigh to be felt.
    return weights if priors is None else weights.mul_(_relative(priors.clamp(min=1e-30), max(1, power // 2), 1e-18))


def won(saliency: Tensor, power: int, priors: Priors) -> Tensor:
    """The shares that a `contest` gives."""
    return as_shares(contest(saliency, power, priors))
