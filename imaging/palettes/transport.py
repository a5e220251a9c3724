"""Distributions of colour: sampling them, and moving one onto another by sliced optimal transport."""

import torch
from torch import Tensor

from ..reference import Reference

COLOR_SAMPLES = 64 * 64
# Few quantiles keep each map smooth, so that a gradient does not break into bands.
QUANTILES = 32
# Each turn matches three new directions, most of the way. Twelve leave no difference that can be seen.
TURNS, TURN_STEP = 12, 0.7


def sample_places(weights: Tensor, count: int) -> Tensor:
    """`count` indices into the flattened `weights`, in proportion to them: one from each of `count` equal strata."""
    cumulative = weights.flatten().cpu().cumsum(0, dtype=torch.float64)
    # At even distances, the samples could fall into step with a fine pattern.
    offsets = torch.rand(count, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    places = torch.searchsorted(cumulative, (torch.arange(count) + offsets) * cumulative[-1] / count)
    return places.clamp(max=len(cumulative) - 1).to(weights.device)


def pixels_at(image: Tensor, places: Tensor) -> Tensor:
    """The pixels (N, C) of `image` (1, C, H, W) at flat indices `places`."""
    return image[0, :, places // image.shape[3], places % image.shape[3]].T


def sample_colors(reference: Reference) -> Tensor:
    """Pixels (N, 3) of the reference, as they are. Each picture of a batch counts equally."""
    return torch.cat([pixels_at(image, sample_places(keep, COLOR_SAMPLES)) for image, keep in reference.each()])


def _quantiles(values: Tensor) -> Tensor:
    """(D, N) to (D, QUANTILES)."""
    ranks = (torch.arange(QUANTILES, device=values.device) + 0.5) * values.shape[1] / QUANTILES
    return values.sort(1).values[:, ranks.long()]


def _interpolate(x: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    """Each row of `x` through the piecewise linear function from that row's `knots` to its `values`, constant beyond them."""
    right = torch.searchsorted(knots, x).clamp(1, knots.shape[1] - 1)
    low, high = knots.gather(1, right - 1), knots.gather(1, right)
    return torch.lerp(values.gather(1, right - 1), values.gather(1, right), ((x - low) / (high - low + 1e-6)).clamp(0, 1))


def match_colors(image: Tensor, places: Tensor, colors: Tensor) -> Tensor:
    """`image` (1, 3, H, W), recoloured so that its pixels at `places` are distributed as `colors` (N, 3) are.

    Along each of three random orthogonal axes, a pixel moves toward the colour of the same rank (Pitié et al., 2007).
    """
    pixels, generator = image[0].flatten(1), torch.Generator().manual_seed(0)
    for axes in torch.linalg.qr(torch.randn(TURNS, 3, 3, generator=generator)).Q.to(image):
        along = axes @ pixels
        knots = _quantiles(along[:, places])
        pixels = pixels + TURN_STEP * axes.T @ _interpolate(along, knots, _quantiles(axes @ colors.T) - knots)
    return pixels.clamp(0, 1).view_as(image)
