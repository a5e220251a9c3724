"""Scoring finished pictures with energies."""

from collections.abc import Sequence

import comfy.model_management as management
import torch
from torch import Tensor

from ..energies.term import Canvas, Term
from ..energies.view import View
from .memory import load


def measure(images: Tensor, terms: Sequence[Term]) -> Tensor:
    """Each term's energy for each of `images` (B, 3, H, W), as (B, K)."""
    device = load(*dict.fromkeys(model for term in terms for model in term.models))
    size = images.shape[2], images.shape[3]
    rows = []
    for row, image in enumerate(images.split(1)):
        management.throw_exception_if_processing_interrupted()
        if row == 0 or any(term.masks_each for term in terms):
            losses = [term.bind(Canvas.of(size, device, term.for_row(row).mask)) for term in terms]
        view = View(image.to(device))
        rows.append(torch.cat([loss(view).float() for loss in losses]))
    return torch.stack(rows).cpu()
