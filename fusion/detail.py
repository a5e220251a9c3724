"""Putting back what the autoencoder and a smaller sampling size lost."""

import torch
from torch import Tensor

from ..imaging.resample import stretch
from .pyramid import fill, smooth
from .sources import Fused

# How far a latent may move, over its usual size, before the sources' detail would be a ghost on it.
TRUSTED_MOVE = 0.35
# A move this small is the sampler's rounding, not a change.
UNNOTICED_MOVE = 0.05


def restore_detail(fused: Fused, decoded: Tensor, round_trip: Tensor, moved: Tensor, kept: Tensor | None) -> Tensor:
    """decoded + trust * (target - round trip), at the target's size. `moved` is each latent cell's squared relative move.

    That is the target exactly where the latent did not move, and wherever the mask `kept` (1, 1, H, W) says so.
    """
    moved = smooth(moved, 2)
    trust = stretch(torch.exp(-((moved / TRUSTED_MOVE**2) ** 2)), fused.size)
    changed = stretch(1 - torch.exp(-((moved / UNNOTICED_MOVE**2) ** 2)), fused.size)
    if fused.cover is not None:
        trust, changed = trust * fused.cover, changed.maximum(1 - fused.cover)
    restored = stretch(decoded, fused.size).addcmul_(trust, fused.image - stretch(round_trip, fused.size))
    restored = torch.lerp(fused.image, restored, changed)
    if kept is not None:
        # The correction is continued smoothly past the mask's edge, so that it leaves no step there.
        restored += fill(fused.image - restored, kept)
    return restored.clamp_(0, 1)
