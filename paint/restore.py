"""Making a picture x agree with an observation y = A(x), by iterated back-projection."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor


def restore(
    image: Tensor, mask: Tensor, amount: float, degrade: Callable[[Tensor], Tensor], observed: Tensor, known: Tensor, rounds: int
) -> Tensor:
    """x += upsample(y - A(x)) where y is `known`, `rounds` times. What A cannot see stays as it is.

    Beyond an amount of 1 it overshoots, by less than double.
    """
    restored = image
    for _ in range(rounds):
        missing = F.interpolate(known * (observed - degrade(restored)), image.shape[2:], mode="bicubic")
        restored = (restored + missing).clamp(0, 1)
    return image.lerp(restored, mask * (amount if amount < 1 else 2 - 1 / amount)).clamp(0, 1)
