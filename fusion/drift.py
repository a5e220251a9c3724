"""Undoing a small drift of colour between two aligned pictures, some of whose content may differ."""

import torch
from torch import Tensor

from .color import by_strips

ROUNDS = 8
# Colours that the pictures do not share are left nearly as they are. The squares are held harder, as they extrapolate worse.
RIDGE = torch.tensor([1e-7] + [2e-5] * 3 + [5e-5] * 3).diag()


def _terms(image: Tensor) -> Tensor:
    """(7, H * W): 1, the channels about mid-grey, and their squares."""
    centred = image[0].flatten(1) - 0.5
    return torch.cat([torch.ones_like(centred[:1]), centred, centred.square()])


def fit_drift(image: Tensor, target: Tensor, trust: Tensor) -> Tensor:
    """The matrix M (3, 7) for which image + M terms(image) is nearest `target`, on small pictures (1, 3, H, W).

    `trust` (1, 1, H, W) weighs the pixels. Those that fit badly then lose their weight (Geman-McClure), so a changed part has no say.
    """
    terms, wanted, trust = _terms(image), (target - image)[0].flatten(1), trust.flatten() + 1e-12
    matrix = torch.zeros(3, len(terms))
    for _ in range(ROUNDS):
        error = (matrix @ terms - wanted).square().sum(0)
        ordered, order = error.sort()
        typical = ordered[(trust[order].cumsum(0) < trust.sum() / 2).sum()]
        weights = trust / (1 + error / (4 * typical + 255**-2)) ** 2
        weighted = terms * weights / weights.sum()
        matrix = torch.linalg.solve(weighted @ terms.T + RIDGE, weighted @ wanted.T).T
    return matrix


def undo_drift(image: Tensor, matrix: Tensor) -> Tensor:
    return by_strips(lambda strip: (strip + (matrix @ _terms(strip)).view(strip.shape)).clamp_(0, 1), image)
