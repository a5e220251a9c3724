"""Tone curves between two exposures of one scene, by matching their histograms."""

import numpy as np
import torch
from torch import Tensor

LEVELS = 1024  # entries of a curve; four to an 8-bit level
MOST_SAMPLES = 2**16


def fit_curves(source: Tensor, target: Tensor, where: Tensor) -> Tensor:
    """Rising curves (C, LEVELS) that give `source` (1, C, H, W) the histograms of `target`, among the pixels `where`."""
    chosen = where.flatten().nonzero()[:, 0]
    chosen = chosen[:: 1 + len(chosen) // MOST_SAMPLES]
    curves = []
    for own, wanted in zip(*(np.sort(image[0].flatten(1)[:, chosen].numpy()) for image in (source, target)), strict=True):
        # Each level goes to the mean of the values that share its ranks.
        bins = np.rint(255 * own).astype(int)
        counts = np.bincount(bins)
        x, y = (np.bincount(bins, values)[counts > 0] / counts[counts > 0] for values in (own, wanted))
        # Past the brightest sample, the curve goes on as a gain.
        top = min(1.0, y[-1] / max(x[-1], 1e-6))
        curves.append(np.interp(np.linspace(0, 1, LEVELS), [-1e-6, *x, 1 + 1e-6], [0, *y, top]))
    return torch.from_numpy(np.stack(curves)).float()


def apply_curves(image: Tensor, curves: Tensor) -> Tensor:
    entries = (image[0] * (LEVELS - 1)).round_().clamp_(0, LEVELS - 1).long()
    return curves.gather(1, entries.flatten(1)).view(image.shape)
