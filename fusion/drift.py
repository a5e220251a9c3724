"""Undoing a small drift of colour between two aligned pictures, some of whose content may differ."""

import torch
from torch import Tensor

from .color import by_strips
from .pyramid import expand, fill, reduce, smooth, thumbnail

FITTED_PIXELS = 2**14
# Colours that the pictures do not share are left nearly as they are. The squares are held harder, as they extrapolate worse.
RIDGE = torch.tensor([1e-7] + [2e-5] * 3 + [5e-5] * 3).diag()
# The ridge's factor in each round. A stiff map cannot bend to a changed part, which so loses its weight before the map is freed.
STIFFNESS = 300, 100, 100, 30, 10, 3, 1, 1
ALIKE = 0.12  # colours this far apart belong to different things


def _terms(image: Tensor) -> Tensor:
    """(7, H * W): 1, the channels about mid-grey, and their squares."""
    centred = image[0].flatten(1) - 0.5
    return torch.cat([torch.ones_like(centred[:1]), centred, centred.square()])


def weighted_quantile(values: Tensor, weights: Tensor, share: float) -> Tensor:
    ordered, order = values.flatten().sort()
    running = weights.flatten()[order].cumsum(0)
    return ordered[(running < share * running[-1]).sum()]


def fit_drift(image: Tensor, target: Tensor, trust: Tensor) -> Tensor:
    """The matrix M (3, 7) for which image + M terms(image) is nearest `target`, for pictures (1, 3, H, W).

    `trust` (1, 1, H, W) weighs the pixels. Those that fit badly then lose their weight (Geman-McClure), so a changed part has no say.
    """
    image, target, trust = (thumbnail(each, FITTED_PIXELS) for each in (image, target, trust))
    terms, wanted, trust = _terms(image), (target - image)[0].flatten(1), trust.flatten() + 1e-12
    matrix = torch.zeros(3, len(terms))
    for stiffness in STIFFNESS:
        error = (matrix @ terms - wanted).square().sum(0)
        weights = trust / (1 + error / (4 * weighted_quantile(error, trust, 0.5) + 255**-2)) ** 2
        weighted = terms * weights / weights.sum()
        matrix = torch.linalg.solve(weighted @ terms.T + stiffness * RIDGE, weighted @ wanted.T).T
    return matrix


def undo_drift(image: Tensor, matrix: Tensor) -> Tensor:
    return by_strips(lambda strip: (strip + (matrix @ _terms(strip)).view(strip.shape)).clamp_(0, 1), image)


def seam_correction(image: Tensor, target: Tensor, known: Tensor) -> Tensor:
    """What to add to `image` so that it meets `target` without a step at the edge of `known` (1, 1, H, W).

    Their difference is carried on from there, but only over the colours that it was measured on: a new thing keeps its own.
    """
    weight = smooth(reduce(known, 2))
    means = smooth(reduce(torch.cat([target - image, image], 1) * known, 2)) / weight.clamp(min=1e-6)
    difference, ground = expand(smooth(fill(means, (4 * weight).clamp(max=1)), 2), image).split(3, 1)
    alike = 1 / (1 + ((image - ground).abs().amax(1, keepdim=True) / ALIKE) ** 4)
    # The blended pixels at a thing's outline go with the ground, or they would show as a rim.
    return difference * (2 * smooth(alike, 2)).clamp(max=1).maximum(expand(weight, image))
