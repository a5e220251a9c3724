"""Gradient descent in a few updates, on a pyramid of pixels."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.precision import autograd
from ..imaging.resample import resize
from .painter import Monitor

# Adam's two decay rates. They are short, as a descent is.
MOMENTUM, POWER_MOMENTUM = 0.7, 0.9
LAST_RATE = 0.4  # of the first, so that the picture settles


class _Adam:
    """Adam, with its second moment shared by all channels and 3 x 3 neighbours.

    Moments of their own would turn the gradient into its sign, which is grain.
    """

    def __init__(self, like: Tensor) -> None:
        self._velocity, self._power, self._count = torch.zeros_like(like), torch.zeros_like(like[:, :1]), 0

    def step(self, gradient: Tensor) -> Tensor:
        self._count += 1
        self._velocity.lerp_(gradient, 1 - MOMENTUM)
        self._power.lerp_(F.avg_pool2d(gradient.square().mean(1, keepdim=True), 3, 1, 1), 1 - POWER_MOMENTUM)
        velocity, power = self._velocity / (1 - MOMENTUM**self._count), self._power / (1 - POWER_MOMENTUM**self._count)
        return velocity / (power.sqrt() + 1e-12)


def _collapsed(levels: Sequence[Tensor]) -> Tensor:
    size = levels[0].shape[2], levels[0].shape[3]
    return torch.stack([resize(level, size) for level in levels]).sum(0)


def descend(loss: Callable[[Tensor], Tensor], like: Tensor, updates: int, rates: Sequence[float], monitor: Monitor) -> Tensor:
    """The change, shaped as `like` (1, C, H, W), that `updates` steps on `loss` reach from zero.

    The change is the sum of a pyramid, and `rates` holds the size of the first update on each level, finest first.
    An update that is not finite is dropped.
    """
    channels, height, width = like.shape[1:]
    with autograd(False):
        sizes = [(max(1, height >> k), max(1, width >> k)) for k in range(len(rates))]
        levels = [like.new_zeros(1, channels, *size, requires_grad=True) for size in sizes]
    optimisers = [_Adam(level) for level in levels]
    for count in range(1, updates + 1):
        with autograd(True):
            value = loss(_collapsed(levels)).sum()
            gradients = torch.autograd.grad(value, levels)
        with autograd(False):
            finite = sum((gradient.sum() for gradient in gradients), value).isfinite()
            slowed = 1 - (1 - LAST_RATE) * count / updates
            for level, rate, optimiser, gradient in zip(levels, rates, optimisers, gradients, strict=True):
                level -= finite * rate * slowed * optimiser.step(torch.where(finite, gradient, 0))
            monitor.dropped(~finite)
        monitor.progress(count, updates)
    with autograd(False):
        return _collapsed(levels).detach()
