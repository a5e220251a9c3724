"""The tone curve between two exposures of one scene, by matching their histograms."""

import numpy as np
import torch
from torch import Tensor

LEVELS = 1024  # entries of a curve; four to an 8-bit level
MOST_SAMPLES = 2**16
CLIPPED = 0.97  # JPEG leaves a clipped area a few levels under white


def fit_curve(source: Tensor, target: Tensor, where: Tensor) -> Tensor:
    """The rising curve (LEVELS,) that gives `source` (1, C, H, W) the histogram of `target`, among the pixels `where`.

    It is fitted to each pixel's strongest channel. A camera mixes that into the weaker ones, which so follow no curve of their own.
    """
    chosen = where.flatten().nonzero()[:, 0]
    chosen = chosen[:: 1 + len(chosen) // MOST_SAMPLES]
    own, wanted = (np.sort(image[0].flatten(1)[:, chosen].amax(0).numpy()) for image in (source, target))
    # Each level goes to the mean of the values that share its ranks.
    bins = np.rint(255 * own).astype(int)
    counts = np.bincount(bins)
    x, y = (np.bincount(bins, values)[counts > 0] / counts[counts > 0] for values in (own, wanted))
    # Past the brightest sample, the curve goes on as a gain.
    top = min(1.0, y[-1] / max(x[-1], 1e-6))
    return torch.from_numpy(np.interp(np.linspace(0, 1, LEVELS), [-1e-6, *x, 1 + 1e-6], [0, *y, top])).float()


def apply_curve(image: Tensor, curve: Tensor) -> Tensor:
    return curve[(image * (LEVELS - 1)).round_().clamp_(0, LEVELS - 1).long()]


def lit_like(darker: Tensor, brighter: Tensor) -> Tensor:
    """The luma `darker` with the histogram of `brighter`, so that both are clipped in the same places."""
    return apply_curve(darker, fit_curve(darker, brighter, torch.ones_like(darker)))
