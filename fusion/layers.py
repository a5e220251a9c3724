"""Sources as the modes see them, and their weighted mean.

The modes take one layer at a time and keep only running means, so their memory does not grow with the count of sources.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from .pyramid import expand, reduce, size_of

FLAT = 1e-9  # saliencies below this count as equal
# The prior of a source that `balance` has turned off. It loses to any saliency, yet beats a source that is masked out.
LEAST_PRIOR, MASKED_PRIOR = 1e-20, 1e-37


class Layer(NamedTuple):
    image: Tensor  # (1, 3, H, W)
    prior: Tensor  # (1, 1, H, W) or (1, 1, 1, 1): the balance times the mask
    swatch: Tensor  # (1, 3, 1, 1): its colour in the weight map


def log_weight(saliency: Tensor, power: float, prior: Tensor) -> Tensor:
    """log(saliency^power * prior^(power / 2)), with `prior` brought to the size of `saliency`.

    The prior's own power, which is at least 1, keeps `balance` felt however sharply the saliency decides.
    """
    while prior.shape[2:].numel() > saliency.shape[2:].numel():
        prior = reduce(prior)
    return saliency.clamp(min=FLAT).log_().mul_(power).add_(prior.clamp(min=MASKED_PRIOR).log_(), alpha=max(1, power / 2))


class WeightedMean:
    """sum_i w_i v_i / sum_i w_i for several values v at once, from log w_i, a source at a time (an online softmax)."""

    def __init__(self) -> None:
        self.values: list[Tensor] = []
        self._log_total: Tensor | None = None

    def add(self, log_weight: Tensor, *values: Tensor) -> None:
        """A value may be larger than its weight, which is then enlarged, or a single pixel."""
        if self._log_total is None:
            self.values, self._log_total = list(values), log_weight
            return
        # The clamp keeps denormal numbers out, which are slow.
        share = (log_weight - self._log_total).clamp_(-30, 30).sigmoid_()
        self._log_total = torch.logaddexp(self._log_total, log_weight)
        for index, value in enumerate(values):
            fits = (1, 1) in (size_of(value), size_of(share)) or size_of(value) == size_of(share)
            self.values[index] = torch.lerp(self.values[index], value, share if fits else expand(share, value))
