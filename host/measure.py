"""Scoring finished pictures with energies."""

from collections.abc import Sequence

import comfy.model_management as management
import torch
from torch import Tensor

from ..energies.energy import View
from ..energies.term import Term
from ..imaging.precision import autograd
from .models.memory import load


def measure(images: Tensor, terms: Sequence[Term]) -> Tensor:
    """Each term's energy for each of `images` (B, 3, H, W), as (B, K). It is NaN where there is nothing to measure."""
    device = load(*dict.fromkeys(model for term in terms for model in term.energy.models))
    energies = torch.full((len(images), len(terms)), torch.nan)
    for index, image in enumerate(images.split(1)):
        management.throw_exception_if_processing_interrupted()
        view = View(image.to(device))
        for k, term in enumerate(terms):
            canvas = term.canvas((image.shape[2], image.shape[3]), device, index)
            if canvas.mask.any():
                # An energy keeps its reference's features, and a later run may need them for a backward pass.
                with autograd(False):
                    energy = term.energy.bind(canvas)(view).item()
                energies[index, k] = energy
    return energies
